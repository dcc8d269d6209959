"""Installs examples/plugin into a folder of its own, and uses each thing that it adds."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[1] / "examples" / "plugin"

MODEL = """
import json

import inductor_npu_ext
import npu_inductor
import pypto_pro.language as pl
import torch
import torch_npu
from npu_core import ir, plugins
from npu_core.errors import SanitizerError
from npu_core.hookspecs import hookimpl
from npu_softsign.operators import softsign

Row = pl.Tensor[[1, 64], pl.DT_FP32]
TILE = pl.TileType(shape=[1, 64], dtype=pl.DT_FP32)
seen = {"instructions": [], "folders": []}


class Watcher:
    @hookimpl(wrapper=True)
    def npu_launch(self, artifact):
        seen["instructions"].append([call.op for call in ir.calls(artifact.kernel.body)])
        seen["folders"].append(str(artifact.folder))
        return (yield)


@pl.jit()
def right(x: Row, out: Row):
    tiles = pl.make_tile_group(type=TILE, addrs=0, mutex_ids=[0])
    with pl.section_vector():
        tile = tiles.next()
        pl.load(tile, x, [0, 0])
        pl.softsign(tile, tile)
        pl.store(out, tile, [0, 0])


@pl.jit(sanitizer=True)
def racing(x: Row):
    tile = pl.make_tile(TILE, addr=0)
    with pl.section_vector():
        pl.load(tile, x, [0, 0])
        pl.softsign(tile, tile)  # Too early.


plugins.manager().register(Watcher())
x = torch.tensor([[1.0, -3.0] * 32]).npu()
with npu_inductor.recording() as statistics:
    seen["operator"] = torch.compile(lambda x: softsign(x) * 2)(x)[0, :2].tolist()
    seen["written out"] = torch.compile(lambda x: torch.nn.functional.softsign(x))(x)[0, :2].tolist()
seen["fallbacks"] = [operator.name for operator in statistics.fallbacks]
seen["torch_npu"] = torch_npu.npu_softsign(x)[0, :2].tolist()
out = torch.empty_like(x)
right[None, 1](x, out)
seen["pypto"] = out[0, :2].tolist()
try:
    racing[None, 1](x)
except SanitizerError as error:
    seen["findings"] = [[found.kind, found.message, found.location.line] for found in error.findings]
print(json.dumps(seen))
"""
HALF = """
import tilelang.language as T

@T.prim_func
def main(X: T.Tensor((64,), "{0}")):
    with T.Kernel(1, is_npu=True) as (cid, _):
        x = T.alloc_ub((64,), "{0}")
        y = T.alloc_ub((64,), "{0}")
        T.vabs(x, y)
        T.vadd(y, 1.0, y)
        T.vdiv(x, y, y)
"""
GPU = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def activation(length, block=256):
    @T.prim_func
    def main(X: T.Tensor((length,), "float32"), Y: T.Tensor((length,), "float32")):
        with T.Kernel(T.ceildiv(length, block), threads=128) as bx:
            for i in T.Parallel(block):
                Y[bx * block + i] = T.call_extern("float32", "{}", X[bx * block + i])

    return main
"""


class User:
    def __init__(self, home):
        self.home, self.site = home, home / "site"
        self.variables = {**os.environ, "PYTHONPATH": str(self.site)}
        self.variables["TORCHINDUCTOR_NPU_EXT_CACHE_DIR"] = str(home / "kernels")
        source = shutil.copytree(PLUGIN, home / "source")
        self.python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "-t", self.site, source)
        (home / "model.py").write_text(MODEL)

    def python(self, *arguments, code=0):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=self.home, env=self.variables, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def npu(self, *arguments):
        return self.python("-m", "npu_core", *arguments).stdout

    def run_model(self):
        return json.loads(self.npu("run", "model.py").splitlines()[-1])


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("plugin"))


@pytest.mark.slow
def test_its_kernels_run_and_are_built_again_when_its_code_changes(user):
    first = user.run_model()
    assert (first["operator"], first["fallbacks"]) == ([1, -1.5], [])
    assert first["written out"] == first["pypto"] == first["torch_npu"] == [0.5, -0.75]
    assert [{"softsign", "abs", "add", "div"} & {*names} for names in first["instructions"]] == [{"softsign"}] * 4
    ((kind, message, line),) = first["findings"]
    assert (kind, message.startswith("`softsign` on V reads")) == ("PIPE_RACE", True)
    assert "Too early" in MODEL.splitlines()[line - 1]

    assert user.run_model()["folders"] == first["folders"]

    # The lowering is no part of any generated source, so only the plugin's fingerprint can show this change.
    path = user.site / "npu_softsign" / "operators.py"
    path.write_text(path.read_text().replace('instruction("softsign", x)', '-instruction("softsign", x)'))
    changed = user.run_model()
    assert (changed["operator"], changed["pypto"]) == ([-1, 1.5], [0.5, -0.75])
    assert set(changed["folders"]).isdisjoint(first["folders"])


def test_its_command_runs_and_shows_the_work_of_its_pass(user):
    *kernel, results = user.npu("softsign", "--show", "--", "1", "-3").strip().splitlines()
    assert results == "0.5 -0.75"
    assert any(line.strip().startswith("softsign(") for line in kernel)


def test_its_lint_rule_runs_without_torch(user):
    for dtype in ("float16", "float32"):
        (user.home / f"{dtype}.py").write_text(HALF.format(dtype))
    arguments = ["lint", "float16.py", "float32.py", "--select", "SOFT", "--format", "json"]
    done = user.python("-X", "importtime", "-m", "npu_core", *arguments)
    assert [(one["kind"], one["file"], one["line"]) for one in json.loads(done.stdout)] == [
        ("SOFT001", "float16.py", 11)
    ]
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_its_migration_rule_ports_its_own_function_and_no_other(user):
    (user.home / "gpu").mkdir()
    for function in ("softsign", "mystery"):
        (user.home / "gpu" / f"{function}.py").write_text(GPU.format(function))
    done = user.python("-m", "npu_core", "migrate", "gpu", "-o", "ported", code=1)
    assert "mystery.py:12" in done.stdout + done.stderr
    use = "import torch, softsign\nprint(softsign.activation(300)(torch.tensor([1.0, -3.0] * 150).npu())[-2:].tolist())"
    (user.home / "ported" / "use.py").write_text(use)
    assert user.npu("run", "ported/use.py").strip() == "[0.5, -0.75]"


def test_it_imports_only_public_names():
    trees = [ast.parse(path.read_text()) for path in PLUGIN.rglob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("npu_") and "softsign" not in node.module]
    assert ours
    promised = json.loads((PLUGIN.parents[1] / "tests/released_api.json").read_text())
    promised = {*promised, *(path.rpartition(".")[0] for path in promised)}
    # The guide shows these too.
    promised |= {f"npu_core.device.operators.{name}" for name in ("Operator", "checks", "operator")}
    assert {f"{node.module}.{alias.name}" for node in ours for alias in node.names} <= promised


def test_the_guide_quotes_the_plugin():
    source = {
        line.strip()
        for path in PLUGIN.rglob("*")
        if path.suffix in (".py", ".toml")
        for line in path.read_text().splitlines()
    }
    guide = (PLUGIN.parents[1] / "docs/guides/plugins.md").read_text()
    blocks = re.findall(r"```(?:python|toml)\n(.*?)```", guide, re.DOTALL)
    assert len(blocks) > 5
    assert {line.strip() for block in blocks for line in block.splitlines()} - source == set()
