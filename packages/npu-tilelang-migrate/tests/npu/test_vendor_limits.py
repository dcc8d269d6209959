"""What the real compilers and runtimes refuse is refused here, and what they get wrong gives a warning."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from npu_core import pipeline
from npu_core.errors import LaunchError, NpuError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.lint.engine import lint_text
from npu_tilelang_migrate.standin import language as T

PLANNED = {"tl.ascend_auto_sync": True, "tl.ascend_memory_planning": True}
SCRIPT = """\
import tilelang.language as T
import tilelang

@tilelang.jit(**{options})
def make():
    @T.prim_func
    def main(X: T.Tensor((8, {size}), "{dtype}")):
        with T.Kernel(20, is_npu=True) as (cid, vid):
            a = T.alloc_ub(({size},), "{dtype}")
            b = T.alloc_ub(({size},), "{dtype}")
            bits = T.alloc_ub((32,), "uint8")
            half = T.alloc_ub(({size},), "bfloat16")
            T.copy(X[0, :], a)
            {statement}
            T.copy(b, X[0, :])
    return main

kernel = make()
"""
LINE = 14
STAGED = "for k in T.Pipelined(8, num_stages={}): T.copy(X[k, :], a); T.tile.add(b, b, a)"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Write a kernel around one statement. This gives its text, and a function that builds it."""
    monkeypatch.setattr(pipeline, "build_once", lambda kernel, options: pipeline.lower(kernel, options))

    def script(statement, size=64, dtype="float32", **options):
        text = SCRIPT.format(statement=statement, size=size, dtype=dtype, options={"pass_configs": PLANNED} | options)
        (path := tmp_path / "kernel.py").write_text(text.replace("import ", "# "))
        return text, lambda: runpy.run_path(str(path), {"T": T, "tilelang": tilelang})

    return script


@pytest.fixture
def warnings(monkeypatch):
    """The text of the line of each warning."""
    lines = []

    def note(self):
        lines.append(Path(self.location.file).read_text().splitlines()[self.location.line - 1].strip())
        return ""

    monkeypatch.setattr("npu_core.diagnostics.Diagnostic.render", note)
    return lines


