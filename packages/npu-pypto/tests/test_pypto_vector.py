"""The vector instructions and the transfers, against torch."""

import math

import pytest
import torch

import pypto_pro.language as pl

ROWS, COLS = 8, 32
DTYPES = {torch.float32: pl.DT_FP32, torch.float16: pl.DT_FP16, torch.int32: pl.DT_INT32}


def tile(slot, dtype=pl.DT_FP32, shape=(ROWS, COLS), **options):
    kind = pl.TileType(shape=shape, dtype=dtype, **options)
    return pl.make_tile_group(type=kind, addrs=slot * 0x1000, mutex_ids=[slot]).current()


def apply_each(steps, at, x, y, out, dtype):
    """Unrolls over `steps`. Each gets a result tile that starts as `y`, then `x`, `y` and a scratch tile."""
    if at < len(steps):
        result, a, b = tile(0, dtype), tile(1, dtype), tile(2, dtype)
        pl.load(result, y, [0, 0])
        pl.load(a, x, [0, 0])
        pl.load(b, y, [0, 0])
        steps[at](result, a, b, tile(3, dtype))
        pl.store(out, result, [at, 0, 0])
        apply_each(steps, at + 1, x, y, out, dtype)


def check(cases, x, y, **tolerances):
    dtype, steps = DTYPES[x.dtype], [step for step, _ in cases]
    Matrix = pl.Tensor[[ROWS, COLS], dtype]

    @pl.jit()
    def kernel(x: Matrix, y: Matrix, out: pl.Tensor[[pl.DYNAMIC, ROWS, COLS], dtype]):
        with pl.section_vector():
            apply_each(steps, 0, x, y, out, dtype)

    out = torch.empty(len(cases), ROWS, COLS, dtype=x.dtype, device="npu")
    kernel(x.npu(), y.npu(), out)
    expected = torch.stack([result.expand(ROWS, COLS).to(x.dtype) for _, result in cases])
    torch.testing.assert_close(out.cpu(), expected, **tolerances)


