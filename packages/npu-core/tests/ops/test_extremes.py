"""`reduce_argmax` and `reduce_argmin`."""

import itertools

import pytest
import torch

from npu_core import ir, ops, pipeline

DTYPES = [dtype for dtype in ir.DType if (dtype.is_float or dtype.is_integer) and dtype.bits <= 32]
SEARCHES = list(itertools.product(("reduce_argmax", "reduce_argmin"), (0, 1)))


def with_many_ties(dtype, m, n):
    if dtype.is_float:
        values = torch.tensor([-torch.inf, -1.5, -0.0, 0.0] * 8 + [2.0, 2.0, torch.inf, torch.nan])
    else:
        least, greatest = dtype.limits
        values = torch.tensor([least, greatest, *[1, 2, greatest // 2 + 1, least // 2] * 8])
    return values[torch.randint(len(values), (m, n))].to(dtype.to_torch())


@pytest.mark.parametrize("mode", ["fast", "step"])
def test_the_first_extreme_or_nan_is_found_along_either_axis(mode):
    params = ", ".join(f"p_{dtype}: pointer({dtype})" for dtype in DTYPES)
    text = f"""
@placed(version=1)
def search({params}, y: pointer(i32), m: i64, n: i64):
    Y = tensor(y, i32, [{4 * len(DTYPES)}, 64], [64, 1])
    row = tile(ub, i32, [1, 64], ND)
    column = tile(ub, i32, [64, 1], DN)"""
    for index, dtype in enumerate(DTYPES):
        text += f"""
    X_{dtype} = tensor(p_{dtype}, {dtype}, [m, n], [n, 1])
    t_{dtype} = tile(ub, {dtype}, [64, 64], ND)
    load(t_{dtype}.at(256, m, n), X_{dtype})"""
        for line, (op, axis) in enumerate(SEARCHES, 4 * index):
            text += f"""
    {op}({("row", "column")[axis]}.at(0), t_{dtype}.at(256, m, n), axis={axis})
    store(Y[{line}, 0].window(1, {"nm"[axis]}), row.at(0, 1, {"nm"[axis]}))"""
    kernel = pipeline.build(ir.parse(text), pipeline.Options(mode=mode))
    torch.manual_seed(0)
    for m, n in [(64, 64), (19, 37), (1, 50), (50, 1), (3, 2)]:
        tensors = [with_many_ties(dtype, m, n) for dtype in DTYPES]
        y = torch.full((4 * len(DTYPES), 64), -1, dtype=torch.int32)
        kernel.launch(*tensors, y, m, n)
        for found, (x, (op, axis)) in zip(y, itertools.product(tensors, SEARCHES), strict=True):
            expected = ops.lookup(op).reference(x, axis=axis).flatten()
            assert torch.equal(found[: len(expected)], expected), (x.dtype, op, axis, m, n)
