"""A matrix product on the cube core and its bias on the vector cores, with all sync written by hand."""

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[-1])
def matmul_bias(M, N, K, block=64):
    across, half = N // block, block // 2

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        Bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(M // block * across, is_npu=True) as (cid, vid):
            a = T.alloc_L1((block, block), "float16")
            b = T.alloc_L1((block, block), "float16")
            product = T.alloc_L0C((block, block), "float32")
            rows = T.alloc_ub((half, block), "float32")
            bias = T.alloc_ub((block,), "float32")
            row, col = cid // across * block, cid % across * block
            with T.Scope("C"):
                for k in T.serial(K // block):
                    T.copy(A[row, k * block], a)
                    T.copy(B[k * block, col], b)
                    T.gemm_v0(a, b, product, init=k == 0)
                T.copy(product, C[row, col])
                T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(C[row + vid * half, col], rows)
                T.copy(Bias[col], bias)
                T.set_flag("MTE2", "V", 0)
                T.wait_flag("MTE2", "V", 0)
                for i, j in T.Parallel(half, block):
                    rows[i, j] = rows[i, j] + bias[j]
                T.set_flag("V", "MTE3", 0)
                T.wait_flag("V", "MTE3", 0)
                T.copy(rows, C[row + vid * half, col])

    return main


if __name__ == "__main__":
    a = torch.randn(128, 192, dtype=torch.float16, device="npu")
    b = torch.randn(192, 128, dtype=torch.float16, device="npu")
    bias = torch.randn(128, device="npu")
    expected = a.float() @ b.float() + bias
    torch.testing.assert_close(matmul_bias(128, 128, 192)(a, b, bias), expected, rtol=1e-4, atol=1e-4)
    print("ok")
