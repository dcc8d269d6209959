"""npuir's scalars have no shift, so a port multiplies and divides."""

import pytest
import torch

KERNEL = """
import tilelang
import tilelang.language as T

@tilelang.jit
def make():
    @T.prim_func
    def main(Y: T.Tensor(({1}, 4, 2, 8), "int32"), a: T.{0}):
        with T.Kernel({1}, threads=8) as count:
            for i in T.Parallel(8):
                Y[count, 0, (a >> count) & 1, i] = 1
            for i in T.Parallel(8):
                Y[count, 1, T.if_then_else(a >> count < 0, 1, 0), i] = 1
            for i in T.Parallel(8):
                Y[count, 2, T.if_then_else(T.cast(a, "int64") << count < 0, 1, 0), i] = 1
            for i in T.Parallel(8):
                Y[count, 3, -(a >> ({1} - 1)), i] = 1
    return main
"""


@pytest.mark.parametrize("is_ported", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_scalar_is_shifted_by_every_count_that_its_dtype_has(port, load, dtype, is_ported):
    bits, lowest, highest = (getattr(torch.iinfo(dtype), name) for name in ("bits", "min", "max"))
    text = KERNEL.format(str(dtype).removeprefix("torch."), bits)
    kernel, counts = load(port(text).text if is_ported else text).make(), torch.arange(bits, dtype=dtype)
    for a in torch.tensor([0, 1, -7, highest // 7, lowest // 5, lowest, highest], dtype=dtype):
        kernel(y := torch.zeros(bits, 4, 2, 8, dtype=torch.int32).npu(), a.item())
        expected = (a >> counts) & 1, a >> counts < 0, a << counts.long() < 0, (a < 0).expand(bits)
        assert y[:, :, 1, 0].T.tolist() == [part.int().tolist() for part in expected], a
