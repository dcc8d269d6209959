"""A kernel that faults on purpose. Its inputs are then read back from the dump."""

import os
import tempfile

import tilelang
import tilelang.language as T
import torch
from tilelang.tools.ascend_exception_dump_bin import parse_exception_dump

DUMPING = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_EXCEPTION_DUMP: True,
}


@tilelang.jit(out_idx=[2], pass_configs=DUMPING)
def subtract(length, tile):
    @T.prim_func
    def main(A: T.Tensor((length,), "float16"), B: T.Tensor((length,), "float16"), C: T.Tensor((length,), "float16")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a = T.alloc_ub((tile,), "float16")
            b = T.alloc_ub((tile,), "float16")
            if vid == 0:
                T.copy(A[0], a)
                T.copy(B[0], b)
                T.tile.sub(a, a, b)
                T.copy(a, C[0])

    return main


if __name__ == "__main__":
    a, b = (torch.randn(256, dtype=torch.float16, device="npu") for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASCEND_DUMP_PATH"] = folder
        os.environ["ASCEND_DUMP_SCENE"] = "aic_err_brief_dump"
        try:
            subtract(256, tile=512)(a, b)
        except RuntimeError:
            inputs = [tensor["data"] for tensor in parse_exception_dump(folder) if tensor["type"] == "input"]
            assert [data.tolist() for data in inputs] == [a.tolist(), b.tolist()]
            print("ok")
