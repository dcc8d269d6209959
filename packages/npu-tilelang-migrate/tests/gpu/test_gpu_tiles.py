"""Whole-tile operations and scalar arithmetic have the GPU's meaning."""

import pytest
import torch

from npu_core.errors import AICError, NpuError
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T


def same(results, *expected):
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        torch.testing.assert_close(result.cpu(), wanted, equal_nan=True, msg=lambda text, at=position: f"{at}: {text}")


def test_reads_past_any_edge_are_zero_and_writes_are_dropped():
    @tilelang.jit
    def shift(X, P, Y, row: T.int32, col: T.int32):
        X: T.Tensor((3, 6, 5), T.float32)
        P: T.Tensor((5,), T.float32)
        Y: T.Tensor((6, 5), T.float32)
        tile, padded = T.empty((2, 4, 4), T.float32), T.empty((4,), T.float32)
        with T.Kernel(1):
            t = T.alloc_shared((2, 4, 4), T.float32)
            T.annotate_safe_value({P: -9})
            T.copy(X[1, row, col], t)
            T.copy(t, tile)
            T.copy(t[0, :, :], Y[row, col])
            for i in T.Parallel(4):
                padded[i] = P[col + i] + X[0, 0, col + i]
        return tile, padded

    x = torch.randn(3, 6, 5)
    for row, col in [(1, 1), (4, 3), (-2, -1), (7, 0)]:
        y, rows, cols = torch.zeros(6, 5).npu(), slice(row + 8, row + 12), slice(col + 8, col + 12)
        wide, written = torch.nn.functional.pad(x, (8,) * 4), torch.zeros(22, 21)
        written[rows, cols] = wide[1, rows, cols]
        results = shift(x.npu(), torch.ones(5).npu(), y, row, col)
        safe = torch.nn.functional.pad(torch.ones(5), (8, 8), value=-9)[cols]
        same((*results, y), wide[1:, rows, cols], safe + wide[0, 8, cols], written[8:14, 8:13])
    assert shift.compile(x, torch.ones(5), y, 0, 0) is shift.compile(x, torch.ones(5), y, 5, 5)


def test_ties_round_to_even_unless_asked_otherwise():
    @tilelang.jit
    def whole(X):
        X: T.Tensor((5,), T.float32)
        even, away = T.empty((5,), T.float32), T.empty((5,), T.float32)
        with T.Kernel(1):
            for i in T.Parallel(5):
                even[i] = T.round(X[i])
                away[i] = T.round(X[i], "ties-away-from-zero")
        return even, away

    results = whole(torch.tensor([0.5, 1.5, 2.5, -2.5, 2.6]).npu())
    same(results, torch.tensor([0.0, 2, 2, -2, 3]), torch.tensor([1.0, 2, 3, -3, 3]))


def test_scalars_follow_the_gpu():
    @tilelang.jit
    def scalars(X, N):
        X: T.Tensor((4,), T.float16)
        N: T.Tensor((4,), T.int32)
        F, W = T.empty((5, 4), T.float32), T.empty((4, 4), T.int32)
        with T.Kernel(1):
            for i in T.Parallel(4):
                F[0, i] = X[i] * 100000.0
                F[1, i] = T.max(X[i], 0)
                F[2, i] = X[i] / 3
                F[3, i] = T.tan(T.cast(X[i], T.float32)) + T.__exp(T.cast(X[i], T.float32))
                F[4, i] = T.if_then_else(i < 2, X[i], 1e6)
                W[0, i] = X[i]
                W[1, i] = N[i] // 2 * 10 + N[i] % 2
                W[2, i] = T.truncdiv(N[i], 2)
                W[3, i] = 12 // N[i]
        return F, W

    x, n = torch.tensor([-1.75, 2.5, 0.3, torch.nan]).half(), torch.tensor([-7, 7, 0, 3], dtype=torch.int32)
    wide = x.float()
    floats = [wide * 1e5, wide.fmax(torch.zeros(4)), (x / 3).float(), wide.tan() + wide.exp()]
    whole = [[-1, 2, 0, 0], [-39, 31, 0, 11], [-3, 3, 0, 1], [-2, 1, -1, 4]]
    floats.append(torch.tensor([-1.75, 2.5, 1e6, 1e6]))
    same(scalars(x.npu(), n.npu()), torch.stack(floats), torch.tensor(whole, dtype=torch.int32))


def test_reductions_scans_and_views():
    @tilelang.jit
    def folds(X):
        X: T.Tensor((3, 200), T.float32)
        R, S, V = T.empty((5, 3), T.float32), T.empty((3, 200), T.float32), T.empty((100, 6), T.float32)
        with T.Kernel(1):
            x, row = T.alloc_fragment((3, 200), T.float32), T.alloc_fragment((3,), T.float32)
            turned, least = T.alloc_shared((100, 6), T.float32), T.alloc_reducer((3,), T.float32, op="min")
            T.copy(X, x)
            T.fill(row, 50)
            T.reduce_abssum(x, row, clear=False)
            T.copy(row, R[0, :])
            T.reduce_absmax(x, row, dim=1)
            T.copy(row, R[1, :])
            T.reducer_init(least)
            for i, j in T.Parallel(3, 200):
                T.reducer_update(least[i], x[i, j])
            T.finalize_reducer(least, row)
            T.copy(row, R[2, :])
            T.transpose(T.reshape(x, (6, 100)), turned)
            T.copy(turned, V)
            T.cumsum(x, dim=0, reverse=True)
            T.copy(x, S)
            T.copy(X, x)
            for i in T.Parallel(3):
                x[i, 0] = T.infinity(T.float32) - T.infinity(T.float32)
            T.reduce_max(x, row)
            T.copy(row, R[3, :])
            T.fill(row, -2.5)
            T.reduce_min(x, row, clear=False)
            T.copy(row, R[4, :])
        return R, S, V

    x = torch.randn(3, 200)
    rows = [x.abs().sum(1) + 50, x.abs().amax(1), x.amin(1), x[:, 1:].amax(1), x[:, 1:].amin(1).clamp(max=-2.5)]
    same(folds(x.npu()), torch.stack(rows), x.flip(0).cumsum(0).flip(0), x.view(6, 100).T)


