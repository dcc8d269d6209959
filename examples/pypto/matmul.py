"""A matrix product of any size, tiled along K on the cube cores. Run it with `python matmul.py`."""

import torch

import pypto_pro.language as pl

TILE = 128
Half = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16]
Single = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32]


def pair(memory, address, first_mutex, dtype=pl.DT_FP16):
    """Two tiles that take turns. `compact` packs a tail by its valid shape, as the cube unit expects."""
    kind = pl.TileType(shape=[TILE, TILE], dtype=dtype, target_memory=memory, compact=1)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[first_mutex, first_mutex + 1])


def fetch(staging, operands, tensor, offsets, shape):
    """Bring one block of a matrix from GM through L1 to the cube unit."""
    staged, operand = staging.next(), operands.next()
    pl.set_validshape(staged, shape)
    pl.set_validshape(operand, shape)
    pl.load(staged, tensor, offsets)
    pl.move(operand, staged)
    return operand


@pl.jit()
def matmul_kernel(a: Half, b: Half, out: Single):
    a_staging = pair(pl.MemorySpace.Mat, 0x00000, 0)
    b_staging = pair(pl.MemorySpace.Mat, 0x10000, 2)
    lefts = pair(pl.MemorySpace.Left, 0, 4)
    rights = pair(pl.MemorySpace.Right, 0, 6)
    sums = pair(pl.MemorySpace.Acc, 0, 8, pl.DT_FP32)

    with pl.section_cube():
        (m, k), n = a.shape, b.shape[1]
        across = (n + TILE - 1) // TILE
        for block in pl.range(pl.get_block_idx(), (m + TILE - 1) // TILE * across, pl.get_block_num()):
            row, col = block // across * TILE, block % across * TILE
            rows, cols = pl.min(TILE, m - row), pl.min(TILE, n - col)
            total = sums.next()
            pl.set_validshape(total, [rows, cols])
            for start in pl.range(0, k, TILE):
                depth = pl.min(TILE, k - start)
                left = fetch(a_staging, lefts, a, [row, start], [rows, depth])
                right = fetch(b_staging, rights, b, [start, col], [depth, cols])
                if start == 0:
                    pl.matmul(total, left, right)
                else:
                    pl.matmul_acc(total, total, left, right)
            pl.store(out, total, [row, col])


def main(block_dim=8):
    a, b = torch.randn(300, 500).half(), torch.randn(500, 333).half()
    out = torch.empty(300, 333, device="npu")
    matmul_kernel[None, block_dim](a.npu(), b.npu(), out)
    torch.npu.synchronize()
    torch.testing.assert_close(out.cpu(), (a.double() @ b.double()).float(), rtol=1e-5, atol=2e-4)
    print(f"matmul on {block_dim} blocks matches torch")


if __name__ == "__main__":
    main()
