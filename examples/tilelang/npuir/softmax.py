"""Row softmax in Developer mode, for any number of rows. Run it with `npu run softmax.py`."""

import os

import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Developer"


@tilelang.jit(out_idx=[-1], target="npuir")
def softmax(width, block_rows=16):
    rows = T.symbolic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, width), "float16"), Y: T.Tensor((rows, width), "float16")):
        with T.Kernel(T.ceildiv(rows, block_rows), is_npu=True) as (cid, _):
            half = T.alloc_shared((block_rows, width), "float16")
            wide = T.alloc_shared((block_rows, width), "float32")
            per_row = T.alloc_shared((block_rows, 1), "float32")
            start = cid * block_rows
            count = T.min(block_rows, rows - start)
            T.copy(X[start, 0], half, size=[count, width])
            T.vcast(half, wide)
            T.reduce_max(wide, per_row, dim=1)
            T.vsub(wide, per_row, wide)
            T.vexp(wide, wide)
            T.reduce_sum(wide, per_row, dim=1)
            T.vdiv(wide, per_row, wide)
            T.vcast(wide, half)
            T.copy(half, Y[start, 0], size=[count, width])

    return main


if __name__ == "__main__":
    x = torch.randn(100, 500, dtype=torch.float16, device="npu")
    torch.testing.assert_close(softmax(500)(x), x.float().softmax(1).half(), rtol=1e-3, atol=1e-5)
    print("ok")
