"""Scripts that use transformers with torch_npu, each in a process of its own, where transformers finds torch_npu."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def npu_run(*arguments, **variables):
    command = [sys.executable, "-m", "npu_core", "run", *arguments]
    environment = {**os.environ, **variables}
    result = subprocess.run(
        command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True, timeout=1500, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_twenty_families_match_the_cpu():
    """`nox -s models` compiles all of them."""
    said = npu_run("compare.py", "deepseek_v3", "clip", "whisper")
    assert (said.count(" matches: eager"), said.count("and compiled")) == (20, 3)


def test_both_forms_of_fsdp_follow_the_loss_of_one_process():
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    said = npu_run(*torchrun, "train_sharded.py", NPU_DEVICE_COUNT="2", GLOO_SOCKET_IFNAME="lo")
    assert sorted(said.splitlines()) == [
        f"rank {rank} on npu:{rank} matches: {form}" for rank in (0, 1) for form in ("sharded_in_place", "wrapped")
    ]
