"""A port does not count on a write that the npuir compiler loses at the end of a branch."""

import torch

PADDED = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def peaks(M, N):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), Y: T.Tensor((M, T.ceildiv(N, 64)), "float32")):
        with T.Kernel(M, T.ceildiv(N, 64), threads=32) as (row, block):
            x, top = T.alloc_fragment((64,), "float32"), T.alloc_fragment((1,), "float32")
            for j in T.Parallel(64):
                x[j] = T.if_then_else(block * 64 + j < N, T.cast(X[row, block * 64 + j], "float32") * 2, -100.0)
            T.reduce_sum(x, top, dim=0)
            Y[row, block] = top[0]

    return main
"""


def test_the_padding_of_a_short_tile_outlives_its_branch(port, load, monkeypatch):
    warnings = []
    monkeypatch.setattr("npu_tilelang_migrate.runtime.vendor.report", warnings.append)
    text, x = port(PADDED).text, torch.randint(8, (3, 100)).half()
    expected = torch.nn.functional.pad(x.float() * 2, (0, 28), value=-100).view(3, 2, 64).sum(2)
    assert torch.equal(load(text).peaks(3, 100)(x.npu()).cpu(), expected)
    assert "# This moves nothing." in text
    assert warnings == []
