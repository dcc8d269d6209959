"""`x * sigmoid(x)` with automatic sync. Each vector core takes half a tile, and copies stop at edges."""

import tilelang
import tilelang.language as T
import torch

AUTOMATIC = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}


@tilelang.jit(out_idx=[1], pass_configs=AUTOMATIC)
def swish(M, N, block_M=32, block_N=64):
    across, half = T.ceildiv(N, block_N), block_M // 2

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, block_M) * across, is_npu=True) as (cid, vid):
            x = T.alloc_ub((half, block_N), "float32")
            gate = T.alloc_ub((half, block_N), "float32")
            row, col = cid // across * block_M + vid * half, cid % across * block_N
            T.copy(X[row, col], x)
            T.tile.sigmoid(gate, x)
            T.tile.mul(x, x, gate)
            T.copy(x, Y[row, col])

    return main


if __name__ == "__main__":
    x = torch.randn(100, 200, device="npu")
    torch.testing.assert_close(swish(100, 200)(x), torch.nn.functional.silu(x))
    print("ok")
