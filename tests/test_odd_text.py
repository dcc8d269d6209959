"""Paths and names with spaces, quotes or Chinese work everywhere, and users' text is never read as code."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.diagnostics import Location
from npu_core.errors import AICError

EXAMPLES = Path(__file__).parents[1] / "examples"
ODD = '模型 it\'s "a" $(touch hit) `touch hit`; [x]*?&<b>%s{0}\\'

SCRIPT = """
import pypto_pro.language as pl
import inductor_npu_ext
import torch

x = torch.arange(64.0).npu()
assert torch.compile(lambda 输入: (输入 + 1).sum())(x).item() == 2080

@pl.jit(name=__file__)
def 核(数据: pl.Tensor[[1, 64], pl.DT_FP32], row: pl.DT_INT32):
    块 = pl.make_tile(pl.TileType([1, 64], pl.DT_FP32), addr=0)
    pl.load(块, 数据, [row, 0])

核(x.view(1, 64), 5)
"""


def test_text_stays_text_in_cpp(tmp_path):
    text = ODD + '"); __builtin_trap(); /* */ ??/\n#error it is code\r\u2028 $dst \\'
    builder = ir.Builder(location=Location(text, 1, function=text))
    builder.pointer(text, ir.DType.F32)
    builder.call("trap", message=text)
    kernel = builder.finish(text, ir.Level.PLACED)
    assert ir.parse(ir.to_text(kernel)).body == kernel.body
    with pytest.raises(AICError) as caught:
        pipeline.build(kernel, pipeline.Options(debug_info=True)).launch(torch.zeros(1))
    diagnostic = caught.value.diagnostic
    assert diagnostic.message.endswith(" ".join(text.split())), "a trap's message is kept, on one line"
    assert diagnostic.location.file == text
    options = pipeline.Options(target="ascend")
    device_source = pipeline.generate(pipeline.lower(kernel, options), options).files["kernel.cpp"]
    without_includes = re.sub(r"(?m)^#include .*", "", device_source)
    command = ["g++", "-x", "c++", "-trigraphs", "-E", "-P", "-"]
    code = subprocess.run(command, input=without_includes, capture_output=True, text=True, check=True).stdout
    assert "__builtin_trap();" not in re.sub(r'"(?:[^"\\\n]|\\.)*"', "", code)


@pytest.mark.slow
def test_a_user_works_under_an_odd_path_from_a_compile_to_a_replay(tmp_path):
    home = tmp_path / ODD
    (home / "tmp").mkdir(parents=True)
    (script := home / f"{ODD}.py").write_text(SCRIPT)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(home / "kernels"),
        "ASCEND_WORK_PATH": str(home),
        "TMPDIR": str(home / "tmp"),
        "TORCH_COMPILE_DEBUG": "1",
    }

    def shell(line, code):
        done = subprocess.run(line, shell=True, cwd=home, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    crash = shell(shlex.join(["npu", "run", str(script)]), 1)
    assert "GM_OUT_OF_BOUNDS" in crash and f"{script}:12" in crash
    if shutil.which("dot"):
        (picture,) = home.rglob("graph.svg")
        assert "$(touch hit)" in picture.read_text() and "&lt;b&gt;" in picture.read_text()
    del variables["TORCH_COMPILE_DEBUG"]
    assert "pl.load(块, 数据, [row, 0])" in shell(re.search("Reproduce it with: (.*)", crash)[1], 1)
    assert "none damaged" in shell("npu cache verify", 0)
    shutil.copy(EXAMPLES / "tilelang" / "gpu" / "softmax.py", script)
    findings = json.loads(shell(shlex.join(["npu", "lint", "--format", "json", str(script)]), 0))
    assert findings and {Path(finding["file"]).name for finding in findings} == {script.name}
    assert list(tmp_path.rglob("hit")) == []