@pytest.mark.parametrize(
    ("statement", "options", "words"),
    [
        ("T.tile.pow(b, a, a)", {"size": 12800}, "102400 bytes of scratch"),
        ("T.tile.sin(b[:64], a[:64])", {"size": 12800}, "102400 bytes of scratch"),
        ("T.tile.sigmoid(b, a)", {"size": 17408, "pass_configs": {}}, "69632 bytes of scratch"),
        ("T.reduce_sum(a, b[:1], dim=-1)", {"size": 20480, "pass_configs": {}}, "40960 bytes of scratch"),
        (STAGED.format(3), {"size": 12800}, "3 copies of `a`"),
        ("T.tile.compare(bits, a, 0.0, 'GT')", {"size": 96}, "multiple of 256 bytes"),
        ("T.tile.compare(bits, a, a, 'GT')", {"dtype": "int32"}, "in the mode GT"),
        ("T.tile.bitwise_lshift(b, a, 1)", {"dtype": "int64"}, "of i64"),
        ("T.tile.silu(a, a)", {}, "in place"),
        ("T.tile.silu(a[8:40], a[:32])", {}, "in place"),
        ("T.tile.sigmoid(a, a)", {"target": "pto"}, "in place"),
        ("T.tile.cos(b, a)", {"target": "pto"}, "has no `T.tile.cos`"),
        ("T.tile.pow(b, a, 2.0)", {}, "does not take a scalar"),
        ("T.tile.add(half, a, a)", {}, "same element type"),
        ("T.tile.cast(half, a, 'CAST_NONE', 64)", {"dtype": "float16"}, "no cast from f16 to bf16"),
    ],
)
def test_a_build_and_the_linter_refuse_the_same(script, statement, options, words):
    text, build = script(statement, **options)
    with pytest.raises(NpuError, match=words) as caught:
        build()
    (error,) = (one for one in lint_text(text) if one.severity == "error")
    assert error.message == caught.value.diagnostic.message
    assert error.location.line == caught.value.diagnostic.location.line == LINE


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        ("T.tile.pow(b, a, a)", {"size": 12288}),
        (STAGED.format(2), {"size": 12800}),
        ("T.tile.compare(bits, a, 0.0, 'GT')", {"size": 96, "target": "pto"}),
        ("T.tile.silu(a[32:], a[:32])", {}),
        ("T.tile.sigmoid(a, a)", {}),
        ("T.tile.pow(b, a, b); T.tile.cast(b, a, 'CAST_RINT', 64)", {"target": "pto"}),
        ("T.tile.arith_progression(a, 63, -1, 64); T.tile.gather(b, a, a, 0)", {"target": "pto", "dtype": "int32"}),
        ("for i, j in T.Persistent([4, 5], 20, cid): T.tile.exp(b, a)", {}),
        ("for i, j in T.Persistent([3, 8], 20, cid): T.tile.exp(b, a)", {}),
        ("for k in T.serial(8): T.copy(X[k, :], a); T.vadd(a, b, b)", {"size": 16384, "target": "npuir"}),
    ],
)
def test_what_is_within_the_limits_has_no_finding(script, warnings, statement, options):
    text, build = script(statement, **options)
    build()
    assert not warnings
    assert not [one for one in lint_text(text) if one.severity == "error"]


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        ("T.tile.rsqrt(b, a)", {}),
        ("T.tile.cast(b, a, 'CAST_RINT', 32)", {"target": "pto"}),
        ("T.tile.clamp_max(b, a, 1.0, 32)", {"target": "pto"}),
        ("T.tile.gather(b, b, a, 128)", {"target": "pto", "dtype": "int32"}),
        ("T.tile.arith_progression(b, 0, 2, 64)", {"target": "pto"}),
        ("T.tile.createvecindex(b[32:], 0)", {"target": "pto"}),
        ("T.tile.reciprocal(b, a)", {}),
        ("for i in T.Parallel(64): b[i] = T.rsqrt(a[i])", {}),
        ("for i, j in T.Persistent([4, 2], 20, cid): T.tile.exp(b, a)", {}),
        ("for i, j in T.Persistent([4, 12], 20, cid): T.tile.exp(b, a)", {}),
        ("for k in T.serial(8): T.copy(X[k, :], a); T.vadd(a, b, b)", {"size": 20480, "target": "npuir"}),
    ],
)
def test_a_difference_from_the_vendor_warns_once(script, warnings, statement, options):
    _, build = script(statement, **options)
    build()
    build()
    assert warnings == [statement]


def test_npuir_warns_of_outputs_that_its_runtime_cannot_make(warnings):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        First: T.Tensor((n,), "float32"),
        X: T.Tensor((n,), "float32"),
        Like: T.Tensor((n,), "float32"),
        Twice: T.Tensor((2 * n,), "float32"),
    ):
        with T.Kernel(1, is_npu=True):
            pass

    outputs = tilelang.compile(main, out_idx=[0, 2, 3], target="npuir")(torch.zeros(4).npu())
    assert [len(output) for output in outputs] == [4, 4, 8]
    assert [line.partition(":")[0] for line in warnings] == ["First", "Twice"]


@pytest.fixture
def put():
    @T.prim_func
    def main(Y: T.Tensor((1,), "float32"), value: T.float32):
        with T.Kernel(1, is_npu=True) as (_, vid):
            if vid == 0:
                Y[0] = value

    return tilelang.compile(main, out_idx=[0])


def test_an_int_for_a_float_warns_at_the_call(put, warnings):
    assert [put(value).item() for value in (1.0, 2, 3)] == [1, 2, 3]
    assert warnings == ["assert [put(value).item() for value in (1.0, 2, 3)] == [1, 2, 3]"]


def test_a_launch_goes_to_its_stream(put, monkeypatch):
    side, outer, seen = torch.npu.Stream(), torch.npu.current_stream(), []
    recorder = SimpleNamespace(launch=lambda *_: seen.append(torch.npu.current_stream()))
    monkeypatch.setattr(put._builds, "get", lambda built=put.program: (built, [recorder]))
    for handle in (side.npu_stream, -1):
        put(1.0, stream=handle)
    assert [stream.npu_stream for stream in seen] == [side.npu_stream, outer.npu_stream]
    assert side.npu_stream != outer.npu_stream
    with pytest.raises(LaunchError, match="is not a stream"):
        put(1.0, stream="side")
