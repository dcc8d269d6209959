"""Matrix products and the way out of L0C."""

import functools

import pytest
import torch

from npu_core import ir, ops, pipeline
from npu_core.chips import find_chip
from npu_core.errors import AICError, NpuError
from npu_core.passes.verify import verify

MODES = pytest.mark.parametrize("mode", ["fast", "step"])
SHAPES = [(1, 1, 1), (16, 16, 16), (48, 64, 80), (47, 63, 79), (23, 5, 17), (7, 33, 32), (13, 0, 20), (0, 8, 8)]


@functools.cache
def products(dtype, left_layout, mode, rows=48, depth=64, cols=80):
    total = "i32" if dtype == "i8" else "f32"
    bias = "i32" if dtype == "i8" else dtype
    text = f"""
@placed(version=1)
def products(a: pointer({dtype}), b: pointer({dtype}), v: pointer({bias}), c: pointer({total}), m: i64, k: i64, n: i64):
    A = tensor(a, {dtype}, [m, k], [k, 1])
    B = tensor(b, {dtype}, [k, n], [n, 1])
    V = tensor(v, {bias}, [1, n], [n, 1])
    C = tensor(c, {total}, [4, m, n], [m * n, n, 1])
    a1 = tile(l1, {dtype}, [{rows}, {depth}], NZ)
    b1 = tile(l1, {dtype}, [{depth}, {cols}], NZ)
    v1 = tile(l1, {bias}, [1, {cols}], ND)
    a0 = tile(l0a, {dtype}, [{rows}, {depth}], {left_layout})
    b0 = tile(l0b, {dtype}, [{depth}, {cols}], ZN)
    v0 = tile(bias, {total}, [1, {cols}], ND)
    c0 = tile(l0c, {total}, [{rows + 16}, {cols + 16}], NZ)
    with cube:
        load(a1.at(0, m, k), A)
        load(b1.at(65536, k, n), B)
        load(v1.at(262144, 1, n), V)
        move(a0.at(0), a1.at(0))
        move(b0.at(0), b1.at(65536))
        move(v0.at(0, 1, n), v1.at(262144))
        matmul(c0.at(0, m, n), a0.at(0, m, k), b0.at(0, k, n))
        drain(C[0, 0, 0].window(m, n), c0.at(0, m, n))
        matmul(c0.at(0, m, n), a0.at(0, m, k), b0.at(0, k, n), c0.at(0, m, n), phase='final')
        drain(C[1, 0, 0].window(m, n), c0.at(0, m, n), phase='final')
        matmul(c0.at(65536, m, n, row=3, col=5), a0.at(0, m, k), b0.at(0, k, n), c0.at(0, m, n))
        drain(C[2, 0, 0].window(m, n), c0.at(65536, m, n, row=3, col=5))
        matmul(c0.at(0, m, n), a0.at(0, m, k), b0.at(0, k, n), None, v0.at(0, 1, n))
        drain(C[3, 0, 0].window(m, n), c0.at(0, m, n))
"""
    return pipeline.build(ir.parse(text), pipeline.Options(mode=mode))


def fused_sum(a, b, start):
    """`start + a @ b`, rounded once for each k in turn."""
    if not a.is_floating_point():
        return (start + a.long() @ b.long()).int()
    total = start.float().expand(len(a), b.shape[1])
    for column, row in zip(a.double().T, b.double(), strict=True):
        total = (total.double() + torch.outer(column, row)).float()
    return total


def check_products(kernel, a, b, bias):
    (m, k), n = a.shape, b.shape[1]
    once = fused_sum(a, b, torch.tensor(0))
    twice = fused_sum(a, b, once)
    expected = torch.stack([once, twice, fused_sum(a, b, twice), fused_sum(a, b, bias)])
    found = torch.full_like(expected, 7)
    kernel.launch(a, b, bias, found, m, k, n)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    reference = ops.lookup("matmul").reference(a, b, bias=bias)
    torch.testing.assert_close(found[3], reference, rtol=0, atol=1e-4)


@MODES
@pytest.mark.parametrize(("dtype", "layout"), [("f16", "NZ"), ("bf16", "ZZ"), ("f32", "NZ"), ("i8", "ZZ")])
def test_products_are_summed_in_ascending_k_from_zero_an_accumulator_or_a_bias(dtype, layout, mode):
    torch.manual_seed(0)
    for m, k, n in SHAPES:
        if dtype == "i8":
            a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((m, k), (k, n)))
            bias = torch.randint(-(2**30), 2**30, (1, n), dtype=torch.int32)
        else:
            kind = ir.DType[dtype.upper()].to_torch()
            a, b, bias = (torch.randn(shape).to(kind) for shape in ((m, k), (k, n), (1, n)))
        check_products(products(dtype, layout, mode), a, b, bias)


def test_long_integer_sums_are_exact_beyond_the_precision_of_f32():
    torch.manual_seed(0)
    a, b = (torch.randint(-128, -120, shape, dtype=torch.int8) for shape in ((9, 3001), (3001, 16)))
    check_products(products("i8", "NZ", "fast", 16, 3008, 16), a, b, torch.full((1, 16), 2**31 - 1, dtype=torch.int32))


