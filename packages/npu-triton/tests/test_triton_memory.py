import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core import ir, pipeline
from npu_core.errors import AICError
from npu_triton.errors import CompilationError


def lowered(kernel, *args, **kwargs):
    """The instructions that a kernel becomes, with the target `ascend` able to write them."""
    options = pipeline.Options(target="ascend")
    placed = pipeline.lower(ir.parse(kernel.warmup(*args, **kwargs).asm["logical"]), options)
    pipeline.generate(placed, options)
    return {call.op for call in ir.calls(placed.body)}


@triton.jit
def embed(table, ids, out, count, width, COLS: tl.constexpr):
    row, col = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, COLS)[None, :]
    token = tl.load(ids + row, mask=row < count, other=-1)[:, None]
    values = tl.load(table + token * width + col, mask=(token >= 0) & (col < width), other=-1.0)
    tl.store(out + row[:, None] + col * count, values, mask=(row[:, None] < count) & (col < width))


def test_looked_up_rows_and_transposed_stores_are_transfers():
    table, ids = torch.randn(50, 21), torch.randint(-1, 50, (19,))
    args = table.npu(), ids.npu(), torch.empty(21, 19, device="npu"), 19, 21, 32
    embed[(3,)](*args)
    assert torch.equal(args[2].cpu().T, table[ids].where(ids[:, None] >= 0, -1))
    assert lowered(embed, *args).isdisjoint({"gather_gm", "scatter_gm"})


def test_a_block_pointer_pads_on_every_side():
    @triton.jit
    def kernel(x, out, rows, cols):
        window = tl.make_block_ptr(x, (rows, cols), (cols, 1), (-2, -3), (8, 16), (1, 0))
        for step in range(3):
            at = (step * 8 + tl.arange(0, 8))[:, None] * 16 + tl.arange(0, 16)[None, :]
            tl.store(out + at, tl.load(window, boundary_check=(0, 1), padding_option="zero"))
            window = tl.advance(window, (4, 5))

    x, out = torch.randn(10, 20), torch.empty(3, 8, 16, device="npu")
    kernel[(1,)](x.npu(), out, 10, 20)
    padded = torch.nn.functional.pad(x, (3, 16, 2, 8))
    assert torch.equal(out.cpu(), torch.stack([padded[4 * step :, 5 * step :][:8, :16] for step in range(3)]))


def test_pointers_from_a_table_of_addresses_are_followed_and_checked():
    @triton.jit
    def kernel(addresses, out, count):
        source = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        at = tl.arange(0, 8)
        tl.store(out + tl.program_id(0) * 8 + at, tl.load(source + at, mask=at < count))

    tensors, out = [torch.randn(8, device="npu") for _ in range(2)], torch.empty(2, 8, device="npu")
    addresses = torch.tensor([tensors[1].data_ptr() + 8, tensors[0].data_ptr()], device="npu")
    kernel[(2,)](addresses, out, 6)
    assert torch.equal(out[:, :6], torch.stack([tensors[1][2:], tensors[0][:6]]))
    with pytest.raises(AICError, match="GM_OUT_OF_BOUNDS"):
        kernel[(2,)](addresses.clone(), out, 7)


@triton.jit
def copy(x, out, start, count, BLOCK: tl.constexpr):
    at = start + tl.arange(0, BLOCK)
    tl.store(out + at - start, tl.load(x + at, mask=at < count))


def test_a_read_past_the_end_and_an_overflowing_mask_stop_the_launch(refusal):
    x, out = torch.zeros(100, device="npu"), torch.empty(128, device="npu")
    message, line = refusal(AICError, copy, x, out, 0, 128, 128)
    assert "`x`" in message and "tl.load(x + at" in line
    assert "overflows int32" in refusal(AICError, copy, x, out, 2**31 - 100, 100, 128)[0]


def test_the_older_chips_lack_wide_unsigned_integers(refusal, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B3")
    x = torch.empty(128, dtype=torch.uint32, device="npu")
    assert refusal(CompilationError, copy, x, x, 0, 128, 128)[0] == "the Ascend910B3 has no uint32"


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2, 24])
def test_a_block_that_fills_ub_runs_in_strips_or_through_gm(rows, monkeypatch):
    @triton.jit
    def kernel(x_ptr, y_ptr, sums, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
        row, col = tl.arange(0, ROWS), tl.arange(0, COLS)[None, :]
        at = row[:, None] * cols + col
        x = tl.load(x_ptr + at, mask=col < cols, other=1.0)
        x += tl.load(y_ptr + at, mask=col < cols)
        tl.store(y_ptr + at, x, mask=col < cols)
        tl.store(sums + row, tl.sum(x, 1))

    monkeypatch.setenv("NPU_SOC", "Ascend910B3")
    width = 18432 // rows
    x, y = torch.randint(9, (2, rows, width - 5)).float()
    result, sums = y.npu(), torch.empty(rows, device="npu")
    kernel[(1,)](x.npu(), result, sums, width - 5, rows, width)
    assert torch.equal(result.cpu(), x + y)
    assert torch.equal(sums.cpu(), (x + y).sum(1) + 5)


@triton.jit
def product(a, b, c, counts, start):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros([16, 16], tl.float32)
    for step in range(start, tl.sum(tl.load(counts + tl.arange(0, 2)))):
        total += tl.dot(tl.load(a + step * 256 + at), tl.load(b + step * 256 + at).T)
    tl.store(c + at, total)


def test_a_loop_of_products_stays_on_the_cube_unit_even_if_a_reduction_bounds_it():
    a, b = torch.randint(-3, 4, (2, 3, 16, 16)).half()
    args = a.npu(), b.npu(), torch.empty(16, 16, device="npu"), torch.tensor([1, 2], dtype=torch.int32).npu()
    product[(1,)](*args, 0)
    assert torch.equal(args[2].cpu(), (a.float() @ b.float().mT).sum(0))
    product[(1,)](*args, 3)
    assert not args[2].any()
    assert lowered(product, *args, 0).isdisjoint({"add", "transpose"})
