import re

import pytest
import typer
from typer.testing import CliRunner

from npu_core import ir, pipeline
from npu_core.errors import AICError
from npu_debug.replay.command import replay


class Desk:
    """Crashes kernels in the IR's text form, and replays their dumps."""

    def __init__(self, home, monkeypatch):
        self.home, self.monkeypatch = home, monkeypatch
        self.device = home / "wk/extra-info/data-dump/0"
        self.reports = self.device / "aicore_error_debug"
        self.source = home / "kernel.txt"

    def crash(self, text, *args, **variables):
        self.text = text
        self.source.write_text(text)
        with self.monkeypatch.context() as patch, pytest.raises(AICError) as caught:
            for name, value in {"ASCEND_WORK_PATH": str(self.home / "wk"), **variables}.items():
                patch.setenv(name, value)
            pipeline.build(ir.parse(text, str(self.source))).launch(*args)
        self.source.unlink()
        return caught.value

    def place(self, words):
        """The place of the line that holds `words`."""
        return f"{self.source}:{self.text[: self.text.index(words)].count(chr(10)) + 1}"

    def replay(self, *options, code=1):
        app = typer.Typer()
        app.command()(replay)
        result = CliRunner().invoke(app, ["-p", str(self.device), *map(str, options)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def report(self, suffix=""):
        """A report, with each run of blanks as one."""
        return re.sub(" +", " ", (self.reports / f"reproduction_report{suffix}.txt").read_text())


@pytest.fixture
def desk(tmp_path, monkeypatch):
    for variable in ("ASCEND_DUMP_PATH", "NPU_COLLECT_PATH", "NPU_KERNEL_TIMEOUT", "NPU_SANITIZE"):
        monkeypatch.delenv(variable, raising=False)
    return Desk(tmp_path, monkeypatch)
