"""Loops whose vectors run across short rows, or pick from strided ones, give the bits of step mode."""

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.ir import DType

ROWS, BLOCK = 75, 64


def short_rows(dtype, width):
    """Both orientations of a narrow tile, with each kind of operand, and each column of it as a strided load."""
    b = ir.Builder()
    x, y = (ir.Tensor.dense(b.pointer(name, dtype), (3, ROWS, width)) for name in "xy")
    sums = ir.Tensor.dense(b.pointer("sums", dtype), (4, ROWS))
    start, zero = ir.BLOCK_IDX * BLOCK, ir.ZERO
    long, short = ("r", b.let("count", ir.minimum(ROWS - start, BLOCK)), BLOCK), ("c", width, width)
    for place, axes in enumerate([(long, short), (short, long)]):
        with b.parallel(*axes) as variables:
            r, c = variables[::-1] if place else variables
            value = ir.Element(x, (zero, start + r, c)) * ir.Element(x, (ir.ONE, zero, c))
            value = value + ir.Element(x, (ir.Const(2), start + r, zero))
            b.store(y, (place, start + r, c), value + ir.cast(r + 2 * c, dtype))
            b.reduce(sums, (place, start + r), value, "sum")
    with b.parallel(long) as (r,):
        b.store(sums, (2, start + r), ir.Element(x, (ir.Const(2), start + r, ir.Const(width - 1))))
    with b.parallel(long, short) as (r, c):
        b.reduce(sums, (3, start + r), ir.Element(x, (zero, start + r, c)), "max")
    return b.finish("short_rows", block_dim=2)


QUICK = [(DType.F32, 3), (DType.F16, 8)]
WIDTHS = {DType.F32: (2, 5, 6, 9, 12, 16), DType.F16: (3, 13), DType.I16: (4, 7), DType.I32: (14,), DType.I64: (3,)}
SLOW = [
    pytest.param(dtype, width, marks=[pytest.mark.slow, pytest.mark.hosts])
    for dtype in WIDTHS
    for width in WIDTHS[dtype]
]


@pytest.mark.parametrize("dtype, width", QUICK + SLOW)
def test_short_rows_give_the_bits_of_step_mode(dtype, width):
    kind = getattr(torch, dtype.torch_name)
    x = (torch.randn(3, ROWS, width, generator=torch.Generator().manual_seed(width)) * 5).to(kind)
    results = []
    for mode in ("step", "fast"):
        compiled = pipeline.build(short_rows(dtype, width), pipeline.Options(mode=mode))
        results.append((torch.zeros_like(x), torch.zeros(4, ROWS, dtype=kind)))
        compiled.launch(x, *results[-1])
    assert "ShortFold" in compiled.artifact.sources.files["kernel.cpp"]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    (y, sums), value = results[1], x[0] * x[1, 0] + x[2, :, :1]
    assert torch.equal(y[0], value + (torch.arange(ROWS)[:, None] % BLOCK + 2 * torch.arange(width)).to(kind))
    assert torch.equal(y[1], y[0]) and torch.equal(sums[2], x[2, :, -1]) and torch.equal(sums[3], x[0].amax(1))


@pytest.mark.parametrize("cols, start", [(1024, 0), (1024, 3), (1000, 0), (4, 0)])
def test_a_large_output_is_written_whole_however_it_is_aligned(parse, cols, start):
    rows, step = 2**20 // cols + 3, 4096 // cols
    kernel = parse(f"""
        @logical(version=1)
        def double(x: pointer(f32), y: pointer(f32)):
            X = tensor(x, f32, [{rows}, {cols}], [{cols}, 1])
            Y = tensor(y, f32, [{rows}, {cols}], [{cols}, 1])
            for first in range(0, {rows}, {step}):
                for r, c in parallel((min({rows} - first, {step}), {step}), ({cols}, {cols})):
                    Y[first + r, c] = X[first + r, c] * 2.0
        """)
    x, y = torch.randn(rows * cols), torch.zeros(start + rows * cols + 1)
    pipeline.build(kernel, pipeline.Options(mode="fast")).launch(x, y[start:-1])
    assert torch.equal(y, torch.nn.functional.pad(x * 2, (start, 1)))
