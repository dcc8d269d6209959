"""Softmax over rows of up to 1,024 elements, with tails in both directions. Run it with `python softmax.py`."""

import torch

import pypto_pro.language as pl

ROWS, MAX_COLS = 8, 1024
TILE_BYTES = ROWS * MAX_COLS * 4
Matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32]


def softmax_rows(out, scores, column, scratch):
    """A helper is plain Python, and is inlined where the kernel calls it."""
    pl.maximum(column, scores, scratch, dim=0)
    pl.expand_sub(out, scores, column)
    pl.exp(out, out)
    pl.sum(column, out, scratch)
    pl.expand_div(out, out, column)


@pl.jit()
def softmax_kernel(x: Matrix, out: Matrix):
    tile = pl.TileType(shape=[ROWS, MAX_COLS], dtype=pl.DT_FP32)
    inputs = pl.make_tile_group(type=tile, addrs=0, mutex_ids=[0, 1])
    outputs = pl.make_tile_group(type=tile, addrs=2 * TILE_BYTES, mutex_ids=[2, 3])
    # Only the vector pipe touches these two, so they need no mutex.
    scratch = pl.make_tile(tile, addr=4 * TILE_BYTES)
    column = pl.make_tile(pl.TileType(shape=[ROWS, 1], dtype=pl.DT_FP32, layout=pl.DN), addr=5 * TILE_BYTES)

    with pl.section_vector():
        height, width = x.shape
        for row in pl.range(pl.get_block_idx() * ROWS, height, pl.get_block_num() * ROWS):
            rows = pl.min(ROWS, height - row)
            scores, result = inputs.next(), outputs.next()
            pl.set_validshape(scores, [rows, width])
            pl.set_validshape(result, [rows, width])
            pl.set_validshape(column, [rows, 1])
            pl.load(scores, x, [row, 0])
            softmax_rows(result, scores, column, scratch)
            pl.store(out, result, [row, 0])


def main(block_dim=8):
    x = 4 * torch.randn(1001, 333)
    out = torch.empty_like(x, device="npu")
    softmax_kernel[None, block_dim](x.npu(), out)
    torch.npu.synchronize()
    torch.testing.assert_close(out.cpu(), x.softmax(dim=1))
    print(f"softmax on {block_dim} blocks matches torch")


if __name__ == "__main__":
    main()
