"""Tensors with the layout NZ."""

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, pipeline, plugins
from npu_core.chips import find_chip
from npu_core.errors import NoSpellingError
from npu_core.hookspecs import hookimpl

Space = pl.MemorySpace


@pytest.fixture
def seen():
    """The warnings and the built kernels that reach plugins."""

    class Listener:
        def __init__(self):
            self.warnings, self.kernels = [], []

        @hookimpl
        def npu_diagnostic(self, diagnostic):
            self.warnings.append(diagnostic)

        @hookimpl
        def npu_options(self, kernel):
            self.kernels.append(kernel)

    with plugins.registered(listener := Listener()):
        yield listener


def nz(x):
    return torch.ops.npu.npu_format_cast(x.npu(), 29)


def for_chip(kernel):
    options = pipeline.Options(find_chip("Ascend950"), "ascend")
    return pipeline.generate(pipeline.lower(kernel, options), options).files["kernel.cpp"]


def test_a_product_takes_and_gives_fractals(seen):
    @pl.jit()
    def product(
        a: pl.Tensor[[32, 48], pl.DT_FP16, pl.NZ],
        b: pl.Tensor[[48, 32], pl.DT_FP16],
        half: pl.Tensor[[32, 32], pl.DT_FP16, pl.NZ],
        full: pl.Tensor[[32, 32], pl.DT_FP32, pl.NZ],
    ):
        with pl.section_cube():
            a1 = pl.make_tile(pl.TileType([32, 48], pl.DT_FP16, Space.Mat), addr=0)
            b1 = pl.make_tile(pl.TileType([48, 32], pl.DT_FP16, Space.Mat), addr=4096)
            a0 = pl.make_tile(pl.TileType([32, 48], pl.DT_FP16, Space.Left), addr=0)
            b0 = pl.make_tile(pl.TileType([48, 32], pl.DT_FP16, Space.Right), addr=0)
            total = pl.make_tile(pl.TileType([32, 32], pl.DT_FP32, Space.Acc), addr=0)
            pl.load(a1, a, [0, 0])
            pl.load(b1, b, [0, 0])
            pl.system.bar_all()
            pl.move(a0, a1)
            pl.move(b0, b1)
            pl.system.bar_all()
            pl.matmul(total, a0, b0)
            pl.system.bar_all()
            pl.store(half, total, [0, 0])
            pl.store(full, total, [0, 0])

    a, b = torch.randint(-3, 4, (32, 48)).half(), torch.randint(-3, 4, (48, 32)).half()
    expected = a.float() @ b.float()
    half, full = nz(torch.empty(32, 32).half()), torch.empty(32, 32, device="npu")
    packed_by_hand = a.view(32, 3, 16).transpose(0, 1).reshape(32, 48).npu()
    for given in (nz(a), packed_by_hand):
        product(given, b.npu(), half.zero_(), full)
        assert torch.equal(half.cpu(), expected.half())
        assert torch.equal(full.cpu().view(4, 32, 8).transpose(0, 1).flatten(1), expected)
    assert not seen.warnings

    product(nz(a), b.npu(), half, nz(full))
    assert ["fractals of 16 columns, but the kernel's have 8" in found.message for found in seen.warnings] == [True]
    code = for_chip(seen.kernels[0])
    assert "npu::load_nz(a1, a_gm)" in code and "npu::gm_fractals<float, 8>(full, 0, 32, 32, 256)" in code


def test_windows_keep_their_meaning_and_single_elements_count_through_the_bytes(seen):
    @pl.jit()
    def kernel(x: pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16, pl.NZ], out: pl.Tensor[[17, 16], pl.DT_FP16]):
        with pl.section_vector():
            fractals = pl.make_tile(pl.TileType([16, 16], pl.DT_FP16, layout=pl.NZ), addr=0)
            rows = pl.make_tile(pl.TileType([16, 16], pl.DT_FP16), addr=512)
            pl.load(fractals, x, [16, 16])
            pl.load(rows, x, [3, 5])
            pl.system.bar_all()
            pl.store(out, rows, [0, 0])
            out[16, 0] = x[1, 2]
            out[16, 1] = pl.getval(x, 2 * 32 * 16 + 19 * 16)

    x, out = torch.arange(20 * 40).view(20, 40).half(), torch.zeros(17, 16, dtype=torch.float16, device="npu")
    kernel(nz(x), out)
    assert torch.equal(out[:16].cpu(), x[3:19, 5:21]) and out[16, :2].tolist() == [x[2, 10], x[19, 32]]
    assert [found.kind for found in seen.warnings] == ["PL_NZ_ORDER", "PL_VENDOR_REFUSES", "PL_NZ_ORDER"]
    assert {tensor.layout for tensor in ir.find(seen.kernels[0].body, ir.Tensor)} == {ir.Layout.ND, ir.Layout.NZ}
    with pytest.raises(NoSpellingError, match="`x` is in fractals of 16 columns, and `rows` is not"):
        for_chip(seen.kernels[0])
