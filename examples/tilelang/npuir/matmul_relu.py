"""ReLU of a matrix product in Developer mode, which splits it between the cube and vector cores."""

import os

import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Developer"


@tilelang.jit(out_idx=[-1], target="npuir")
def matmul_relu(M, N, K, block_M=64, block_N=64, block_K=64):
    across = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, block_M) * across, is_npu=True) as (cid, _):
            a = T.alloc_shared((block_M, block_K), "float16")
            b = T.alloc_shared((block_K, block_N), "float16")
            product = T.alloc_fragment((block_M, block_N), "float32")
            result = T.alloc_shared((block_M, block_N), "float32")
            row, col = cid // across * block_M, cid % across * block_N
            rows, cols = T.min(block_M, M - row), T.min(block_N, N - col)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                depth = T.min(block_K, K - k * block_K)
                T.copy(A[row, k * block_K], a, size=[rows, depth])
                T.copy(B[k * block_K, col], b, size=[depth, cols])
                T.gemm(a, b, product, size=[rows, depth, cols], initC=k == 0)
            T.copy(product, result, size=[rows, cols])
            T.vrelu(result, result)
            T.copy(result, C[row, col], size=[rows, cols])

    return main


if __name__ == "__main__":
    a = torch.randn(150, 200, dtype=torch.float16, device="npu")
    b = torch.randn(200, 100, dtype=torch.float16, device="npu")
    torch.testing.assert_close(matmul_relu(150, 100, 200)(a, b), (a.float() @ b.float()).relu(), rtol=1e-4, atol=1e-4)
    print("ok")