@pytest.fixture
def x():
    return torch.randn(ROWS, COLS, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def y():
    return torch.rand(ROWS, COLS, generator=torch.Generator().manual_seed(1)) + 0.5


def test_arithmetic(x, y):
    cases = [
        (lambda out, a, b, tmp: pl.sub(out, a, b), x - y),
        (lambda out, a, b, tmp: pl.mul(out, a, 3), x * 3),
        (lambda out, a, b, tmp: pl.div(out, a, b), x / y),
        (lambda out, a, b, tmp: pl.maximum(out, a, b), x.maximum(y)),
        (lambda out, a, b, tmp: pl.minimum(out, a, 0.25), x.clamp(max=0.25)),
        (lambda out, a, b, tmp: pl.neg(out, a), -x),
        (lambda out, a, b, tmp: pl.abs(out, a), x.abs()),
        (lambda out, a, b, tmp: pl.log(out, b), y.log()),
        (lambda out, a, b, tmp: pl.sqrt(out, b), y.sqrt()),
        (lambda out, a, b, tmp: pl.rsqrt(out, b), y.rsqrt()),
        (lambda out, a, b, tmp: pl.recip(out, b), 1 / y),
        (lambda out, a, b, tmp: pl.addc(out, a, b, a), x + y + x),
        (lambda out, a, b, tmp: pl.axpy(out, a, 2.5), y + 2.5 * x),
        (lambda out, a, b, tmp: pl.sub_relu(out, a, b), (x - y).relu()),
        (lambda out, a, b, tmp: pl.mul_add_dst(out, a, b), x * y + y),
        (lambda out, a, b, tmp: pl.fused_mul_add_relu(out, b, a), (y * y + x).relu()),
    ]
    check(cases, x, y)


def test_integers(x, y):
    x, y = (x * 1000).int(), (y * 4).int()
    cases = [
        (lambda out, a, b, tmp: pl.and_(out, a, 0xFF), x & 0xFF),
        (lambda out, a, b, tmp: pl.xor(out, a, b, tmp), x ^ y),
        (lambda out, a, b, tmp: pl.shl(out, a, b), x << y),
        (lambda out, a, b, tmp: pl.shr(out, a, b), x >> y),
        (lambda out, a, b, tmp: pl.div(out, a, b), x.div(y, rounding_mode="trunc")),
        (lambda out, a, b, tmp: pl.fill_index(out, 5), torch.cat([torch.arange(5, 5 + COLS)[None], y[1:]])),
    ]
    check(cases, x, y)


def test_comparisons_make_masks_for_select(x, y):
    def chosen_by(compare):
        def step(out, a, b, tmp):
            mask = tile(4, pl.DT_UINT8)
            compare(mask, a, b)
            pl.select(out, mask, a, -9.0, tmp)

        return step

    x, y = x.round().half(), y.round().half()
    names = ("eq", "ne", "lt", "le", "gt", "ge")
    check([(chosen_by(getattr(pl, name)), x.where(getattr(x, name)(y), -9)) for name in names], x, y, rtol=0, atol=0)


def test_reductions_and_expansions_along_both_axes(x, y):
    def through(reduce, expand, dim):
        def step(out, a, b, tmp):
            line = tile(4, shape=[ROWS, 1], layout=pl.DN) if dim == 0 else tile(4, shape=[1, COLS])
            reduce(line, a, tmp, dim=dim)
            expand(out, b, line, dim=dim)

        return step

    cases = [
        (through(reduce, expand, dim), combine(y, fold(x, 1 - dim, keepdim=True)))
        for dim in (0, 1)
        for reduce, expand, fold, combine in [
            (pl.sum, pl.expand_mul, torch.sum, torch.mul),
            (pl.maximum, pl.expand_div, torch.amax, torch.div),
            (pl.minimum, pl.expand_sub, torch.amin, torch.sub),
        ]
    ]
    check(cases, x, y)


def test_valid_shapes_slices_and_padding(x, y):
    def padded(out, a, b, tmp):
        pl.set_validshape(a, [3, 5])
        pl.fillpad(tile(0, pad=pl.TilePad.min), a)

    def partial(out, a, b, tmp):
        pl.set_validshape(a, [3, 5])
        pl.partadd(out, a, b)

    def sliced(out, a, b, tmp):
        pl.set_validshape(a, [5, COLS])
        pl.move(out[1:, 8:], a[2:7, 16:][:, 8:])

    def element(out, a, b, tmp):
        out[2, 3] = pl.getval(a, COLS + 1)

    expected = [torch.full_like(x, -math.inf), y.clone(), y.clone(), y.clone()]
    expected[0][:3, :5] = x[:3, :5]
    expected[1][:3, :5] += x[:3, :5]
    expected[2][1:4, 8:16] = x[2:5, 24:]
    expected[3][2, 3] = x[1, 1]
    check(list(zip((padded, partial, sliced, element), expected, strict=True)), x, y)


def test_casts_round_as_their_mode_says(y):
    def rounded(mode):
        def step(out, a, b, tmp):
            whole = tile(4, pl.DT_INT32)
            pl.cast(whole, a, mode=mode)
            pl.cast(out, whole)

        return step

    x = (torch.arange(ROWS * COLS).view(ROWS, COLS) - 100) / 4
    modes = pl.RoundMode
    cases = {
        modes.CAST_RINT: x.round(),
        modes.CAST_NONE: x.trunc(),
        modes.CAST_ROUND: (x.abs() + 0.5).floor() * x.sign(),
        modes.CAST_FLOOR: x.floor(),
        modes.CAST_CEIL: x.ceil(),
        modes.CAST_TRUNC: x.trunc(),
    }
    check([(rounded(mode), result) for mode, result in cases.items()], x, y, rtol=0, atol=0)


def test_transpose_argmax_and_widening_axpy(x):
    @pl.jit()
    def kernel(
        x: pl.Tensor[[ROWS, COLS], pl.DT_FP32],
        turned: pl.Tensor[[COLS, ROWS], pl.DT_FP32],
        best: pl.Tensor[[ROWS], pl.DT_INT32],
    ):
        a, half, result = tile(0), tile(1, pl.DT_FP16), tile(2, shape=[COLS, ROWS])
        column = tile(3, pl.DT_INT32, [ROWS, 1], layout=pl.DN)
        pl.load(a, x, [0, 0])
        pl.argmax(column, a, tile(4))
        pl.store(best, column, [0])
        pl.cast(half, a, mode=pl.RoundMode.CAST_RINT)
        pl.axpy(a, half, 3.0)
        pl.transpose(result, a)
        pl.store(turned, result, [0, 0])

    turned, best = torch.empty(COLS, ROWS, device="npu"), torch.empty(ROWS, dtype=torch.int32, device="npu")
    kernel(x.npu(), turned, best)
    assert torch.equal(turned.cpu(), (x + 3 * x.half().float()).T)
    assert best.tolist() == x.argmax(1).tolist()


def test_axes_tile_offsets_pointers_and_strides():
    @pl.jit()
    def kernel(x: pl.Tensor[[16, 3, 64], pl.DT_FP32], raw: pl.Ptr[pl.DT_UINT8], out: pl.Tensor[[32, COLS], pl.DT_FP32]):
        a = tile(0)
        pl.load_tile(a, x, [1, 2, 1], order=[0, 2])
        pl.store_tile(out, a, [0, 0])
        floats = pl.make_ptr(raw + 16, pl.DT_FP32)
        pl.load(a, pl.make_tensor(pl.addptr(floats, 4), [ROWS, COLS], [100, 1]), [0, 0])
        pl.store_tile(out, a, [1, 0])
        rows = pl.make_tensor(x, [48, 64])
        for turn in pl.range(2):
            pl.load(a, rows, [1, 8])
            pl.store_tile(out, a, [2 + turn, 0])
            pl.set_stride(rows, [128, 1])

    x = torch.randn(16, 3, 64)
    out = torch.empty(32, COLS, device="npu")
    kernel(x.npu(), x.npu(), out)
    rows = x.view(48, 64)
    expected = [x[8:, 2, 32:], x.as_strided((ROWS, COLS), (100, 1), 8), rows[1:9, 8:40], rows[1:17:2, 8:40]]
    assert torch.equal(out.cpu(), torch.cat(expected))


def test_tiles_of_a_group_at_one_address_can_share_out_its_columns(x, on_tiles):
    def step(whole):
        pair = pl.make_tile_group(type=pl.TileType([ROWS, COLS], pl.DT_FP32), addrs=[0, 0], mutex_ids=[0, 1])
        pl.neg(pair[0][:, :16], pair[0][:, :16])
        pl.abs(pair[1][:, 16:], pair[1][:, 16:])

    assert torch.equal(on_tiles(step, x)[0], torch.cat([-x[:, :16], x[:, 16:].abs()], 1))


def test_signed_and_unsigned_integers_pass_as_each_other():
    @pl.jit()
    def kernel(x: pl.Tensor[[8], pl.DT_INT32], out: pl.Tensor[[8], pl.DT_UINT32]):
        bits = tile(0, pl.DT_UINT32, [1, 8])
        pl.load(bits, x, [0])
        pl.shr(bits, bits, 28)
        pl.store(out, bits, [0])

    x = torch.arange(-4, 4, dtype=torch.int32).npu()
    kernel(x, x)
    assert x.tolist() == [15] * 4 + [0] * 4


def test_atomic_stores_of_all_blocks_add_up_before_sync_all_lets_go():
    @pl.jit()
    def kernel(total: pl.Tensor[[ROWS, COLS], pl.DT_INT32], seen: pl.Tensor[[pl.DYNAMIC], pl.DT_INT32]):
        mine = tile(0, pl.DT_INT32)
        pl.expands(mine, pl.get_block_idx() + 1)
        pl.store(total, mine, [0, 0], atomic=pl.AtomicType.AtomicAdd)
        pl.system.sync_all(core_type=pl.SyncCoreType.AIV_ONLY)
        pl.system.dcci(total, [7, 31], cache_line=pl.CacheLine.SINGLE_CACHE_LINE)
        seen[pl.get_block_idx()] = total[7, 31]

    total, seen = (torch.zeros(shape, dtype=torch.int32, device="npu") for shape in ((ROWS, COLS), (10,)))
    kernel[None, 10](total, seen)
    assert seen.tolist() == [55] * 10
