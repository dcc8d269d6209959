import io
import sys

import pytest

from npu_core import device
from npu_debug.debugger import session


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    device.ensure_device()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Developer")


@pytest.fixture
def line(request):
    """The number of the test file's first line that holds some words."""
    lines = request.path.read_text().splitlines()
    return lambda words: next(number for number, text in enumerate(lines, 1) if words in text)


@pytest.fixture
def type_in(monkeypatch):
    """Gives a new session of pdb its commands. They can put values in `seen`, which is returned."""
    session.session.cache_clear()
    monkeypatch.setattr("npu_core.pytest_plugin.running", [])

    def type_in(*commands):
        monkeypatch.setattr("builtins.seen", seen := [], raising=False)
        monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(commands) + "\n"))
        return seen

    yield type_in
    session.session.cache_clear()
