"""Tiles are recorded at chosen lines, and compared with a reference."""

import pytest
import torch

from npu_debug.debugger import RecordingError, record
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

X = torch.randint(-3, 4, (64, 32)).half()


@tilelang.jit(out_idx=[1], target="npuir")
def gram_plus_one():
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((64, 32), "float32")):
        with T.Kernel(2, is_npu=True) as (cid, _):
            a = T.alloc_shared((32, 32), "float16")
            product = T.alloc_fragment((32, 32), "float32")
            result = T.alloc_shared((32, 32), "float32")
            row = cid * 32
            T.copy(A[row, 0], a)
            T.gemm(a, a, product, initC=True)
            T.copy(product, result)
            largest = result[0, 0]
            for i, j in T.Parallel(32, 32):
                result[i, j] = result[i, j] + cid + largest * 0  # Right only on the second block.
            T.copy(result, C[row, 0])

    return main


def test_the_first_line_and_core_that_differ_are_named(line):
    def reference(at):
        rows = X[at["row"] : at["row"] + 32].float()
        if at.line == line("T.gemm("):
            return {"a": rows.half(), "product": rows @ rows} if at.unit == "cube" else None
        return {"result": rows @ rows + 1} if at.unit == "vector" else None

    with record(line("T.gemm("), f"{__file__}:{line('# Right only')}") as recording:
        gram_plus_one()(X.npu())
    verdict = recording.compare(reference)
    assert (verdict.ok, verdict.compared) == (False, 2)
    assert (verdict.snapshot.unit, verdict.snapshot.block_idx) == ("vector", 0)
    assert f"after {__file__}:{line('T.Parallel(')}" in str(verdict)
    assert "1024 of 1024 elements differ" in str(verdict)
    assert recording.compare(lambda at: reference(at) if at.block_idx == 1 else None).compared == 2

    on_cube = next(at for at in recording if at.unit == "cube")
    with pytest.raises(RecordingError, match="`result` has no value on cube core 0"):
        on_cube["result"]
    with pytest.raises(RecordingError, match="has no `A`"):
        on_cube["A"]
    with pytest.raises(RecordingError, match="nothing was compared"):
        recording.compare(lambda at: None)

    with record(line("T.gemm("), f"{__file__}:{line('# Right only')}", names=["A"], cores=[1]) as chosen:
        gram_plus_one()(X.npu())
    assert {(at.core, *at.values) for at in chosen} == {(1, "A")}
    assert torch.equal(chosen[0]["A"], X)


@pytest.mark.parametrize(("lines", "words"), [((), "needs a line"), (("add.py",), "not a line"), ((1,), "no kernel")])
def test_a_line_that_cannot_be_recorded_is_an_error(lines, words):
    with pytest.raises(RecordingError, match=words), record(*lines):
        pass
