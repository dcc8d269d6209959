"""Adds two matrices of any size, with double buffering. Run it with `python add.py`."""

import torch

import pypto_pro.language as pl

ROWS, COLS = 32, 256
TILE_BYTES = ROWS * COLS * 2
Matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16]


@pl.jit()
def add_kernel(x: Matrix, y: Matrix, out: Matrix):
    tile = pl.TileType(shape=[ROWS, COLS], dtype=pl.DT_FP16)
    # Two tiles take turns in each group. Their mutexes let one be loaded while the other is in use.
    x_tiles = pl.make_tile_group(type=tile, addrs=0, mutex_ids=[0, 1])
    y_tiles = pl.make_tile_group(type=tile, addrs=2 * TILE_BYTES, mutex_ids=[2, 3])
    sums = pl.make_tile_group(type=tile, addrs=4 * TILE_BYTES, mutex_ids=[4, 5])

    with pl.section_vector():
        height, width = x.shape
        for row in pl.range(pl.get_block_idx() * ROWS, height, pl.get_block_num() * ROWS):
            for col in pl.range(0, width, COLS):
                a, b, c = x_tiles.next(), y_tiles.next(), sums.next()
                valid = [pl.min(ROWS, height - row), pl.min(COLS, width - col)]
                pl.set_validshape(a, valid)
                pl.set_validshape(b, valid)
                pl.set_validshape(c, valid)
                pl.load(a, x, [row, col])
                pl.load(b, y, [row, col])
                pl.add(c, a, b)
                pl.store(out, c, [row, col])


def main(block_dim=8):
    x, y = (torch.randn(500, 1000, dtype=torch.float16) for _ in range(2))
    out = torch.empty_like(x, device="npu")
    add_kernel[None, block_dim](x.npu(), y.npu(), out)
    torch.npu.synchronize()
    torch.testing.assert_close(out.cpu(), x + y, rtol=0, atol=0)
    print(f"add on {block_dim} blocks matches torch")


if __name__ == "__main__":
    main()
