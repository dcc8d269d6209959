"""Vector functions as a whole: Python around registers, errors and faults."""

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, pipeline
from npu_core.errors import AICError, InvalidKernelError
from npu_pypto import errors
from pypto_pro.language import Vf as vf

Rows = pl.Tensor[[4, 64], pl.DT_FP32]
X = torch.randn(4, 64, generator=torch.Generator().manual_seed(3))


def tiles():
    kind = pl.TileType([4, 64], pl.DT_FP32)
    return (
        pl.make_tile_group(type=kind, addrs=0, mutex_ids=[0]).current(),
        pl.make_tile_group(type=kind, addrs=0x1000, mutex_ids=[1]).current(),
    )


def kernel_of(function, **options):
    @pl.jit(**options)
    def kernel(x: Rows, y: Rows, n: pl.DT_INT64):
        data, out = tiles()
        pl.load(data, x, [0, 0])
        pl.load(out, y, [0, 0])
        function(data, out, n)
        pl.store(y, out, [0, 0])

    return kernel


def run(kernel, n=0):
    out = torch.zeros(4, 64, device="npu")
    kernel(X.npu(), out, n)
    return out.cpu()


@pl.vector_function
def doubled(value, preg):
    return vf.add(value, value, preg)


@pl.vector_function
def swapping(data, out, n):
    every = vf.create_mask()
    a, b = vf.load_align(data, 0), vf.load_align(data, 64)
    first = a
    for _ in pl.range(n):
        a, b = b, vf.add(a, b, every)
    vf.store_align(out, a, every)
    vf.store_align(out + 64, doubled(first, every), every)
    vf.store_align(out, first if n > 2 else b, every, [2, 0])
    vf.store_align(out, (first, a, b)[n % 3], every, [3, 0])


def test_registers_pass_through_loops_branches_and_calls(ir_of):
    kernel = kernel_of(swapping)
    for n in range(6):
        a, b = X[:2]
        for _ in range(n):
            a, b = b, a + b
        assert torch.equal(run(kernel, n), torch.stack([a, 2 * X[0], X[0] if n > 2 else b, (X[0], a, b)[n % 3]]))
    assert ir_of(kernel).name == "kernel"


def add_to(total, value, preg):
    total = vf.add(total, value, preg)


@pl.vector_function
def aliasing(data, out, n):
    every = vf.create_mask()
    total = vf.load_align(data, 0)
    alias = total
    copy = vf.move(total)
    bits = vf.bit_cast(total, pl.DT_INT32)
    for row in pl.range(1, n):
        add_to(total, vf.load_align(data, [row, 0]), every)
    vf.store_align(out, total, every)
    vf.store_align(out, alias, every, 64)
    vf.store_align(out, copy, every, 128)
    vf.store_align(out, bits, every, 192)


def test_an_instruction_writes_the_register_that_all_its_names_share():
    total = X[0] + X[1] + X[2]
    assert torch.equal(run(kernel_of(aliasing), 3), torch.stack([total, total, X[0], X[0]]))


@pl.vector_function
def by_rows(data, out, n):
    for row in pl.range(4):
        place = out + row * 64
        for part in pl.range(2):
            vf.store(place, vf.load(data + (3 - row) * 64 + part * 5), n)


def test_a_cursor_starts_again_with_an_address_that_a_loop_changes():
    expected = torch.cat([X[:, :3], X[:, 5:8], torch.zeros(4, 58)], 1).flip(0)
    assert torch.equal(run(kernel_of(by_rows), 3), expected)


@pl.vector_function
def keep_positive(data, out):
    vf.clear_spr()
    rest = vf.unalign_reg_for_store()
    for row in pl.range(3):
        value = vf.load_align(data, [row, 0])
        vf.store_unalign(out, vf.squeeze(value, vf.gt(value, 0.0, vf.get_mask_spr())), rest)
    vf.store_unalign_post(out, rest)


def test_the_kernel_sets_the_mask_and_reads_the_count_of_squeezed_bytes():
    def steps(data, out, n):
        pl.set_vec_mask(0, 0xFFFF)
        keep_positive(data, out)
        out[3, 63] = float(pl.get_spr())

    kept, found = X[:3, :16][X[:3, :16] > 0], run(kernel_of(steps)).flatten()
    assert torch.equal(found[: len(kept)], kept)
    assert found[len(kept) :].tolist() == [0] * (255 - len(kept)) + [4 * len(kept)]


def test_fast_mode_keeps_tiles_that_a_vector_function_reaches_from_another():
    @pl.vector_function
    def neighbour(data):
        vf.store_align(data, vf.load_align(data, 1024), vf.create_mask(), 1024 + 64)

    def steps(data, out, n):
        pl.mul(out, data, 2.0)
        neighbour(data)
        pl.add(out, out, 1.0)

    assert torch.equal(run(kernel_of(steps)), X[[0, 0, 2, 3]] * 2 + 1)


@pl.vector_function
def faulty(data, out, n):
    every, rest = vf.create_mask(), vf.unalign_reg_for_store()
    value = vf.load_align(data, 0)
    if n == 0:
        value = vf.load_align(data, n + 1)  # 0
    if n == 1:
        vf.store_align(out, value, every, n << 40)  # 1
    if n == 2:
        value = vf.gather(data, vf.full(-1, dtype=pl.DT_UINT32), every)  # 2
    if n == 3:
        value = vf.load_unalign(vf.load_unalign_init(), data + 1)  # 3
    if n == 4:
        vf.store(out, value, n * 100)  # 4
    if n == 5:
        vf.store_unalign(out, value, rest, 3, post_update=True)
        vf.store_unalign(out + 64, value, rest, 3, post_update=True)  # 5
    vf.store_align(out, value, vf.create_mask(pl.MaskPattern.ALLF), 1 << 30)


