"""GPU kernels of several kinds. Nothing here calls them, so the migrator sees no sizes."""

import math

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def gelu_by_thread(M, N, threads=128):
    @T.prim_func
    def main(X: T.Tensor((M, N), T.bfloat16), B: T.Tensor((N,), T.float32), Y: T.Tensor((M, N), T.bfloat16)):
        with T.Kernel(T.ceildiv(M * N, threads), threads=threads) as bx:
            tx = T.thread_binding(0, threads, thread="threadIdx.x")
            idx = bx * threads + tx
            if idx < M * N:
                x = X[idx // N, idx % N] + B[idx % N]
                Y[idx // N, idx % N] = 0.5 * x * (1 + T.erf(x / math.sqrt(2)))

    return main


@tilelang.jit(out_idx=[-1])
def waves_by_block(M, N):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(M, N, threads=1) as (i, j):
            x = X[i, j]
            if x > 0:
                Y[i, j] = T.sin(x) + T.tanh(x)
            elif x > -20:
                Y[i, j] = T.cos(x) * T.floor(x)
            else:
                Y[i, j] = T.cast(T.cast(x, "int32") // 7, "float32")

    return main


@tilelang.jit
def scale_in_place(low, high, has_low, dtype, per_thread=4, threads=64):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), dtype), factor: T.float32):
        with T.Kernel(T.ceildiv(n, threads * per_thread), threads=threads) as bx:
            own = T.alloc_local((per_thread,), dtype)
            first = (bx * threads + T.get_thread_binding()) * per_thread
            for v in T.vectorized(per_thread):
                own[v] = X[first + v]
            for v in T.serial(per_thread):
                x = own[v] * factor
                if has_low:
                    x = T.max(x, low)
                X[first + v] = T.if_then_else(x > 1, high, x)

    return main


@tilelang.jit(out_idx=[-1])
def grid_stride_add(n, blocks=3, threads=32):
    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int8"), C: T.Tensor((n,), "int32")):
        with T.Kernel(blocks, threads=threads) as bx:
            for i in T.serial(bx * threads + T.get_thread_binding(), n, blocks * threads):
                C[i] = A[i] % 5 + B[i] * 3 + i

    return main


@tilelang.jit(out_idx=[-1])
def shifted_difference(M, N, block=32):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((N, M), "float32")):
        with T.Kernel(T.ceildiv(M, block), T.ceildiv(N, block)) as (bx, by):
            for i, j in T.Parallel(block, block):
                row, col = bx * block + i, by * block + j
                Y[col, row] = X[row + 1, col] - X[row, col - 1]

    return main


@tilelang.jit
def lower_triangle(M, N, block=16):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(M, block), T.ceildiv(N, block)) as (bx, by):
            for i, j in T.Parallel(block, block):
                if bx * block + i >= by * block + j:
                    Y[bx * block + i, by * block + j] = X[bx * block + i, by * block + j]

    return main


@tilelang.jit(out_idx=[-1])
def embedding(V, D, n, block=8):
    @T.prim_func
    def main(Table: T.Tensor((V, D), "float16"), Ids: T.Tensor((n,), "int32"), Y: T.Tensor((n, D), "float16")):
        with T.Kernel(T.ceildiv(n, block)) as bx:
            for i, j in T.Parallel(block, D):
                Y[bx * block + i, j] = Table[Ids[bx * block + i], j]

    return main


@T.macro
def normalise(x, mean, spread, rows, N, eps):
    T.reduce_sum(x, mean, dim=1)
    for i, j in T.Parallel(rows, N):
        x[i, j] -= mean[i] / N
    squares = T.alloc_fragment((rows, N), "float32")
    for i, j in T.Parallel(rows, N):
        squares[i, j] = x[i, j] * x[i, j]
    T.reduce_sum(squares, spread, dim=1)
    for i, j in T.Parallel(rows, N):
        x[i, j] *= T.rsqrt(spread[i] / N + eps)


