import subprocess
import sys
import textwrap

import pytest

from npu_core.device import ensure_device


@pytest.fixture(autouse=True)
def _device():
    ensure_device()


@pytest.fixture
def torch_npu():
    from npu_core.device import torch_npu

    return torch_npu


@pytest.fixture
def run_python():
    """Runs code in a new process, for what can happen only once in one."""

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert result.returncode == 0, result.stderr
        return result

    return run
