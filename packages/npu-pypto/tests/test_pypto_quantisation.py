"""Scales, on the way out of L0C and in UB, and products of 8-bit and 4-bit floats. Every result is exact."""

import math
import struct

import pytest
import torch

import pypto_pro.language as pl
from npu_core.device.torch_npu import npu_trans_quant_param
from npu_pypto import errors

Space = pl.MemorySpace
M, K, N = 32, 64, 64
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(sum(shape)))


def brought(tensor, memory, shape, slot, address=0, layout=None):
    """A tile of one of the cube's memories, filled through L1."""
    staged = own(pl.TileType(shape, tensor.dtype, Space.Mat, layout=layout), slot * 0x2000, slot)
    result = own(pl.TileType(shape, tensor.dtype, memory), address, slot + 8)
    pl.load(staged, tensor, [0] * len(tensor.shape))
    pl.move(result, staged)
    return result


def own(kind, address, mutex):
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[mutex]).current()


def product(a, b):
    total = own(pl.TileType([M, N], pl.DT_INT32 if a.dtype == pl.DT_INT8 else pl.DT_FP32, Space.Acc), 0, 16)
    pl.matmul(total, brought(a, Space.Left, [M, K], 0), brought(b, Space.Right, [K, N], 1))
    return total


def factors(dtype):
    a, b = integers(-5, 6, M, K), integers(-5, 6, K, N)
    return a.to(dtype).npu(), b.to(dtype).npu(), (a @ b).float()


def blank(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype=dtype, device="npu")


def as_int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


@pytest.mark.parametrize(("dtype", "in_torch"), [(pl.DT_FP16, torch.float16), (pl.DT_INT8, torch.int8)], ids=str)
def test_a_scale_keeps_ten_bits_of_its_fraction_and_the_result_ties_to_even_and_saturates(dtype, in_torch):
    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K], dtype],
        b: pl.Tensor[[K, N], dtype],
        scale: pl.DT_FP32,
        bits: pl.DT_INT32,
        small: pl.Tensor[[4, M, N], pl.DT_INT8],
        half: pl.Tensor[[M, N], pl.DT_FP16],
    ):
        with pl.section_cube():
            total = product(a, b)
            pl.store(small, total, [0, 0, 0], scale=0.5)
            pl.store(small, total, [1, 0, 0], scale=scale)
            pl.store(small, total, [2, 0, 0], scale=bits)
            pl.store(small, total, [3, 0, 0], scale=-1.0, relu_pre_mode=pl.ReluPreMode.NormalRelu)
            pl.store(half, total, [0, 0], scale=scale * 1024)

    (a, b, sums), small, half = factors(in_torch), blank(4, M, N, dtype=torch.int8), blank(M, N, dtype=torch.float16)
    kernel(a, b, 0.9, struct.unpack("I", struct.pack("f", -0.9))[0], small, half)
    cut = 1843 / 2048
    assert sums.abs().max() * cut > 128
    assert torch.equal(small.cpu(), as_int8(torch.stack([sums / 2, sums * cut, sums * -cut, -sums.relu()])))
    assert torch.equal(half.cpu(), (sums * cut * 1024).clamp(-65504, 65504).half())


def test_a_row_of_scales_gives_each_column_its_factor_and_offset_in_gm_and_in_ub():
    Result = pl.Tensor[[M, N], pl.DT_INT8]

    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K], pl.DT_FP16],
        b: pl.Tensor[[K, N], pl.DT_FP16],
        words: pl.Tensor[[1, N], pl.DT_INT64],
        stored: Result,
        moved: Result,
    ):
        shared = pl.make_tile(pl.TileType([M, N], pl.DT_INT8), addr=0)
        with pl.section_cube():
            total, row = product(a, b), brought(words, Space.Scaling, [1, N], 2, layout=pl.ND)
            pl.store(stored, total, [0, 0], scale=row)
            pl.move(shared, total, scale=row, acc_to_vec_mode=pl.AccToVecMode.SingleModeVec1)
            pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=0)
        with pl.section_vector():
            pl.system.wait_cross_core(pipe=pl.PipeType.MTE3, event_id=0)
            if pl.get_subblock_idx() == 1:
                pl.store(moved, shared, [0, 0])

    (a, b, sums), (stored, moved) = factors(torch.float16), blank(2, M, N, dtype=torch.int8)
    scales, offsets = (torch.arange(N) - 20) / 16, torch.arange(N) * 3.0 - 100
    kernel(a, b, npu_trans_quant_param(scales.npu(), offsets.npu())[None], stored, moved)
    assert torch.equal(stored.cpu(), as_int8((sums * scales).round() + offsets))
    assert torch.equal(moved, stored)


