"""Narrow floats, bit casts, views, strides and pointers."""

import importlib

import pytest
import torch

from npu_core.errors import LaunchError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.standin import language as T


def test_narrow_floats_round_saturate_and_move_as_on_the_gpu(minifloat):
    name = minifloat.name

    @tilelang.jit
    def convert(X, Codes):
        X: T.Tensor((2048,), T.float32)
        Codes: T.Tensor((256,), name)
        Y, Values, Moved = T.empty((2048,), name), T.empty((256,), T.float32), T.empty((256,), name)
        with T.Kernel(1):
            held = T.alloc_shared((256,), name)
            T.copy(X, Y)
            T.copy(Codes, held)
            for i in T.Parallel(256):
                code = held[i]
                Values[i], Moved[i] = code * 1.0, T.if_then_else(i >= 0, code, 0)
        return Y, Values, Moved

    minifloat.check(convert)


def test_views_pairs_and_shifts_see_the_same_bits():
    @tilelang.jit
    def bits(X):
        X: T.Tensor((4,), T.bfloat16)
        Y = T.empty((5,), T.int32)
        with T.Kernel(1, threads=1):
            pairs = T.alloc_local((2,), T.bfloat16x2)
            words, octets = T.view(pairs, (2,), T.int32), T.view(pairs, (8,), T.uint8)
            pairs[0] = T.bfloat16x2(X[0], X[1])
            pairs[1] = T.max2(T.abs2(pairs[0]), T.bfloat16x2(X[2], X[3]))
            Y[0], Y[1] = words[0], words[1]
            words[0] = 0x01020304
            Y[2] = octets[1]
            Y[3] = T.cast(T.reinterpret(X[0], T.uint16) << 12, T.int32)
            Y[4] = T.reinterpret(T.call_extern(T.float16, "__float2half_rz", X[2] * 1.0009), T.int16)
        return Y

    x = torch.tensor([-3, 0.5, 2, 7], dtype=torch.bfloat16)
    words = torch.cat([x[:2], x[:2].abs().maximum(x[2:])]).view(torch.int32).tolist()
    assert bits(x.npu()).tolist() == [*words, 3, 0xC040 << 12, 0x4000]


def test_a_python_integer_widens_bytes():
    @tilelang.jit
    def centred(X):
        X: T.Tensor((2,), T.uint8)
        Y = T.empty((2, 3), T.int32)
        with T.Kernel(1):
            for i in T.Parallel(2):
                Y[i, 0], Y[i, 1], Y[i, 2] = (X[i] & 15) - 8, X[i] + 200, X[i] < 300
        return Y

    assert centred(torch.tensor([3, 255], dtype=torch.uint8).npu()).tolist() == [[-5, 203, 1], [7, 455, 1]]


def test_a_scalar_is_added_to_a_whole_buffer_once():
    @tilelang.jit
    def add(X, Y, Z):
        X: T.Tensor((64,), T.float32)
        Y: T.Tensor((200,), T.float32)
        Z: T.Tensor((1,), T.float32)
        with T.Kernel(3, threads=64) as block:
            T.atomic_add(Y, X[block])
            T.atomic_add(Z, X[T.get_thread_binding()])

    y, z = torch.zeros(200).npu(), torch.zeros(1).npu()
    add(torch.arange(1.0, 65).npu(), y, z)
    assert (y.tolist(), z.item()) == ([6] * 200, 3)


def test_strides_pointers_and_missing_tensors():
    rows, pitch, spare = T.dynamic("rows, pitch, spare")

    @T.prim_func
    def scatter(
        X: T.StridedTensor[(rows, 8), (pitch, 1), T.float32],
        Unused: T.Tensor[(spare,), T.bool],
        scale: T.ptr,
        Targets: T.Tensor[(rows,), T.ptr],
    ):
        Scale = T.make_tensor(scale, (1,), T.float32)
        with T.Kernel(rows) as row:
            Y = T.make_tensor(Targets[row], (8,), T.float32)
            for i in T.Parallel(16):
                Y[i] = X[row, i] * Scale[0]

    kernel, x, scale = tilelang.compile(scatter), torch.randn(2, 20).npu()[:, 3:11], torch.full((1,), 2.0).npu()
    first, second = torch.zeros(8).npu(), torch.zeros(12).npu()
    kernel(x, None, scale, torch.tensor([first.data_ptr(), second[2:].data_ptr()]).npu())
    assert torch.equal(first, x[0] * 2)
    assert second.tolist() == [0, 0, *(x[1] * 2).tolist(), 0, 0]
    with pytest.raises(LaunchError, match="no tensor has the 32 bytes"):
        kernel(x, None, scale, torch.tensor([first.data_ptr(), second[8:].data_ptr()]).npu())


def test_a_constant_follows_from_a_size_that_is_written_with_it():
    @tilelang.jit
    def widen(X):
        N = T.const("N")
        X: T.Tensor((N // 2,), T.float32)
        Y = T.empty((N,), T.float32)
        with T.Kernel(1):
            for i in T.Parallel(N):
                Y[i] = X[i // 2]
        return Y

    assert widen(torch.tensor([1.0, 2.0]).npu()).tolist() == [1, 1, 2, 2]
    assert widen.compile(N=5).model.returns.shape == (5,)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X, i: T.alloc_shared((4,)), "missing a required argument: 'dtype'"),
        (lambda X, i: T.annotate_layout(X), "cannot take these arguments: the buffer `X`"),
        (lambda X, i: T.StridedTensor[(4,)], "takes a shape, strides and a dtype"),
        (lambda X, i: [1, 2][2], "cannot be worked out while the kernel is read"),
    ],
)
def test_a_mistake_is_not_shown_as_an_exception_of_python(mistake, message):
    @T.prim_func
    def main(X: T.Tensor((4,), T.float32)):
        with T.Kernel(1) as i:
            mistake(X, i)

    with pytest.raises(TileLangError, match=message) as error:
        tilelang.compile(main)
    assert "Error" not in error.value.diagnostic.message


def test_jit_is_a_decorator_and_a_package():
    package = importlib.import_module(f"{tilelang.__name__}.jit")
    assert package.JITKernel is tilelang.JITKernel
    assert isinstance(tilelang.jit(lambda: None), package.JITImpl)
