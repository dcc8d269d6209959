"""Ports move elements without the instructions whose results npuir's Developer mode drops."""

import pytest
import torch

HEAD = "import tilelang\nimport tilelang.language as T\n\n\n"
TURNED = """\
@tilelang.jit(out_idx=[1])
def turned(rows: int, cols: int):
    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((cols, rows), "float32")):
        with T.Kernel(T.ceildiv(rows, 32), T.ceildiv(cols, 32)) as (by, bx):
            for i, j in T.Parallel(32, 32):
                Y[bx * 32 + j, by * 32 + i] = X[by * 32 + i, bx * 32 + j]

    return main
"""
DOUBLED = """\
@tilelang.jit
def doubled(rows: int, cols: int):
    @T.prim_func
    def main(X: T.Tensor((rows, cols), T.float4_e2m1fn), Y: T.Tensor((rows, cols), T.float4_e2m1fn),
             Z: T.Tensor((rows, cols), "float32")):
        with T.Kernel(rows) as row:
            for j in T.Parallel(cols):
                Y[row, j] = T.cast(X[row, j], "float32") * 2
                Z[row, j] = X[row, j]

    return main
"""


def test_a_transpose_keeps_every_bit_and_is_said_to_be_slow(port, load):
    made = port(HEAD + TURNED)
    assert [note for note in made.kernels[0].notes if "one by one" in note.message]
    bits = torch.randint(-(2**31), 2**31, (70, 45), dtype=torch.int32)
    got = load(made.text).turned(70, 45)(bits.view(torch.float32).npu())
    assert torch.equal(got.cpu().view(torch.int32), bits.T)


@pytest.mark.slow
def test_each_half_of_a_byte_of_fp4_keeps_its_place(port, load):
    x = (torch.arange(5 * 75) * 7).to(torch.uint8).view(5, 75)
    y, z = torch.zeros_like(x).view(torch.int8).npu(), torch.zeros(5, 150).npu()
    load(port(HEAD + DOUBLED).text).doubled(5, 150)(x.view(torch.int8).npu(), y, z)
    codes = torch.stack([x % 16, x // 16], 2).view(5, 150).long()
    sizes, twice = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), torch.tensor([0, 2, 4, 5, 6, 7, 7, 7])
    assert torch.equal(z.cpu(), torch.cat([sizes, -sizes])[codes])
    expected = torch.cat([twice, twice + 8])[codes]
    assert torch.equal(y.cpu().view(torch.uint8).long(), expected[:, ::2] + 16 * expected[:, 1::2])


@pytest.mark.slow
def test_a_product_is_stored_turned(port, load):
    text = """\
@tilelang.jit(out_idx=[2])
def product(rows: int):
    @T.prim_func
    def main(A: T.Tensor((rows, 32), "float16"), B: T.Tensor((32, 48), "float16"), C: T.Tensor((48, rows), "float32")):
        with T.Kernel(T.ceildiv(rows, 32)) as by:
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 48), "float16")
            c = T.alloc_fragment((32, 48), "float32")
            T.copy(A[by * 32, 0], a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            for i, j in T.Parallel(32, 48):
                C[j, by * 32 + i] = c[i, j]

    return main
"""
    a, b = torch.randint(-4, 5, (40, 32)).half(), torch.randint(-4, 5, (32, 48)).half()
    got = load(port(HEAD + text).text).product(40)(a.npu(), b.npu())
    assert torch.equal(got.cpu(), (a.float() @ b.float()).T)


def test_a_row_becomes_a_column_by_a_reshape(port, load):
    text = """\
@tilelang.jit(out_idx=[1])
def centred(size: int):
    @T.prim_func
    def main(X: T.Tensor((size, size), "float32"), Y: T.Tensor((size, size), "float32")):
        with T.Kernel(1):
            x, sums = T.alloc_fragment((size, size), "float32"), T.alloc_fragment((size,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, sums, dim=1)
            for i, j in T.Parallel(size, size):
                Y[i, j] = x[i, j] - sums[i] + 2 * sums[j]

    return main
"""
    made, x = port(HEAD + text), torch.randint(-9, 10, (20, 20)).float()
    assert "T.reshape" in made.text
    assert torch.equal(load(made.text).centred(20)(x.npu()).cpu(), x - x.sum(1, keepdim=True) + 2 * x.sum(1))
