"""Row softmax in column blocks. Its running maximum starts at minus infinity, not zero."""

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[1])
def softmax_kernel(M, N, block_M=16, block_N=128):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, block_M), threads=128) as bx:
            x = T.alloc_fragment((block_M, block_N), "float32")
            peak = T.alloc_fragment((block_M,), "float32")
            part = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")
            T.fill(peak, -T.infinity("float32"))
            T.fill(total, 0)
            for k in T.serial(T.ceildiv(N, block_N)):
                for i, j in T.Parallel(block_M, block_N):
                    x[i, j] = T.if_then_else(
                        k * block_N + j < N, X[bx * block_M + i, k * block_N + j], -T.infinity("float32")
                    )
                T.reduce_max(x, peak, dim=1, clear=False)
            for k in T.serial(T.ceildiv(N, block_N)):
                for i, j in T.Parallel(block_M, block_N):
                    x[i, j] = T.if_then_else(
                        k * block_N + j < N, T.exp(X[bx * block_M + i, k * block_N + j] - peak[i]), 0
                    )
                T.reduce_sum(x, part, dim=1)
                for i in T.Parallel(block_M):
                    total[i] += part[i]
            for k in T.serial(T.ceildiv(N, block_N)):
                T.copy(X[bx * block_M, k * block_N], x)
                for i, j in T.Parallel(block_M, block_N):
                    x[i, j] = T.exp(x[i, j] - peak[i]) / total[i]
                T.copy(x, Y[bx * block_M, k * block_N])

    return main


def run(x):
    return softmax_kernel(*x.shape)(x)


def reference(x):
    return x.softmax(-1)


def inputs():
    return [(torch.randn(64, 1024),), (torch.randn(37, 300) - 200,)]


if __name__ == "__main__":
    torch.manual_seed(0)
    for args in inputs():
        got = run(*(a.to("cuda") for a in args))
        torch.testing.assert_close(got.cpu(), reference(*args), rtol=1e-5, atol=1e-5)
    print("ok")
