"""Triton scripts under the `npu` command, with the GPU's Triton installed or not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = sorted((Path(__file__).parents[1] / "examples" / "triton-ascend").glob("*.py"))
EACH_AS_MAIN = "import runpy, sys\nfor path in sys.argv[1:]:\n    runpy.run_path(path, run_name='__main__')\n"
COMPILE = """
for device in ("cpu", "npu"):
    x = torch.arange(8.0, device=device)
    assert torch.compile(lambda x: (x * 2 + 1).sum())(x).item() == 64
"""
LAUNCH = """
import triton
import triton.language as tl

@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 4), 7.0)

out = torch.zeros(4, device="npu")
fill[(1,)](out)
assert out.tolist() == [7] * 4
"""
PAST_THE_END = """
import torch
import triton
import triton.language as tl

@triton.jit
def fill(out, row):
    tl.store(out + row * 64 + tl.arange(0, 64), 7.0)

fill[(1,)](torch.zeros(64, device="npu"), 1 << 20)
"""


@pytest.fixture
def npu(tmp_path):
    def run(*arguments, script, code=0, **variables):
        (tmp_path / "script.py").write_text(script)
        command = [sys.executable, "-m", "npu_core", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | variables)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend950"])
def test_the_examples_agree_with_torch_and_the_sanitizer_finds_nothing(npu, chip):
    said = npu("run", "--sanitize", "--soc", chip, "script.py", *EXAMPLES, script=EACH_AS_MAIN)
    assert said.count("with torch") == len(EXAMPLES) >= 5 and "found nothing" in said


def test_the_examples_are_written_for_a_chip(npu, tmp_path):
    npu("compile", "--target", "ascend", "-o", "out", "script.py", *EXAMPLES, script=EACH_AS_MAIN)
    kernels = json.loads((tmp_path / "out" / "kernels.json").read_text())["kernels"]
    assert [kernel["result"] for kernel in kernels] == ["written"] * 6


@pytest.mark.parametrize(
    ("other", "parts"),
    [("site/triton/__init__.py", (LAUNCH, COMPILE)), ("site/triton/__init__.py", (COMPILE, LAUNCH)),
     ("triton/kernels.py", (COMPILE, LAUNCH))],
    ids=["installed, imported first", "installed, imported last", "a folder beside the script"],
)  # fmt: skip
def test_another_triton_disturbs_neither_kernels_nor_torch_compile(npu, tmp_path, other, parts):
    (tmp_path / other).parent.mkdir(parents=True)
    (tmp_path / other).write_text("raise SystemExit('the wrong Triton was imported')")
    script = "".join(["import torch, inductor_npu_ext\n", *parts, "print('done')"])
    assert "done" in npu("run", "script.py", script=script, PYTHONPATH=str(tmp_path / "site"))


def test_a_fault_is_dumped_and_replayed_at_its_line(npu):
    assert "GM_OUT_OF_BOUNDS" in npu("run", "script.py", script=PAST_THE_END, code=1, ASCEND_WORK_PATH="wk")
    said = npu("replay", "-p", "wk/extra-info/data-dump/0", script="", code=1)
    assert "script.py:8" in said and "tl.store(out + row * 64" in said


def test_the_autotuners_configurations_are_ranked(npu):
    said = npu("tune", "script.py", script=(EXAMPLES[0].parent / "matmul.py").read_text())
    assert said.index("BLOCK_M=64") < said.index("BLOCK_M=128") and "Dropped" not in said
