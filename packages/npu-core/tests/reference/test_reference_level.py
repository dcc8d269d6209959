"""Kernels of the reference level: elements anywhere, checked on each access, and no limit of the chip."""

import textwrap

import pytest
import torch

from npu_core import ir, ops, pipeline
from npu_core.errors import AICError, InvalidKernelError, MemoryOverflowError


def kernel(params, body, level="reference"):
    text = f"@{level}(version=1)\ndef main({params}):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    parsed = ir.parse(text)
    assert ir.parse(ir.to_text(parsed)) == parsed
    return parsed


def line_of(error):
    """Counted from the first line of the body."""
    return error.value.diagnostic.location.line - 3


@pytest.fixture(scope="module")
def gather():
    body = """
        X = tensor(x, f32, [n], [1])
        Y = tensor(y, f32, [4], [1])
        At = tensor(at, i32, [4, 2], [2, 1])
        t = buffer(ub, f32, [1000000])
        for i in parallel((4, 4)):
            if At[i, 0] != i32(-7):
                t[At[i, 1]] = X.where(At[i, 0] >= i32(0))[At[i, 0]]
            Y[i] = t[i]
    """
    launch = pipeline.build(kernel("x: pointer(f32), y: pointer(f32), at: pointer(i32), n: i64", body)).launch

    def run(sources, targets=(0, 1, 2, 3), n=3):
        y = torch.zeros(4)
        launch(
            torch.tensor([10.0, 11, 12]), y, torch.tensor([*zip(sources, targets, strict=True)], dtype=torch.int32), n
        )
        return y

    return run


def test_a_masked_element_is_zero_and_an_unwritten_one_is_poison(gather):
    torch.testing.assert_close(gather([2, -1, -7, 0]), torch.tensor([12, 0, torch.nan, 10]), equal_nan=True)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"sources": [0, 3, 0, 0]}, "GM_OUT_OF_BOUNDS", "index 3 leaves axis 0 of `x`, which has 3"),
        ({"sources": [0] * 4, "targets": [0, -1, 0, 0]}, "INDEX_OUT_OF_BOUNDS", "index -1 leaves axis 0 of `t`"),
        ({"sources": [0] * 4, "n": 4}, "GM_OUT_OF_BOUNDS", "outside its storage"),
    ],
)
def test_an_access_out_of_bounds_faults_at_its_line(gather, arguments, kind, words):
    with pytest.raises(AICError, match=words) as error:
        gather(**arguments)
    assert (error.value.diagnostic.kind, line_of(error)) == (kind, 7)


def test_every_float_function_has_the_meaning_of_its_instruction():
    functions = [
        instruction
        for instruction in ops.table().values()
        if instruction.is_elementwise
        and [port.name for port in instruction.ports] in (["dst", "a"], ["dst", "a", "b"])
        and ir.DType.F32 in {dtype for dtypes in (instruction.dtypes or {}).values() for dtype in dtypes}
        and instruction.name != "broadcast"
    ]
    assert {"exp", "tanh", "floordiv", "isnan", "lt"} <= {function.name for function in functions}
    b = ir.Builder()
    x = ir.Tensor.dense(b.pointer("x", ir.DType.F32), (2, 64))
    y = ir.Tensor.dense(b.pointer("y", ir.DType.F32), (len(functions) + 1, 64))
    with b.parallel(("i", 64, 64)) as (i,):
        operands = [ir.Element(x, (ir.Const(row), i)) for row in range(2)]
        for row, function in enumerate(functions):
            b.store(y, (row, i), ir.cast(ir.apply(function.name, *operands[: len(function.ports) - 1]), ir.DType.F32))
        nested = ir.cast(operands[0], ir.DType.F16)
        for _ in range(12):
            nested = ir.apply("tanh", nested)
        b.store(y, (len(functions), i), ir.cast(nested, ir.DType.F32))
    values, results = torch.randn(2, 64) * 3, torch.zeros(len(functions) + 1, 64)
    pipeline.build(b.finish("functions", ir.Level.REFERENCE)).launch(values, results)

    for function, result in zip(functions, results, strict=False):
        expected = function.reference(*values[: len(function.ports) - 1]).float()
        torch.testing.assert_close(result, expected, equal_nan=True, msg=function.name)
    expected = values[0].half()
    for _ in range(12):
        expected = expected.tanh()
    torch.testing.assert_close(results[-1].half(), expected)


def test_copies_and_products_work_on_windows_of_buffers():
    body = """
        A = tensor(a, f16, [40, 24], [24, 1])
        C = tensor(c, f32, [40, 40], [40, 1])
        t = buffer(ub, f16, [2, 40, 24])
        sums = buffer(ub, f32, [41, 40])
        load(t[stage, 0, 0].window(40, 24), A)
        matmul(sums[0, 0].window(40, 40), t[1, 0, 0].window(40, 24), t[1, 0, 0].window((24, 2), (40, 1)))
        move(sums[1, 0].window(40, 40), sums[0, 0].window(40, 40))
        store(C, sums[1, 0].window(40, 40))
    """
    launch = pipeline.build(kernel("a: pointer(f16), c: pointer(f32), stage: i64", body)).launch
    a, c = torch.randn(40, 24).half(), torch.zeros(40, 40)
    launch(a, c, 1)
    torch.testing.assert_close(c, a.float() @ a.float().T)
    with pytest.raises(AICError, match="index 2 leaves axis 0 of `t`") as error:
        launch(a, c, 2)
    assert line_of(error) == 5


