"""Fast mode puts off the cube core's loads and products, and nothing can tell."""

import random

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import Space
from npu_core.ir import DType, Layout

SIDE = 32


def random_cube_kernel(seed):
    """Loads, moves, products and drains on tiles that overlap, whole and in part."""
    choose = random.Random(seed)
    b = ir.Builder()
    x = ir.Tensor.dense(b.pointer("x", DType.F32), (4 * SIDE, 4 * SIDE))
    y = ir.Tensor.dense(b.pointer("y", DType.F32), (64, SIDE, SIDE))
    drains = iter(range(64))

    def tile(space, layout=Layout.NZ, rows=SIDE, cols=SIDE, address=None):
        address = choose.choice([0, 0, 4096, 4096, 2048]) if address is None else address
        kind = ir.TileType(space, DType.F32, SIDE, SIDE, layout)
        return ir.Tile("t", kind, ir.as_expr(address), ir.Const(rows), ir.Const(cols))

    def fetch(space, layout, offsets, shape):
        staged, near = tile(Space.L1, Layout.NZ, *shape), tile(space, layout, *shape)
        if choose.random() < 0.85:
            b.call("load", staged, ir.View.of(x, offsets, shape))
        if choose.random() < 0.2:
            rows = choose.choice([SIDE, 16])
            b.call("load", tile(Space.L1, rows=rows), ir.View.of(x, (choose.randrange(SIDE), 0), (rows, SIDE)))
        if choose.random() < 0.9:
            is_turned = shape[0] == shape[1] and choose.random() < 0.2
            b.call("move", near, staged.transposed() if is_turned else staged)
        return near

    with b.section(ir.Unit.CUBE):
        for address in (0, 4096):
            b.call("load", tile(Space.L1, address=address), ir.View.of(x, (SIDE, address // 128), (SIDE, SIDE)))
        for _ in range(10):
            rows, cols, start = choose.choice([SIDE, 7]), choose.choice([SIDE, 21]), 0
            sums = tile(Space.L0C, Layout.NZ, rows, cols)
            for _ in range(choose.randint(1, 3)):
                depth = choose.choice([SIDE, SIDE, 8])
                left = fetch(Space.L0A, Layout.NZ, (3, start), (rows, depth))
                right = fetch(Space.L0B, Layout.ZN, (start, 5), (depth, cols))
                earlier = [sums if choose.random() < 0.8 else tile(Space.L0C, Layout.NZ, rows, cols)]
                b.call("matmul", sums, left, right, *(earlier if start else []))
                start += depth + choose.choice([0, 0, 0, 1])
            if choose.random() < 0.7:
                seen = sums if choose.random() < 0.8 else tile(Space.L0C)
                b.call("drain", ir.View.of(y, (next(drains), 0, 0), seen.shape), seen)
    return b.finish(f"cube_{seed}", ir.Level.PLACED)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 16))])
def test_random_cube_kernels_give_the_same_values_in_both_modes(seed):
    x = torch.randint(-9, 9, (4 * SIDE, 4 * SIDE), generator=torch.Generator().manual_seed(seed)).float()
    results = torch.zeros(2, 64, SIDE, SIDE)
    for mode, y in zip(("step", "fast"), results, strict=True):
        compiled = pipeline.build(random_cube_kernel(seed), pipeline.Options(mode=mode))
        compiled.launch(x, y)
    assert "copy_later" in compiled.artifact.sources.files["kernel.cpp"] and results.nan_to_num().any()
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def whole_product(dtype, transposed):
    b = ir.Builder()
    m, k, n = (b.scalar(name) for name in "mkn")
    wide = DType.I32 if dtype is DType.I8 else DType.F32
    lhs, rhs = (
        ir.View.of(ir.Tensor.dense(b.pointer(name, dtype), shape[::-1])).transposed()
        if transposed
        else ir.View.of(ir.Tensor.dense(b.pointer(name, dtype), shape))
        for name, shape in (("a", (m, k)), ("b", (k, n)))
    )
    sums = ir.View.of(b.buffer("sums", wide, (32, 128), Space.L0C), sizes=(m, n))
    b.call("matmul", sums, lhs, rhs)
    b.call("drain", ir.View.of(ir.Tensor.dense(b.pointer("out", wide), (m, n))), sums)
    return b.finish("whole_product")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [DType.F32, DType.F16, DType.BF16, DType.I8])
def test_a_product_from_gm_sums_in_ascending_order_at_any_size(dtype, transposed):
    compiled = pipeline.build(whole_product(dtype, transposed), pipeline.Options(mode="fast"))
    torch.manual_seed(0)
    for m, k, n in [(1, 1, 1), (8, 1100, 128), (13, 259, 83), (32, 31, 48), (3, 0, 16)]:
        a, b = ((torch.rand(shape) * 255 - 128).to(getattr(torch, dtype.torch_name)) for shape in ((m, k), (k, n)))
        out = torch.ones(m, n, dtype=torch.int32 if dtype is DType.I8 else torch.float32)
        compiled.launch(m, k, n, *((x.T if transposed else x).contiguous() for x in (a, b)), out)
        expected = torch.zeros_like(out)
        for column, row in zip(a.double().T, b.double(), strict=True):
            expected = (expected + column.outer(row)).to(out.dtype)
        assert torch.equal(out, expected)