@pytest.mark.parametrize(("dtype", "summed"), [(torch.int8, "int32"), (torch.float16, "float16")])
def test_split_gemm_on_stages_with_tile_atomics(dtype, summed):
    @tilelang.jit
    def split(A, B, C):
        A: T.Tensor((70, 20), dtype)
        B: T.Tensor((70, 24), dtype)
        C: T.Tensor((20, 24), summed)
        with T.Kernel(3) as part:
            a, b = T.alloc_shared((2, 16, 32), dtype), T.alloc_shared((16, 32), dtype)
            c = T.alloc_fragment((32, 32), summed)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[part * 32 + k * 16, 0], a[k, :, :])
                T.copy(B[part * 32 + k * 16, 0], b)
                T.gemm(a[k, :, :], b, c, transpose_A=True, clear_accum=k == 0, policy=T.GemmWarpPolicy.FullRow)
            T.atomic_add(C[0, 0], c)

    a, b = torch.randint(-3, 4, (70, 20)), torch.randint(-3, 4, (70, 24))
    c = torch.ones(20, 24, dtype=getattr(torch, summed)).npu()
    split(a.to(dtype).npu(), b.to(dtype).npu(), c)
    same([c.long()], a.T @ b + 1)


def test_a_grid_may_be_larger_than_a_launch_of_the_chip():
    @tilelang.jit
    def number():
        Y, Z = T.empty((3, 150, 160), T.int32), T.empty((5, 7), T.int32)
        with T.Kernel(160, 150, 3) as (x, y, z):
            Y[z, y, x] = (z * 150 + y) * 160 + x
        with T.Kernel(4) as block:
            for i, j in T.Persistent([5, 7], 4, block):
                Z[i, j] = Y[0, i, j]
        return Y, Z

    numbers = torch.arange(72000, dtype=torch.int32).view(3, 150, 160)
    same(number(), numbers, numbers[0, :5, :7])


def test_faults_name_their_line(capfd, line_of):
    @tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True})
    def faulty(X, i: T.int32, j: T.int32):
        X: T.Tensor((4,), T.float32)
        with T.Kernel(1):
            t = T.alloc_shared((4,), T.float32)
            T.device_assert(i >= 0, "i is negative")
            t[i] = 1
            X[j] = t[i]
            T.print(X[j:4], msg="100%")

    x = torch.zeros(4).npu()
    cases = [(4, 0, "t[i] = 1"), (0, 4, "X[j] = t[i]"), (-1, 0, 'T.device_assert(i >= 0, "i is negative")')]
    for i, j, line in cases:
        with pytest.raises(AICError) as error:
            faulty(x, i, j)
        assert line_of(error) == line
    faulty(x, 0, 3)
    assert capfd.readouterr().out.endswith("100% X[3] = 1.000000\n")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda a, b: T.activemask(), r"`T.activemask` is not supported: it is a warp intrinsic"),
        (lambda a, b: T.tma_copy(a, b), r"`T.tma_copy` is not supported: it belongs to TMA"),
        (lambda a, b: T.ptx_mma(), r"`T.ptx_mma` is not supported: it is inline PTX"),
        (lambda a, b: T.copy(a, b), r"`a` \[16, 32\] does not fit `b` \[16, 16\]"),
        (lambda a, b: T.gemm(a, a, b), r"\[16, 32\] times \[16, 32\] does not give"),
        (lambda a, b: T.reduce_sum(a, b), r"reduced along axis 1, does not give"),
        (lambda a, b: T.reshape(a, (7,)), r"has 16384 bits, and this view of it 224"),
    ],
)
def test_what_cannot_run_is_refused_by_name_and_line(step, words, line_of):
    @T.prim_func
    def main():
        with T.Kernel(1):
            a, b = T.alloc_shared((16, 32), T.float32), T.alloc_fragment((16, 16), T.float32)
            step(a, b)

    with pytest.raises(NpuError, match=words) as error:
        tilelang.compile(main)
    assert line_of(error) == "step(a, b)"


def test_autotuning_takes_the_first_configuration_and_the_profiler_checks_results():
    @tilelang.autotune(configs=[{"block": 16}, {"block": 32}], warmup=1)
    @tilelang.jit(out_idx=[1])
    def double(n, block=8):
        @T.prim_func
        def main(X: T.Tensor((n,), T.float32), Y: T.Tensor((n,), T.float32)):
            with T.Kernel(T.ceildiv(n, block)) as b:
                for i in T.Parallel(block):
                    Y[b * block + i] = X[b * block + i] * block

        return main

    tuned = double(100)
    assert tuned.config == {"block": 16} and tuned.latency > 0
    tuned.get_profiler().assert_allclose(lambda x: x * 16)
    with pytest.raises(AssertionError, match="of 100 elements differ, where 1 may"):
        double(100, block=32).get_profiler(tilelang.TensorSupplyType.One).assert_allclose(lambda x: x * 16)