def test_atomics_of_many_blocks_each_take_effect_once():
    body = """
        S = tensor(s, i32, [3], [1])
        Seen = tensor(seen, i32, [500], [1])
        with host:
            block_dim = 500
        ticket: i32 = atomic.add(S[0], i32(1))
        Seen[ticket] += i32(1)
        atomic.max(S.where(block_idx < 300)[1], cast(block_idx, i32))
        atomic.or_(S[2], shl(i32(1), ticket % i32(5)))
    """
    s, seen = torch.zeros(3, dtype=torch.int32), torch.zeros(500, dtype=torch.int32)
    pipeline.build(kernel("s: pointer(i32), seen: pointer(i32)", body)).launch(s, seen)
    assert s.tolist() == [500, 299, 31]
    assert seen.eq(1).all()


@pytest.fixture(scope="module")
def tree_sum():
    body = """
        X = tensor(x, f32, [8, 2], [2, 1])
        Limits = tensor(limits, i64, [8, 2], [2, 1])
        Y = tensor(y, f32, [9], [1])
        own = buffer(ub, f32, [2])
        shared = buffer(ub, f32, [8])
        t: i32
        for t in threads(8, private=[own]):
            load(own, X[t, 0].window(2))
            first: f32 = own[0]
            shared[t] = first + own[1]
            half = 4
            while half > 0:
                with all_threads:
                    pass
                if cast(t, i64) < half:
                    shared[t] = shared[t] + shared[cast(t, i64) + half]
                    rounds: f32 = rounds + 1.0
                half = half // 2
            for k in range(0, Limits[t, 0]):
                if k == 2:
                    break
                scale = Limits[t, 1]
                with all_threads:
                    Y[8] = Y[8] + shared[0] * cast(scale, f32)
            Y[t] = first + own[1] + rounds
    """
    launch = pipeline.build(kernel("x: pointer(f32), limits: pointer(i64), y: pointer(f32)", body)).launch

    def run(limits):
        launch(torch.arange(16.0), limits, y := torch.zeros(9))
        return y

    return run


def test_threads_keep_their_own_values_across_barriers(tree_sum):
    own = torch.arange(16.0).view(8, 2).sum(1) + torch.tensor([3, 2, 1, 1, 0, 0, 0, 0])
    assert tree_sum(torch.full((8, 2), 5)).tolist() == [*own.tolist(), 2 * 5 * 120]


@pytest.mark.parametrize(("column", "words", "line"), [(0, "only some threads", 19), (1, "disagree on `scale`", 23)])
def test_threads_that_disagree_at_a_barrier_fault(tree_sum, column, words, line):
    limits = torch.full((8, 2), 5)
    limits[6, column] = 1
    with pytest.raises(AICError, match=words) as error:
        tree_sum(limits)
    assert line_of(error) == line


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("with all_threads:\n  pass", "a barrier stands in a region of threads"),
        ("for t in threads(4):\n  for i in parallel((2, 2)):\n    with all_threads:\n      pass", "a barrier stands"),
        ("for t in threads(4):\n  for u in threads(4):\n    pass", "cannot hold a `Threads`"),
        ("for t in threads(4):\n  t = 1", "the thread's number"),
        ("for t in threads(0):\n  pass", "from 1 to"),
        ("for t in threads(4, private=[b]):\n  with all_threads:\n    b[0] = 1.0", "its own `b`"),
        ("for t in threads(4):\n  v = t\n  with all_threads:\n    v = 1", "its own `v`"),
        ("for k in range(0, 2):\n  for i in parallel((2, 2)):\n    break", "outside any loop"),
        ("exp(b, b)", "no instruction `exp`"),
        ("atomic.div(b[0], 1.0)", "no atomic `div`"),
        ("atomic.or_(b[0], 1.0)", "does not take f32"),
        ("X = tensor(x, f32, [block_idx], [1])\nb[0] = X[0]", "the host must know the layout"),
    ],
)
def test_malformed_kernels_are_refused(body, words):
    with pytest.raises(InvalidKernelError, match=words):
        pipeline.lower(kernel("x: pointer(f32)", f"b = buffer(ub, f32, [8])\n{body}"))


def test_other_levels_have_no_threads():
    with pytest.raises(InvalidKernelError, match="only a kernel of the reference level"):
        pipeline.lower(kernel("", "for t in threads(4):\n  pass", level="logical"))


def test_a_mistaken_shape_does_not_take_the_hosts_memory():
    with pytest.raises(MemoryOverflowError, match="the largest is `b`"):
        pipeline.lower(kernel("", "b = buffer(ub, f32, [100000, 100000])\nb[0, 0] = 1.0"))