@tilelang.jit
def layer_norm(X, W, eps=1e-5, rows=32, dtype=T.float32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    W: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)
    Sums = T.empty((M,), T.float32)
    with T.Kernel(T.ceildiv(M, rows)) as bx:
        x = T.alloc_fragment((rows, N), "float32")
        mean = T.alloc_fragment((rows,), "float32")
        spread = T.alloc_fragment((rows,), "float32")
        T.copy(X[bx * rows, 0], x)
        normalise(x, mean, spread, rows, N, eps)
        for i, j in T.Parallel(rows, N):
            Y[bx * rows + i, j] = x[i, j] * W[j]
        T.copy(mean, Sums[bx * rows])
    return Y, Sums


@tilelang.jit(out_idx=[-1])
def log_softmax_by_thread(M, threads=64):
    N = T.dynamic("N")

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, threads), threads=threads) as bx:
            row = bx * threads + T.get_thread_binding()
            peak, total = T.alloc_var("float32"), T.alloc_var("float32")
            if row < M:
                peak = -T.infinity("float32")
                for j in T.serial(N):
                    peak = T.max(peak, X[row, j])
                for j in T.serial(N):
                    total += T.exp(X[row, j] - peak)
                for j in T.serial(N):
                    Y[row, j] = X[row, j] - peak - T.log(total)

    return main


@tilelang.jit(out_idx=[-1])
def row_peak_with_zeros(M, N, block_M=8, block_N=64):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), Y: T.Tensor((M,), "float16")):
        with T.Kernel(T.ceildiv(M, block_M)) as bx:
            x = T.alloc_fragment((block_M, block_N), "float16")
            peak = T.alloc_fragment((block_M,), "float16")
            T.fill(peak, -1000)
            for k in T.Pipelined(T.ceildiv(N, block_N), num_stages=2):
                T.copy(X[bx * block_M, k * block_N], x)
                T.reduce_max(x, peak, dim=1, clear=False)
            T.copy(peak, Y[bx * block_M])

    return main


@tilelang.jit(out_idx=[-1])
def row_sum_by_tree(M, N):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(M, threads=64) as row:
            tx = T.get_thread_binding()
            shared = T.alloc_shared((64,), "float32")
            own = T.alloc_local((1,), "float32")
            own[0] = 0
            for j in T.serial(tx, N, 64):
                own[0] += X[row, j]
            shared[tx] = own[0]
            T.sync_threads()
            for step in T.serial(6):
                if tx < 32 >> step:
                    shared[tx] += shared[tx + (32 >> step)]
                T.sync_threads()
            if tx == 0:
                Y[row] = shared[0]

    return main


@tilelang.jit
def dot_by_atomics(n, threads=256):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), S: T.Tensor((1,), "float32")):
        with T.Kernel(T.ceildiv(n, threads), threads=threads) as bx:
            i = bx * threads + T.get_thread_binding()
            if i < n:
                T.atomic_add(S[0], A[i] * B[i] + 1)

    return main


@tilelang.jit
def histogram(n, bins, block=64):
    @T.prim_func
    def main(Ids: T.Tensor((n,), "int32"), Counts: T.Tensor((bins,), "float32")):
        with T.Kernel(T.ceildiv(n, block)) as bx:
            for i in T.Parallel(block):
                if bx * block + i < n:
                    T.atomic_add(Counts[Ids[bx * block + i]], 1.0)

    return main


@tilelang.jit(out_idx=[-1])
def suffix_sums(M, N, rows=4):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_shared((rows, N), "float32")
            T.copy(X[bx * rows, 0], x)
            T.cumsum(x, dim=1, reverse=True)
            T.copy(x, Y[bx * rows, 0])

    return main


