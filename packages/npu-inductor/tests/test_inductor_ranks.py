"""Two ranks under torchrun."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


@pytest.mark.slow
def test_ranks_log_their_number_share_their_kernels_and_train_together(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    variables = {
        "NPU_LOG_LEVEL": "debug",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(tmp_path / "kernels"),
    }
    result = subprocess.run(
        [sys.executable, "-m", "npu_core", "run", *torchrun, Path(__file__).with_name("two_ranks.py")],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    for rank in "01":
        assert f"rank {rank} trained" in result.stdout
        assert f"[RANK{rank}] [INFO] Lowered" in result.stderr
    builds = Counter(re.findall(r"ync compile for \S*/(autofused_\w+/\w+)", result.stderr))
    assert set(builds.values()) == {1}
    assert len(re.findall("Reuse cached kernel autofused", result.stderr)) >= len(builds)