def test_fp8_factors_of_both_kinds_multiply_and_leave_as_fp8():
    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K], pl.DT_FP8E4M3FN],
        b: pl.Tensor[[K, N], pl.DT_FP8E5M2],
        wide: pl.Tensor[[M, N], pl.DT_FP32],
        narrow: pl.Tensor[[M, N], pl.DT_FP8E4M3FN],
    ):
        with pl.section_cube():
            total = product(a, b)
            pl.store(wide, total, [0, 0])
            pl.store(narrow, total, [0, 0], scale=4.0)

    (a, _, sums), b = factors(torch.float8_e4m3fn), factors(torch.float8_e5m2)[1]
    wide, narrow = blank(M, N), blank(M, N, dtype=torch.uint8)
    kernel(a, b, wide, narrow)
    assert torch.equal(wide.cpu(), sums)
    assert torch.equal(narrow.cpu(), (sums * 4).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8))


def mx_kernel(dtype, scale_address=0x80):
    packing = 8 // dtype.get_bit()

    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K // packing], dtype],
        b: pl.Tensor[[K, N // packing], dtype],
        of_a: pl.Tensor[[M, 1, 2], pl.DT_FP8E8M0],
        of_b: pl.Tensor[[1, N, 2], pl.DT_FP8E8M0],
        out: pl.Tensor[[2, M, N], pl.DT_FP32],
    ):
        with pl.section_cube():
            total = own(pl.TileType([M, N], pl.DT_FP32, Space.Acc), 0, 16)
            left, right = brought(a, Space.Left, [M, K], 0, 0x800), brought(b, Space.Right, [K, N], 1)
            left_scales = brought(of_a, Space.ScaleLeft, [M, 2], 2, scale_address, pl.ZZ)
            right_scales = brought(of_b, Space.ScaleRight, [2, N], 3, layout=pl.NN)
            pl.matmul_mx(total, left, right, left_scales, right_scales)
            pl.store(out, total, [0, 0, 0])
            pl.matmul_mx_acc(total, total, left, right, left_scales, right_scales)
            pl.store(out, total, [1, 0, 0])

    return kernel


@pytest.mark.parametrize("dtype", [pl.DT_FP8E4M3FN, pl.DT_FP4E2M1], ids=str)
def test_mx_products_take_every_scale(dtype):
    def stored(codes):
        packed = codes[:, ::2] | codes[:, 1::2] << 4
        return (packed.byte() if dtype is pl.DT_FP4E2M1 else E2M1[codes].to(torch.float8_e4m3fn)).npu()

    kernel, a, b, out = mx_kernel(dtype), integers(0, 16, M, K), integers(0, 16, K, N), blank(2, M, N)
    for first in range(0, 256, 4):
        # The right scales undo the left ones, so that the sums stay within FP32.
        of_a = first + integers(0, 4, M, 2)
        of_b = (252 - first + integers(0, 3, N, 2)).clamp(max=254)
        kernel(stored(a), stored(b), of_a.byte()[:, None].npu(), of_b.byte()[None].npu(), out)
        left, right = (
            (2.0 ** (e.double() - 127)).where(e < 255, math.nan).repeat_interleave(32, 1) for e in (of_a, of_b)
        )
        expected = ((E2M1[a] * left) @ (E2M1[b] * right.T)).float()
        torch.testing.assert_close(out.cpu(), torch.stack([expected, 2 * expected]), rtol=0, atol=0, equal_nan=True)


def test_mx_scales_must_lie_where_the_chip_looks_for_them():
    shapes = (M, K), (K, N), (M, 1, 2), (1, N, 2)
    with pytest.raises(errors.AddressError, match="0x80"):
        mx_kernel(pl.DT_FP8E5M2, 0)(*(blank(*shape, dtype=torch.uint8) for shape in shapes), blank(2, M, N))


def test_a_group_of_4_bit_tiles_sets_a_byte_aside_for_each_element(on_tiles):
    def step(first, second):
        pair = pl.make_tile_group(type=pl.TileType([1, 64], pl.DT_FP4E2M1), addrs=0, depth=2)
        pl.cast(second, pair[1])

    codes = torch.tensor([[0x11] * 64 + [0x22] * 64], dtype=torch.uint8)
    assert on_tiles(step, codes, torch.zeros(1, 64, dtype=torch.bfloat16))[1].tolist() == [[1.0] * 64]


def test_quant_and_dequant_have_a_scale_and_an_offset_for_each_row(on_tiles):
    def step(signed, unsigned, back, x, scale, offset):
        pl.quant(signed, x, scale)
        pl.quant(unsigned, x, scale, mode=pl.QuantMode.ASYM, offset=offset)
        pl.dequant(back, signed, scale, offset)

    x = (torch.arange(64.0) * 2.5 - 80).expand(8, 64)
    scale, offset = torch.arange(-3.0, 5)[:, None] / 2, torch.arange(8.0)[:, None] * 33
    signed, unsigned, back, *_ = on_tiles(step, x.to(torch.int8), x.to(torch.uint8), x, x, scale, offset)
    assert torch.equal(signed, as_int8(x * scale))
    assert torch.equal(unsigned, (x * scale + offset).round().clamp(0, 255).byte())
    assert torch.equal(back, (signed - offset) * scale)
