"""`fillpad`."""

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.errors import AICError, InvalidKernelError

VALUES = {
    "f32": "-inf",
    "f16": "65504.0",
    "bf16": "-2.5",
    "i8": "-128",
    "i16": "-3",
    "u8": "255",
    "i64": "-1099511627776",
}


@pytest.mark.parametrize("mode", ["fast", "step"])
def test_the_valid_window_is_kept_and_the_rest_filled_in_place_or_in_a_larger_tile(mode):
    params = ", ".join(f"p_{dtype}: pointer({dtype})" for dtype in VALUES)
    text = f"@placed(version=1)\ndef pad({params}, m: i64, n: i64):"
    for dtype, value in VALUES.items():
        text += f"""
    X_{dtype} = tensor(p_{dtype}, {dtype}, [3, 32, 160], [5120, 160, 1])
    small_{dtype} = tile(ub, {dtype}, [16, 64], ND)
    large_{dtype} = tile(ub, {dtype}, [32, 160], ND)
    fractal_{dtype} = tile(ub, {dtype}, [32, 160], ZN)
    load(small_{dtype}.at(0, m, n), X_{dtype}[0, 0, 0].window(m, n))
    fillpad(fractal_{dtype}.at(65536), small_{dtype}.at(0, m, n), {dtype}({value}))
    store(X_{dtype}[1, 0, 0].window(32, 160), fractal_{dtype}.at(65536))
    fillpad(large_{dtype}.at(0), small_{dtype}.at(0, m, n), {dtype}({value}))
    store(X_{dtype}[2, 0, 0].window(32, 160), large_{dtype}.at(0))
    load(large_{dtype}.at(0, m, n), X_{dtype}[0, 0, 0].window(m, n))
    fillpad(large_{dtype}.at(0), large_{dtype}.at(0, m, n), {dtype}(1))
    store(X_{dtype}[0, 0, 0].window(32, 160), large_{dtype}.at(0))"""
    kernel = pipeline.build(ir.parse(text), pipeline.Options(mode=mode))
    for m, n in [(16, 64), (5, 37), (1, 1), (0, 9), (9, 0)]:
        tensors = [torch.randint(2, 100, (3, 32, 160)).to(ir.DType[dtype.upper()].to_torch()) for dtype in VALUES]
        kept = [tensor[0, :m, :n].clone() for tensor in tensors]
        kernel.launch(*tensors, m, n)
        for found, window, value in zip(tensors, kept, map(float, VALUES.values()), strict=True):
            expected = torch.tensor([1, value, value]).to(found.dtype)[:, None, None].repeat(1, 32, 160)
            expected[:, :m, :n] = window
            assert torch.equal(found, expected), (found.dtype, m, n)


def test_a_source_that_does_not_fit_is_refused_or_faults():
    text = """
@placed(version=1)
def pad(rows: i64):
    t = tile(ub, f32, [16, 16], ND)
    fillpad(t.at(0, {}, 16), t.at(1024), f32(0))
"""
    with pytest.raises(InvalidKernelError, match="has 16 rows, but `t` has only 8"):
        pipeline.build(ir.parse(text.format(8)), pipeline.Options())
    with pytest.raises(AICError, match=r"does not fit the \[8, 16\]"):
        pipeline.build(ir.parse(text.format("rows")), pipeline.Options()).launch(8)
