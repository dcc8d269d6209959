"""Warps, threads that return early, and the barrier of a whole grid."""

import pytest
import torch

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T


def test_shuffles_votes_and_reductions_stay_within_a_warp():
    @tilelang.jit
    def exchange(X):
        X: T.Tensor((64,), T.int32)
        Y = T.empty((10, 64), T.int32)
        with T.Kernel(1, threads=(16, 4)):
            t = T.get_warp_idx() * 32 + T.get_lane_idx()
            x = X[t]
            Y[0, t] = T.shfl_sync(x, 35)
            Y[1, t] = T.shfl_xor(x, 8, width=8)
            Y[2, t] = T.shfl_down(x, 3, width=16)
            Y[3, t] = T.shfl_up(x, 3)
            Y[4, t] = T.warp_reduce_sum(x)
            Y[5, t] = T.warp_reduce_max(x)
            Y[6, t] = T.popcount(T.ballot_sync(x % 3 == 0))
            Y[7, t] = T.popcount(T.match_any_sync(x % 5))
            Y[8, t] = T.any_sync(x == 63)
            Y[9, t] = T.all_sync(x != 63)
        return Y

    x, lane = torch.randperm(64, dtype=torch.int32).view(2, 32), torch.arange(32)
    expected = [
        x[:, 3:4],
        x[:, torch.where(lane & 8 > 0, lane ^ 8, lane)],  # A group can reach earlier groups, but no later ones.
        x[:, torch.where(lane % 16 < 13, lane + 3, lane)],
        x[:, torch.where(lane >= 3, lane - 3, lane)],
        x.sum(1, True),
        x.amax(1, True),
        (x % 3 == 0).sum(1, True),
        (x[:, :, None] % 5 == x[:, None] % 5).sum(2),
        (x == 63).any(1, True),
        (x != 63).all(1, True),
    ]
    assert exchange(x.flatten().npu()).tolist() == [row.expand(2, 32).flatten().tolist() for row in expected]


def test_warps_take_their_own_ways_through_loops_and_returns():
    @tilelang.jit
    def sums(X, Counts):
        X: T.Tensor((4, 8, 32), T.int32)
        Counts: T.Tensor((4,), T.int32)
        Y = T.empty((4, 2), T.int32)
        with T.Kernel(1, threads=128):
            warp, lane, total = T.get_warp_idx(), T.get_lane_idx(), T.alloc_var(T.int32)
            Y[warp, 1] = 0
            for step in T.serial(Counts[warp]):
                if step == 1:
                    continue
                if step == 5:
                    break
                total += T.warp_reduce_sum(X[warp, step, lane])
                Y[warp, 0] = total
                if warp == 2 and step == 2:
                    T.thread_return()
            T.sync_threads()
            if lane > 0:
                T.thread_return()
            Y[warp, 1] += 1
        return Y

    x = torch.randint(100, (4, 8, 32), dtype=torch.int32)
    steps = [[0], [0, 2, 3, 4], [0, 2], [0, 2, 3]]
    expected = [[x[warp, taken].sum().item(), int(warp != 2)] for warp, taken in enumerate(steps)]
    assert sums(x.npu(), torch.tensor([1, 8, 7, 4], dtype=torch.int32).npu()).tolist() == expected


def test_blocks_keep_their_values_across_a_barrier_of_the_grid():
    @tilelang.jit
    def rotate(X):
        X: T.Tensor((3, 32), T.int32)
        Staged, Y = T.alloc_global((3, 32), T.int32), T.empty((3, 32), T.int32)
        with T.Kernel(3, threads=32) as block:
            t, row = T.get_thread_binding(), T.alloc_shared((32,), T.int32)
            own, first = X[block, t], T.alloc_var(T.int32, init=X[block, 0])
            T.copy(X[block, :], row)
            Staged[block, t] = own * 2
            T.sync_grid()
            Y[block, t] = Staged[(block + 1) % 3, t] + own + row[31 - t] + first
        return Y

    x = torch.randint(100, (3, 32), dtype=torch.int32)
    assert torch.equal(rotate(x.npu()).cpu(), x.roll(-1, 0) * 2 + x + x.flip(1) + x[:, :1])


def test_a_shuffle_in_a_parallel_loop_is_refused(line_of):
    @tilelang.jit
    def by_layout(X):
        X: T.Tensor((64,), T.float32)
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                X[i] = T.shfl_xor(X[i], 1)

    with pytest.raises(UnsupportedError, match="which thread takes which iteration") as error:
        by_layout(torch.zeros(64).npu())
    assert "shfl_xor" in line_of(error)


def test_tvms_allreduce_joins_the_threads_along_the_axes_that_it_names():
    @tilelang.jit
    def totals(X):
        X: T.Tensor((2, 3, 8), T.int32)
        Y = T.empty((2, 3, 8), T.int32)
        with T.Kernel(1, threads=(8, 3, 2)):
            x, y, z = T.get_thread_bindings()
            total = T.alloc_local((1,), T.int32)
            with T.attr(T.comm_reducer(lambda a, b: a + b, [T.int32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), X[z, y, x], True, total[0], x, z, dtype="handle"))
            Y[z, y, x] = total[0]
        return Y

    x = torch.randperm(48, dtype=torch.int32).view(2, 3, 8)
    assert totals(x.npu()).tolist() == x.sum((0, 2), True).expand(2, 3, 8).tolist()
