"""The Python of a GPU kernel means what it does in TileLang: its macros, names, constants and results."""

import pytest
import torch

from npu_core.errors import NpuError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T


def test_a_macro_takes_scalars_as_they_are_at_the_call():
    @T.macro
    def put(X, first, second):
        X[0] = first
        X[1] = second

    @T.macro
    def doubled(x):
        x *= 2
        return x

    @T.macro
    def append(place: T.Ref, count: T.Ref, value):
        count += 1
        place = value  # noqa: F841

    @T.macro
    def spread(corner, tile, X):
        T.copy(corner, tile)
        T.copy(tile, X[6])

    @tilelang.jit
    def shuffle(X):
        X: T.Tensor((8,), T.int32)
        with T.Kernel(1):
            put(X, X[1], X[0] + 100)
            count = T.alloc_var(T.int32, init=4)
            X[2] = doubled(count)
            X[3] = count
            append(X[count], count, count * 10)
            spread(X[0], T.alloc_shared((2,), T.int32), X)

    shuffle(x := torch.arange(10, 18, dtype=torch.int32).npu())
    assert x.tolist() == [11, 110, 8, 4, 40, 15, 11, 110]


def test_a_value_that_a_loop_or_a_branch_assigns_cannot_be_used_after_it(line_of):
    @tilelang.jit
    def total(X, how):
        X: T.Tensor((4,), T.int32)
        with T.Kernel(1) as i:
            result, row = 0, i * 2
            if how == "variable":
                result = T.alloc_var(T.int32)
            if how == "branch":
                if X[0] > 0:
                    result = 1
            else:
                for i in T.serial(4):
                    row = T.get_block_binding() * 2
                    if X[i] > 0:
                        result += X[i]
            X[row + i] = result

    total(x := torch.tensor([1, 2, -3, 4], dtype=torch.int32).npu(), "variable")
    assert x.tolist() == [7, 2, -3, 4]
    for how in ("branch", "loop"):
        with pytest.raises(NpuError, match="`result` is assigned in the loop or branch of line") as error:
            total(x, how)
        assert line_of(error) == "X[row + i] = result"


def test_constants_wrap_in_their_dtype_and_a_result_has_its_strides():
    @T.prim_func
    def main(Y: T.StridedTensor((2, 2), (1, 2), T.int64)):
        with T.Kernel(1):
            Y[0, 0] = ~T.uint32(0) >> 28
            Y[0, 1] = T.cast(-1, T.uint8) // 2
            Y[1, 0] = T.if_then_else(T.int8(127) + T.int8(1) < 0, 3, 4)
            Y[1, 1] = ~T.bool(True)

    assert tilelang.compile(main, out_idx=0)().tolist() == [[15, 127], [3, 0]]


def test_an_atomic_that_a_condition_may_skip_is_refused(line_of):
    @tilelang.jit
    def reserve(X):
        X: T.Tensor((2,), T.int32)
        with T.Kernel(1, threads=1):
            X[1] = T.if_then_else(X[1] > 0, T.atomic_add(X[0], 1, return_prev=True), -1)

    with pytest.raises(NpuError, match="a condition may skip") as error:
        reserve(torch.zeros(2, dtype=torch.int32).npu())
    assert line_of(error).startswith("X[1] = ")


def test_only_a_tensor_can_be_returned():
    @tilelang.jit
    def first(X):
        X: T.Tensor((2,), T.int32)
        with T.Kernel(1):
            pass
        return X[0]

    with pytest.raises(NpuError, match="neither a parameter nor a tensor that it makes"):
        first(torch.zeros(2, dtype=torch.int32).npu())
