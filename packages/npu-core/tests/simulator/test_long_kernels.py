"""A long kernel is cut into short C++ functions and loops, and computes what it would in one piece."""

import re

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import Space
from npu_core.ir import DType
from npu_core.targets.sim import parts

JUMPS = """
@{level}(version=1)
def jumps(y: pointer(i64), n: i64):
    Y = tensor(y, i64, [3], [1])
    for i in range(0, n, 1):
        total = total + previous
        square = i * i
        previous = square
        if i == 2:
            continue
        for k in range(0, n, 1):
            if k > i:
                break
        last = k + previous
        if i == 5:
            break
    {stores}
    if n > 3:
        return
    {late}
"""


def long_chain(length):
    """It reads its input at both ends, so in fast mode one skipped copy serves the first part and the last."""
    b = ir.Builder()
    x, y = (ir.View.of(ir.Tensor.dense(b.pointer(name, DType.F32), (2, 24))) for name in "xy")
    given, total = (ir.Tile.whole("t", ir.TileType(Space.UB, DType.F32, 2, 24), address) for address in (0, 1024))
    b.call("load", given, x)
    b.call("add", total, given, given)
    for number in range(length):
        b.call("add", total, total, ir.const(float(number), DType.F32))
    b.call("add", total, total, given)
    b.call("store", y, total)
    return b.finish("chain", ir.Level.PLACED)


@pytest.mark.parametrize("mode", ["fast", "step"])
def test_no_function_grows_with_the_kernel(mode):
    def longest(length):
        source = pipeline.generate(long_chain(length), pipeline.Options(mode=mode)).files["kernel.cpp"]
        functions = re.split(r"NPU_APART|constexpr npu::PointerSpec", source)[:-1]
        return max(text.count("\n") for text in functions)

    assert longest(1100) <= longest(550)


def test_tiles_pass_from_one_part_to_the_next():
    x, y = torch.arange(48.0).view(2, 24), torch.zeros(2, 24)
    pipeline.build(long_chain(600), pipeline.Options(mode="fast")).launch(x, y)
    assert torch.equal(y, 3 * x + sum(range(600)))


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("level", ["placed", "reference"])
def test_variables_and_jumps_cross_parts(parse, monkeypatch, level, length):
    monkeypatch.setattr(parts, "LONGEST_UNCUT", 0)
    monkeypatch.setattr(parts, "PART_LENGTH", length)
    store = "Y[{}] = {}" if level == "reference" else "setval(Y[{}].window(1), {})"
    stores = "\n    ".join((store.format(0, "total"), store.format(1, "last")))
    kernel = pipeline.build(parse(JUMPS.format(level=level, stores=stores, late=store.format(2, "i"))))
    for n, expected in ((9, [30, 31, -1]), (3, [1, 3, 2])):
        y = torch.full((3,), -1)
        kernel.launch(y, n)
        assert y.tolist() == expected