WAYS_OUT = """
@placed(version=1)
def ways_out(a: pointer(f32), eye: pointer(f32), x: pointer(f32), h: pointer(f16), b: pointer(bf16), m: i64, n: i64):
    A = tensor(a, f32, [m, n], [n, 1])
    E = tensor(eye, f32, [48, 48], [48, 1])
    X = tensor(x, f32, [5, m, n], [m * n, n, 1])
    T = tensor(x, f32, [5, m, n], [m * n, 1, m])
    H = tensor(h, f16, [3, m, n], [m * n, n, 1])
    B = tensor(b, bf16, [2, m, n], [m * n, n, 1])
    staged = tile(l1, f32, [48, 48], NZ)
    halves = tile(l1, f16, [48, 48], NZ)
    left = tile(l0a, f32, [48, 48], NZ)
    right = tile(l0b, f32, [48, 48], ZN)
    sums = tile(l0c, f32, [48, 48], NZ)
    part = tile(ub, f32, [24, 48], ND)
    narrow = tile(ub, f16, [48, 48], ND)
    top = (m + 1) // 2
    with cube:
        load(staged.at(0, m, n), A)
        load(staged.at(16384), E)
        move(left.at(0), staged.at(0))
        move(right.at(0), staged.at(16384))
        matmul(sums.at(0), left.at(0, 48, n), right.at(0, n, 48), phase='final')
        drain(X[0, 0, 0].window(m, n), sums.at(0, m, n), relu=True, phase='partial')
        drain(X[1, 0, 0].window(m, n), sums.at(0, m, n), atomic=True, phase='partial')
        drain(T[2, 0, 0].window(m, n), sums.at(0, m, n), phase='partial')
        drain(H[0, 0, 0].window(m, n), sums.at(0, m, n), phase='partial')
        drain(H[1, 0, 0].window(m, n), sums.at(0, m, n), relu=True, atomic=True, phase='partial')
        drain(B[0, 0, 0].window(m, n), sums.at(0, m, n), phase='partial')
        drain(halves.at(32768), sums.at(0, m, n), relu=True, phase='partial')
        drain(part.at(0, subblock=0), sums.at(0, top, n), phase='partial')
        drain(part.at(0, subblock=1), sums.at(0, m - top, n, row=top), phase='final')
        set_cross_core(0, pipe='FIX')
    with vector:
        wait_cross_core(0, pipe='V')
        rows = select(subblock_idx == 0, top, m - top)
        store(X[3, subblock_idx * top, 0].window(rows, n), part.at(0, rows, n))
        move(narrow.at(8192, m, n), halves.at(32768))
        store(H[2, 0, 0].window(m, n), narrow.at(8192, m, n))
"""


@MODES
def test_results_leave_l0c_for_every_memory_and_stale_padding_stays_behind(mode):
    kernel = pipeline.build(ir.parse(WAYS_OUT), pipeline.Options(mode=mode))
    torch.manual_seed(0)
    for m, n in [(48, 48), (37, 21), (1, 1), (17, 47)]:
        a = torch.randn(m, n) * 100
        x, h, b = torch.ones(5, m, n), torch.ones(3, m, n).half(), torch.ones(2, m, n).bfloat16()
        kernel.launch(a, torch.eye(48), x, h, b, m, n)
        untouched = torch.ones(m, n)
        assert torch.equal(x, torch.stack([a.relu(), a + 1, a.T.reshape(m, n), a, untouched]))
        assert torch.equal(h, torch.stack([a.half(), a.relu().half() + 1, a.relu().half()]))
        assert torch.equal(b, torch.stack([a, untouched]).bfloat16())


def cube_kernel(statement):
    return ir.parse(f"""
@placed(version=1)
def wrong(x: pointer(f32), k: i64):
    X = tensor(x, f32, [16, 16], [16, 1])
    a = tile(l0a, f16, [16, 32], NZ)
    b = tile(l0b, f16, [32, 16], ZN)
    c = tile(l0c, f32, [16, 16], NZ)
    whole = tile(l0c, i32, [16, 16], NZ)
    v = tile(bias, f32, [1, 16], ND)
    u = tile(ub, f32, [16, 16], ND)
    staged = tile(l1, f32, [16, 32], NZ)
    with cube:
        {statement}
""")


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("matmul(c.at(0), a.at(0), b.at(0, 16, 16))", "`rhs` of `matmul` has 16 rows, where 32 are needed"),
        ("matmul(whole.at(0), a.at(0), b.at(0))", "products of f16 are summed in f32"),
        ("matmul(c.at(0), b.at(0), a.at(0))", "is in L0B, but must be in L0A"),
        ("matmul(c.at(0), a.at(0), b.at(0), c.at(0), v.at(0))", "not both"),
        ("drain(X, whole.at(0))", "i32 cannot leave L0C as f32"),
        ("drain(staged.at(0), c.at(0), atomic=True)", "an atomic add goes to GM"),
        ("drain(u.at(0), c.at(0))", "no path from L0C to UB"),
        ("move(staged.at(0), c.at(0))", "`drain` leads out of L0C"),
        ("move(a.at(0), staged.at(0))", "is f32, but must be f16"),
    ],
)
def test_what_the_cube_cannot_do_is_refused_at_its_line(statement, complaint):
    with pytest.raises(NpuError, match=complaint) as caught:
        verify(cube_kernel(statement), find_chip("910B"))
    assert caught.value.diagnostic.location.line == 13


def test_shapes_that_disagree_at_run_time_are_a_fault():
    kernel = pipeline.build(cube_kernel("matmul(c.at(0), a.at(0, 16, k), b.at(0))"), pipeline.Options())
    with pytest.raises(AICError, match=r"pipe M: `rhs` of `matmul` is \[32, 16\], where \[8, 16\] is needed"):
        kernel.launch(torch.zeros(16, 16), 8)