def test_a_bad_access_is_a_fault_at_its_line(source_line):
    kernel, misaligned, outside = kernel_of(faulty), "MISALIGNED_ACCESS", "TILE_OUT_OF_BOUNDS"
    for n, kind in enumerate([misaligned, outside, outside, misaligned, "BAD_SHAPE", misaligned]):
        with pytest.raises(AICError) as caught:
            run(kernel, n)
        assert caught.value.diagnostic.kind == kind
        assert source_line(caught.value.diagnostic.location).endswith(f"# {n}")
    assert not run(kernel, 6).any()


def test_ascend_gets_registers_sixteen_bit_loops_and_plain_pointers(for_ascend):
    run(kernel := kernel_of(by_rows), 3)
    text = for_ascend(kernel)
    assert text.index("__ubuf__ uint8_t* ") < text.index("__VEC_SCOPE__ {") < text.index("RegTensor<float> ")
    assert "for (uint16_t row_turn = 0; row_turn < row_turns; ++row_turn)" in text
    assert sorted(["vldas(", "vldus(", "vstus(", "vstas("], key=text.index) == ["vldas(", "vldus(", "vstus(", "vstas("]


MISTAKES = {
    "vf.add(a, 1.0, m)": (errors.ArgumentError, "must be a register"),
    "if vf.gt(a, 0.0, m): pass": (errors.ParserTypeError, "a mask cannot be a condition"),
    "vf.reduce_sum(a, m, datablock=n)": (errors.NotConstantError, "`datablock`"),
    "vf.plus(a, a, m)": (errors.UndefinedVariableError, "`vf` has no attribute `plus`"),
    "vf.add(a, a, a)": (errors.ArgumentError, "must be a mask"),
    "vf.add(a, vf.bit_cast(a, pl.DT_INT32), m)": (errors.DTypeError, "must be a register of DT_FP32"),
    "vf.exp(vf.bit_cast(a, pl.DT_INT32), m)": (errors.DTypeError, "has no `vf_exp` on DT_INT32"),
    "vf.sub(a, a, m, pl.MergeMode.MERGING)": (errors.ArgumentError, "only pl.MergeMode.ZEROING"),
    "b = vf.mul_add_dst(a, a, m)": (errors.ArgumentError, "has no value yet"),
    "vf.astype(a, m, pl.DT_INT8)": (errors.DTypeError, "does not go from DT_FP32 to DT_INT8"),
    "vf.astype(a, m, pl.DT_FP16, pl.CastLayout.TWO)": (errors.ArgumentError, "there is no pl.CastLayout.TWO"),
    "vf.astype(a, m, pl.DT_BF16, round_mode=pl.VFRoundMode.CAST_ODD)": (errors.ArgumentError, "there is no"),
    "vf.gather(data, a, m)": (errors.DTypeError, "use DT_UINT32"),
    "vf.store(out, a, 65)": (errors.ArgumentError, "does not have 65 elements"),
    "vf.store_align(out, m, 32)": (errors.ArgumentError, "ignores this offset"),
    "vf.store_align(a, out, m)": (errors.ArgumentError, "must be a tile"),
    "vf.ad(a, a, m)": (errors.UndefinedVariableError, "is it `add"),
    "a + a": (errors.ParserTypeError, "use vf.add"),
    "pl.add(out, data, data)": (errors.UnsupportedFeatureError, "not supported inside a vector function"),
    "pl.get_spr()": (errors.ParserSyntaxError, "does not work in a vector function"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_at_its_line(mistake, define, source_line):
    text = f"@pl.vector_function\ndef f(data, out, n):\n a, m = vf.load_align(data), vf.create_mask()\n {mistake}"
    with pytest.raises(MISTAKES[mistake][0], match=MISTAKES[mistake][1]) as caught:
        run(kernel_of(define(text)["f"]))
    assert source_line(caught.value.diagnostic.location) == mistake


def test_registers_exist_only_inside_vector_functions_of_the_950():
    leaking = pl.vector_function(lambda data, out, n: vf.load_align(data))
    with pytest.raises(errors.ParserTypeError, match="cannot be returned"):
        run(kernel_of(leaking))
    with pytest.raises(errors.ParserSyntaxError, match="only inside a vector function"):
        run(kernel_of(lambda data, out, n: vf.load_align(data)))
    with pytest.raises(errors.UnsupportedFeatureError, match="cannot run a vector function"):
        run(kernel_of(swapping, arch="a3"))


IN_TEXT = """
@placed(version=1)
def kernel():
    r = register(f32)
    t = tile(ub, f32, [1, 64], ND)
    {body}
"""
MALFORMED = {
    "vf_fill(r, 1.0)": "stands only in a `VectorFunction`",
    "with vector_function: fill(t.at(0), 1.0)": "cannot hold `fill`",
    "with vector_function: return": "cannot hold a `Return`",
    "with vector_function: vf_fill(t.at(0), 1.0)": "must be a register",
    "fill(r, 1.0)": "cannot be a register",
    "for i in threads(4096): pass": "from 1 to 2048 threads",
    "for i in threads(4): vf_fill(r, 1.0)": "stands only in a `VectorFunction`",
}


@pytest.mark.parametrize("body", MALFORMED)
def test_the_verifier_keeps_registers_and_tiles_to_their_regions(body):
    with pytest.raises(InvalidKernelError, match=MALFORMED[body]):
        pipeline.lower(ir.parse(IN_TEXT.format(body=body)))
