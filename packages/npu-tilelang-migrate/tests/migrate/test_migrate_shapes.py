"""A port refuses the tensors that the original refuses, although npuir's runtime takes any."""

import copy

import pytest
import torch

KERNEL = """
import functools

import tilelang
import tilelang.language as T

{decorators}
def copier(N, threads=32):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, N), "float32"), Y: T.Tensor((rows, N), "float32")):
        with T.Kernel(rows, threads=threads) as row:
            for j in T.Parallel(N):
                Y[row, j] = X[row, j]

    return main


def build():
    return {build}
"""
WAYS = {
    "jit": ("@tilelang.jit", "copier(8)"),
    "autotune": ("@functools.cache\n@tilelang.autotune(configs=[{'threads': 32}])\n@tilelang.jit", "copier(8)"),
    "compile": ("", "tilelang.compile(copier(8))"),
}


@pytest.mark.parametrize(("decorators", "build"), WAYS.values(), ids=WAYS)
def test_a_wrong_shape_is_an_error(port, load, decorators, build):
    kernel = copy.copy(load(port(KERNEL.format(decorators=decorators, build=build)).text).build())
    x = torch.randn(3, 8).npu()
    for wrong in [(3, 9), (4, 8), (24,), (3, 8, 1)]:
        with pytest.raises(ValueError, match=r"argument 1 must have the shape \[3, 8\], not"):
            kernel(x, torch.zeros(wrong).npu())
    with pytest.raises(ValueError, match=r"argument 0 must be of torch\.float32"):
        kernel(x.half(), x)
    kernel(x, y := torch.zeros(3, 8).npu())
    assert torch.equal(x, y)
    assert "main" in kernel.get_kernel_source()
