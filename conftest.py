"""The environment of every test and of each process that it starts, with caches of their own."""

import tempfile

import pytest


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # xdist's workers inherit the variables, and so share the caches.
        return
    scratch = tempfile.TemporaryDirectory(prefix="npu-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("TORCHINDUCTOR_NPU_EXT_CACHE_DIR", f"{scratch.name}/kernels")
    environment.setenv("TORCHINDUCTOR_CACHE_DIR", f"{scratch.name}/inductor")
    # A test that wants a fault expects it from the launch. Those of the task queue and of Inductor undo this.
    environment.setenv("ASCEND_LAUNCH_BLOCKING", "1")
