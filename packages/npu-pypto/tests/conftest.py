import linecache
import runpy
import textwrap

import pytest


@pytest.fixture(autouse=True)
def work_path(tmp_path, monkeypatch):
    """Keeps build folders out of the repository."""
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    return tmp_path


@pytest.fixture
def define(tmp_path):
    """Run source text as a module in a file, and give its names."""

    def run(text, name="kernels.py"):
        path = tmp_path / name
        path.write_text("import pypto_pro.language as pl\n" + textwrap.dedent(text), encoding="utf-8")
        return runpy.run_path(str(path))

    return run


@pytest.fixture
def source_line():
    """The text of the line that an error points at."""
    return lambda location: linecache.getline(location.file, location.line).strip()
