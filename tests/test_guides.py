"""The guides' examples run as they stand. Those of the plugin guide are examples/plugin, which has its own test."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
WHOLE_SCRIPTS = {"torch-compile": 1, "pypto": 1, "pypto-advanced": 2, "tilelang": 1, "device": 1, "ir": 1}
"""How many of a guide's first examples need nothing around them."""

CRASH = """
import pypto_pro.language as pl
import torch

@pl.jit()
def add_kernel(x: pl.Tensor[[1, 64], pl.DT_FP32], row: pl.DT_INT32):
    pl.load(pl.make_tile(pl.TileType([1, 64], pl.DT_FP32), addr=0), x, [row, 0])

add_kernel(torch.ones(1, 64).npu(), 1 << 20)
"""


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / f"{guide}.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Types lines into one shell. It gives the exit code of each, and all that they printed."""

    def run(lines):
        script = "".join(f"{line}\necho exit code $?\n" for line in lines.splitlines())
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        said = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, env=variables, stderr=subprocess.STDOUT)
        print(text := said.decode())
        assert "Traceback" not in text
        return [int(code) for code in re.findall(r"^exit code (\d+)", text, re.MULTILINE)], text

    return run


def test_the_guides_scripts_run(shell, tmp_path):
    for guide, count in WHOLE_SCRIPTS.items():
        for number in range(count):
            (tmp_path / f"{guide}-{number}.example").write_text(blocks(guide, "python")[number])
    (tmp_path / "all.py").write_text("import runpy, sys\nfor name in sys.argv[1:]:\n    runpy.run_path(name)")
    assert shell("npu run all.py *.example")[0] == [0]


def test_the_sanitizers_guide_and_the_readmes_show_a_real_finding(shell, tmp_path):
    shutil.copy(EXAMPLES / "race.py", tmp_path / "train.py")
    codes, said = shell(blocks("sanitizer", "sh")[0])
    assert codes == [1]
    assert {found["kind"] for found in json.loads((tmp_path / "findings.json").read_text())} == {"PIPE_RACE"}
    assert blocks("sanitizer", "text")[0].splitlines()[0] in said
    for readme in ("README.md", "README.zh.md"):
        shown = re.search(r"--sanitize examples/race.py\n(.*?)```", (ROOT / readme).read_text("utf-8"), re.DOTALL)[1]
        assert shown in said.replace(f"{tmp_path}/train.py", "examples/race.py")


def test_the_debugging_guide_leads_from_a_crash_to_its_line(shell, tmp_path):
    (tmp_path / "test.py").write_text(CRASH)
    (tmp_path / "read.py").write_text(blocks("debugging", "python")[0])
    codes, said = shell(blocks("debugging", "sh")[0] + "python read.py")
    assert codes == [0, 1, 0, 1, 0]
    _, crash, dump, replay, read, _ = said.split("exit code ")
    assert all("test.py:7" in part for part in (crash, replay, read))
    assert "[1, 64]" in dump and "[1, 64]" in read


def test_the_porting_guide_ends_in_a_verified_port_that_runs(shell, tmp_path):
    (tmp_path / "gpu").mkdir()
    shutil.copy(EXAMPLES / "tilelang" / "gpu" / "swiglu.py", tmp_path / "gpu")
    shutil.copy(EXAMPLES / "tilelang" / "gpu" / "softmax.py", tmp_path)
    codes, said = shell(blocks("migrate", "sh")[0])
    assert codes == [0, 0, 0]
    assert blocks("migrate", "text")[0].splitlines()[0] in said and "VERIFIED" in said


def test_the_profilers_guide_shows_what_it_prints(shell, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    command, *shown = blocks("profile", "console")[0].splitlines()
    codes, said = shell(command.removeprefix("$ "))
    assert codes == [0]
    assert [line for line in shown if line not in said.replace(f"{ROOT}/", "").replace(f"{tmp_path}/", "")] == []
