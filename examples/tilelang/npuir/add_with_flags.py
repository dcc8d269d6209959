"""Addition in Expert mode, with the pipes ordered by hand. Take a flag out, and `npu run --sanitize` finds it."""

import os

import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Expert"


@tilelang.jit(out_idx=[-1], target="npuir", pass_configs={"npuir.disable_hivm_auto_inject_sync": True})
def add(length, block=1024):
    @T.prim_func
    def main(A: T.Tensor((length,), "float32"), B: T.Tensor((length,), "float32"), C: T.Tensor((length,), "float32")):
        with T.Kernel(T.ceildiv(length, block), is_npu=True) as (cid, _):
            a = T.alloc_ub((block,), "float32")
            b = T.alloc_ub((block,), "float32")
            c = T.alloc_ub((block,), "float32")
            count = T.min(block, length - cid * block)
            with T.rs("PIPE_MTE2"):
                T.copy(A[cid * block], a, size=[count])
                T.copy(B[cid * block], b, size=[count])
                T.set_flag("PIPE_V", 0)
            with T.rs("PIPE_V"):
                T.wait_flag("PIPE_MTE2", 0)
                T.vadd(a, b, c)
                T.set_flag("PIPE_MTE3", 0)
            with T.rs("PIPE_MTE3"):
                T.wait_flag("PIPE_V", 0)
                T.copy(c, C[cid * block], size=[count])

    return main


if __name__ == "__main__":
    a, b = torch.randn(2, 5000, device="npu")
    torch.testing.assert_close(add(5000)(a, b), a + b)
    print("ok")