@tilelang.jit(out_idx=[-1])
def batched_leaky_gemm(batch, M, N, K, turned, block=256, block_K=64):
    @T.prim_func
    def main(
        A: T.Tensor((batch, K, M) if turned else (batch, M, K), "bfloat16"),
        B: T.Tensor((K, N), "bfloat16"),
        C: T.Tensor((batch, M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, block), T.ceildiv(N, block), batch) as (bx, by, bz):
            a = T.alloc_shared((block_K, block) if turned else (block, block_K), "bfloat16")
            b = T.alloc_shared((block_K, block), "bfloat16")
            acc = T.alloc_fragment((block, block), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                if turned:
                    T.copy(A[bz, k * block_K, bx * block], a)
                else:
                    T.copy(A[bz, bx * block, k * block_K], a)
                T.copy(B[k * block_K, by * block], b)
                T.gemm(a, b, acc, transpose_A=turned)
            for i, j in T.Parallel(block, block):
                C[bz, bx * block + i, by * block + j] = T.if_then_else(acc[i, j] > 0, acc[i, j], acc[i, j] * 0.1)

    return main


@tilelang.jit(out_idx=[-1])
def causal_attention(S, D, block=64):
    scale = 1.44269504 / D**0.5

    @T.prim_func
    def main(
        Q: T.Tensor((S, D), "float16"),
        K: T.Tensor((S, D), "float16"),
        V: T.Tensor((S, D), "float16"),
        Out: T.Tensor((S, D), "float16"),
    ):
        with T.Kernel(T.ceildiv(S, block)) as bx:
            q, k, v = (T.alloc_shared((block, D), "float16") for _ in range(3))
            scores, weights = T.alloc_fragment((block, block), "float32"), T.alloc_fragment((block, block), "float16")
            acc = T.alloc_fragment((block, D), "float32")
            peak, before, part, total = (T.alloc_fragment((block,), "float32") for _ in range(4))
            T.copy(Q[bx * block, 0], q)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(bx + 1):
                T.copy(K[step * block, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(block, block):
                    is_past = step * block + j <= bx * block + i
                    scores[i, j] = T.if_then_else(is_past, scores[i, j] * scale, -T.infinity("float32"))
                T.copy(peak, before)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.exp2(scores[i, j] - peak[i])
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(block):
                    total[i] = total[i] * T.exp2(before[i] - peak[i]) + part[i]
                for i, j in T.Parallel(block, D):
                    acc[i, j] *= T.exp2(before[i] - peak[i])
                T.copy(scores, weights)
                T.copy(V[step * block, 0], v)
                T.gemm(weights, v, acc)
            for i, j in T.Parallel(block, D):
                Out[bx * block + i, j] = acc[i, j] / total[i]

    return main


@tilelang.jit(out_idx=[2])
def add_layer_norm(M, N, keep=True, bm=2):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), Res: T.Tensor((M, N), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(M, bm), threads=128) as bx:
            h = T.alloc_fragment((bm, N), "float32")
            q = T.alloc_fragment((bm, N), "float32")
            s = T.alloc_fragment((bm,), "float32")
            v = T.alloc_fragment((bm,), "float32")
            T.copy(X[bx * bm, 0], h)
            for i, j in T.Parallel(bm, N):
                h[i, j] += Res[bx * bm + i, j]
            if keep:
                T.copy(h, Res[bx * bm, 0])
            T.reduce_sum(h, s, dim=1)
            for i, j in T.Parallel(bm, N):
                q[i, j] = (h[i, j] - s[i] / N) * (h[i, j] - s[i] / N)
            T.reduce_sum(q, v, dim=1)
            for i, j in T.Parallel(bm, N):
                h[i, j] = (h[i, j] - s[i] / N) * T.rsqrt(v[i] / N + 1e-5)
            T.copy(h, Y[bx * bm, 0])

    return main


@tilelang.jit(out_idx=[2])
def wide_integers(n):
    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int64"), Y: T.Tensor((10, n), "int64")):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as bx:
            for i in T.Parallel(128):
                at = bx * 128 + i
                Y[0, at] = T.cast(A[at], "int64") * A[at] + 1
                Y[1, at] = A[at] * T.int64(4096) + A[at]
                Y[2, at] = T.cast(B[at], "int32") + 1
                Y[3, at] = (B[at] + A[at]) * A[at] - B[at] * A[at]
                Y[4, at] = T.cast(at, "int64") * 1103515245 + 12345
                Y[5, at] = T.cast(at, "int64") * at * at * at
                Y[6, at] = (A[at] << 28) >> 28
                Y[7, at] = T.cast(T.cast(at, "int64") * 1103515245, "int32") >> 8
                Y[8, at] = (at * 1103515245 + 12345) >> 16
                Y[9, at] = T.if_then_else(A[at] > -A[at], 1, 0)

    return main
