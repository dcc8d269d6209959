"""`npu profile` on whole scripts."""

import json
import re
import shutil
import subprocess
import sys
from itertools import groupby, pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

SOFTMAX = Path(__file__).parents[1] / "examples" / "pypto" / "softmax.py"
VERSION_1 = Path(__file__).parents[1] / "packages" / "npu-debug" / "tests" / "stored" / "version_1"
CALL = "module", "line", "is_backward", "fallback"
SCRIPT = f"""\
import runpy, sys, torch, inductor_npu_ext
assert sys.argv[1:] == ["--top", "mine"]
scale = torch.compile(lambda x, y: x * y)
for _ in range(3):
    scale(torch.ones(512, 512).npu(), torch.ones(512, 512).npu())
runpy.run_path({str(SOFTMAX)!r})["main"]()
sys.exit(7)
"""


def npu_profile(folder, script, *arguments, options=()):
    (folder / "my 脚本.py").write_text(script)
    command = [sys.executable, "-m", "npu_core", "profile", *options, "my 脚本.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_it_prints_a_table_and_writes_a_trace_and_a_memory_map(tmp_path):
    result = npu_profile(tmp_path, SCRIPT, "--top", "mine")
    assert result.returncode == 7, result.stderr
    assert "Times are modelled, not measured" in result.stdout and "my 脚本.py:3  (load, store)" in result.stdout

    report = json.loads((tmp_path / "npu_profile" / "profile.json").read_text())
    found = [(k["kernel"][:13], k["launches"], k["least_gm_bytes"], len(k["cores"])) for k in report["kernels"]]
    assert sorted(found) == [("autofused_mul", 3, 3 << 20, 64), ("softmax_kerne", 1, 2 * 1001 * 333 * 4, 8)]

    events = json.loads((tmp_path / "npu_profile" / "trace.json").read_text())["traceEvents"]
    slices = sorted((event["tid"], event["ts"], event["dur"]) for event in events if event["ph"] == "X")
    waits = sum(event["ph"] == "X" and event.get("cat") == "wait" for event in events)
    assert len(slices) - waits == sum(step["count"] for kernel in report["kernels"] for step in kernel["steps"])
    for _, track in groupby(slices, key=lambda one: one[0]):
        assert all(round(start + length, 3) <= after for (_, start, length), (_, after, _) in pairwise(track))

    titles = [
        title.text for title in ElementTree.parse(tmp_path / "npu_profile" / "memory.svg").iterfind(".//{*}title")
    ]
    assert any(title.startswith("column: bytes 163840 to 163872 of UB") for title in titles)


MODEL = """\
import threading, torch
from torch import nn
class Block(nn.Module):
    def forward(self, x):
        return x.sort().values
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"a b": nn.Tanh(), "last": Block()})
    def forward(self, x):
        return self.layers["last"](self.layers["a b"](x))
x = torch.ones(8, 64).npu().requires_grad_()
torch.compile(Model())(x).backward(x.detach())
torch.compile(nn.Sequential(nn.ReLU()))(x.detach())
torch.compile(lambda x: x.erf(), backend="eager")(x)
threading.Thread(target=x.sin).start()
"""


@pytest.mark.slow
def test_compiled_work_has_its_module_and_line_and_fallbacks_have_their_reason(tmp_path):
    result = npu_profile(tmp_path, MODEL)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "npu_profile" / "profile.json").read_text())
    found = {
        (re.sub("_[0-9a-f]{32}", "", operator["name"]), operator["estimate"], *map(call.get, CALL))
        for operator in report["operators"]
        for call in operator["calls"]
    }
    assert found >= {
        ("autofused_tanh", "cycle model", "Model.layers.a b", 11, False, ""),
        ("aten::sort", "roofline", "Model.layers.last", 5, False, "it has no lowering"),
        ("autofused_tanh_backward", "cycle model", "Model.layers.a b", 11, True, ""),
        ("autofused_relu", "cycle model", "Sequential.0", 14, False, ""),
        ("aten::erf", "roofline", "", 15, False, "it is in no graph that Inductor compiled"),
        ("aten::sin", "roofline", "", 0, False, ""),
    }
    assert re.search(r"^aten::sort +1 +[\d.]+ +my 脚本.py:5 +it has no lowering$", result.stdout, re.MULTILINE)
    # The ReLU has no line but torch's own, so its hot spots name the call.
    assert {Path(step["file"]).name for kernel in report["kernels"] for step in kernel["steps"]} == {"my 脚本.py"}


@pytest.mark.slow
def test_a_profile_of_version_1_can_be_compared_with_and_then_replaced(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "old")
    script = """\
import pathlib, torch
from npu_core import ir, pipeline
launch = pipeline.build(ir.parse(pathlib.Path("old/copy_rows.ir").read_text())).launch
for _ in range(2):
    launch(torch.ones(4, 8).npu(), torch.zeros(4, 8, device="npu"), 3, 1)
"""
    result = npu_profile(tmp_path, script, options=["--soc", "Ascend910B1", "--against", "old", "-o", "old"])
    assert result.returncode == 0, result.stderr
    assert "version 1, which holds no eager operators, so only kernels are compared" in result.stdout
    rows = re.findall(r"^(\S+) +[\d.]+ -> [\d.]+ +\S+ +1 -> 2 +192 B -> 384 B", result.stdout, re.MULTILINE)
    assert rows == ["Total", "copy_rows"] and "<ir>" not in result.stdout
    assert json.loads((tmp_path / "old" / "profile.json").read_text())["version"] == 2


RAGGED = """\
import torch, triton, triton.language as tl
@triton.jit
def clear(out, lengths, scale, BLOCK: tl.constexpr):
    for start in range(0, tl.load(lengths), BLOCK):
        tl.store(out + start + tl.arange(0, BLOCK), scale)
for row, length in zip(torch.empty(4, 4096).npu(), (64, 60, 4096, 64)):
    clear[(1,)](row, torch.tensor([length]).npu(), 0.0, BLOCK=64)
"""


@pytest.mark.slow
def test_rows_follow_the_work_that_integers_ask_for_and_not_the_size_of_a_storage(tmp_path):
    result = npu_profile(tmp_path, RAGGED)
    assert result.returncode == 0, result.stderr
    kernels = json.loads((tmp_path / "npu_profile" / "profile.json").read_text())["kernels"]
    assert sorted((one["gm_bytes_written"], one["launches"]) for one in kernels) == [(64 * 4, 3), (4096 * 4, 1)]
    assert {one["arguments"] for one in kernels} == {"[4096], [1], BLOCK=64, grid [1, 1, 1]"}


def test_a_script_without_kernels_is_an_error(tmp_path):
    result = npu_profile(tmp_path, "")
    assert result.returncode == 1 and "error[NO_KERNELS]" in result.stderr
