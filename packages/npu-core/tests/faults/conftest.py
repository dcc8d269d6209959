"""Each test here runs in a new Python, which forks the processes that it kills or starves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = "import runpy, sys, pathlib; runpy.run_path(sys.argv[1])[sys.argv[2]](pathlib.Path(sys.argv[3]))"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    home = pyfuncitem.funcargs["tmp_path"] / "我的 'bad' day"
    home.mkdir()
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
        "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(home / "kernels"),
        "OMP_NUM_THREADS": "1",  # torch's own thread pool does not survive a fork.
        "NPU_THREADS": "2",
    }
    command = [sys.executable, "-c", RUNNER, pyfuncitem.path, pyfuncitem.name, home]
    result = subprocess.run(command, env=os.environ | variables, cwd=home, capture_output=True, text=True, timeout=900)
    if result.returncode != 0:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Lets the test files import `bad_day` while they are collected, as they can when they run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        return (yield)
