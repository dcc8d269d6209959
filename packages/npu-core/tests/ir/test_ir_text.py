import gc
import math
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core import ir, pipeline
from npu_core.diagnostics import Location
from npu_core.errors import InvalidKernelError, IRSyntaxError
from npu_core.ir import DType

LOGICAL = """\
@logical(version=3)
def rows(x: pointer(f16), y: pointer(f32), n: i64, scale: f32):
    Y = tensor(y, f32, [n], [1])
    X = tensor(x, f16, [n, 64], [64, 1], 128)
    total = buffer(ub, f32, [8])
    with host:
        tiles = (n + 7) // 8
        spare = workspace(f32, tiles * 4)
        block_dim = min(tiles, 64)
    for i in range(block_idx, tiles, block_num, stages=2, private=['total']):
        count = min(8, n - i * 8)
        for r, c in parallel((count, 8), (64, 64)):
            v: f32 = cast(X.where(c < 60)[i * 8 + r, c] * f16(0.5), f32)
            total[r] = reduce.max(select(v > 0.0, v * scale, f32(-inf)))
        for r_1 in parallel((count, 8)):
            Y[i * 8 + r_1] += total[r_1]
"""

PLACED = """\
@placed(version=1)
def walk(x: pointer(i32)):
    seen = array(i32, 4)
    a = tile(ub, i32, [16, 8], NZ)
    X = tensor(x, i32, [4, 4, 8], [32, 8, 1])
    with host:
        block_dim = 1
    with vector:
        while not_(seen[0] == i32(3)):
            load(a.at(64, 4, 8, row=2, pitch=17), X[0, 1, 0].window((4, 0), (8, 2)))
            value: i32 = run.getval(a.at(64, 1, 1))
            if value < i32(0):
                break
            else:
                seen[0] = value
                continue
        barrier(pipe='ALL')
    return
"""


@pytest.mark.parametrize("text", [LOGICAL, PLACED], ids=["logical", "placed"])
def test_text_parses_and_prints_back(text):
    printed = ir.to_text(ir.parse(text), locations=False)
    assert sorted(printed.splitlines()) == sorted(text.splitlines())
    assert ir.parse(printed) == ir.parse(text)


def test_a_lowered_kernel_parses_back():
    placed = pipeline.lower(ir.parse(LOGICAL))
    again = ir.parse(ir.to_text(placed))
    assert again == placed
    assert [s.location for s in ir.walk(again.body)] == [s.location for s in ir.walk(placed.body)]


def test_locations_keep_their_chain_of_calls_and_any_text():
    where = Location('模型 "a" # at b\n.py', 12, 4, "helper", Location("main.py", 30))
    builder = ir.Builder(location=where)
    builder.call("trap", message='  # at "x":1')
    (statement,) = ir.parse(ir.to_text(builder.finish("not a name", ir.Level.PLACED))).body
    assert statement.location == where
    assert dict(statement.attributes) == {"message": '  # at "x":1'}


INTEGERS = st.recursive(
    st.sampled_from([ir.Var("n"), ir.BLOCK_IDX]) | st.integers(-(2**63), 2**63 - 1).map(ir.Const),
    lambda inner: (
        st.builds(
            ir.apply, st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "min", "and", "shl"]), inner, inner
        )
        | st.builds(lambda a, b, c: ir.select(ir.apply("le", a, b), c, -a), inner, inner, inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None)
@given(INTEGERS, st.floats(), st.sampled_from([DType.F16, DType.F32]))
def test_expressions_keep_their_structure(index, number, dtype):
    builder = ir.Builder()
    builder.scalar("n")
    builder.assign(builder.var("i"), index)
    builder.assign(builder.var("f", dtype), ir.cast(ir.Var("n"), dtype) * (math.nan if math.isnan(number) else number))
    kernel = builder.finish("k")
    assert ir.parse(ir.to_text(kernel)) == kernel


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("y = missing + 1", "`missing` is not defined"),
        ("y: f64 = 1.0", "unknown dtype `f64`"),
        ("exp(n.along(0))", "only a tile or a view"),
        ("import os", "not a statement of the IR"),
        ("y = (1 +", "never closed"),
        ("for i in range(): pass", "malformed"),
    ],
)
def test_bad_text_is_refused_at_its_line(line, complaint):
    with pytest.raises(IRSyntaxError, match=complaint) as caught:
        ir.parse(f"@logical(version=1)\ndef k(n: i64):\n    pass\n{textwrap.indent(line, '    ')}\n", "k.ir")
    assert caught.value.diagnostic.location.line == 4


def test_text_of_a_later_version_is_refused():
    with pytest.raises(IRSyntaxError, match="version 4"):
        ir.parse("@logical(version=4)\ndef k():\n    pass\n")


def test_operands_of_two_dtypes_do_not_mix():
    with pytest.raises(InvalidKernelError, match="mixes f16 and f32"):
        ir.Var("a", DType.F16) * ir.Var("b", DType.F32)


def test_threads_can_parse_at_once_while_the_collector_runs_python():
    text = "@placed(version=1)\ndef meet():\n" + "    sync_all()\n" * 300

    def give_way(*_):
        time.sleep(1e-4)

    gc.callbacks.append(give_way)
    try:
        with ThreadPoolExecutor(4) as pool:
            kernels = list(pool.map(lambda depth: called_at(depth, ir.parse, text), range(16)))
    finally:
        gc.callbacks.remove(give_way)
    assert [len(kernel.body) for kernel in kernels] == [300] * 16


def called_at(depth, function, *args):
    return called_at(depth - 1, function, *args) if depth else function(*args)
