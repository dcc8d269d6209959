"""`softmax(q @ k.T)` in one mixed kernel. Run it with `python matmul_softmax.py`.

Each block's cube core multiplies 64 rows at a time, and hands half of them to each of its two vector cores.
"""

import torch

import pypto_pro.language as pl

ROWS, KEYS, DEPTH = 64, 128, 64
SCORES_READY, SCORES_FREE = 0, 1


def tile(memory, shape, dtype, address, mutex, **options):
    kind = pl.TileType(shape=shape, dtype=dtype, target_memory=memory, **options)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[mutex]).current()


@pl.jit()
def matmul_softmax_kernel(
    q: pl.Tensor[[pl.DYNAMIC, DEPTH], pl.DT_FP16],
    k: pl.Tensor[[KEYS, DEPTH], pl.DT_FP16],
    out: pl.Tensor[[pl.DYNAMIC, KEYS], pl.DT_FP32],
):
    # Both kinds of core run this part. Events guard `scores`, because mutexes stay within one core.
    half = pl.TileType(shape=[ROWS // 2, KEYS], dtype=pl.DT_FP32)
    scores = pl.make_tile(half, addr=0)
    height, step = q.shape[0], pl.get_block_num() * ROWS
    first = pl.get_block_idx() // pl.get_subblock_num() * ROWS

    with pl.section_cube():
        q_staged = tile(pl.MemorySpace.Mat, [ROWS, DEPTH], pl.DT_FP16, 0x0000, 0)
        k_staged = tile(pl.MemorySpace.Mat, [DEPTH, KEYS], pl.DT_FP16, 0x2000, 1, layout=pl.ZN)
        left = tile(pl.MemorySpace.Left, [ROWS, DEPTH], pl.DT_FP16, 0, 2, compact=1)
        right = tile(pl.MemorySpace.Right, [DEPTH, KEYS], pl.DT_FP16, 0, 3)
        product = tile(pl.MemorySpace.Acc, [ROWS, KEYS], pl.DT_FP32, 0, 4, compact=1)
        pl.load(k_staged, k, [0, 0], order=[1, 0])
        pl.move(right, k_staged)
        for row in pl.range(first, height, step):
            rows = pl.min(ROWS, height - row)
            pl.set_validshape(q_staged, [rows, DEPTH])
            pl.set_validshape(left, [rows, DEPTH])
            pl.set_validshape(product, [rows, KEYS])
            pl.load(q_staged, q, [row, 0])
            pl.move(left, q_staged)
            pl.matmul(product, left, right)
            if row > first:
                pl.system.wait_cross_core(pipe=pl.PipeType.FIX, event_id=SCORES_FREE)
            pl.move(scores, product, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)
            pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=SCORES_READY)

    with pl.section_vector():
        result = tile(pl.MemorySpace.Vec, [ROWS // 2, KEYS], pl.DT_FP32, 0x4000, 0)
        scratch = pl.make_tile(half, addr=0x8000)
        column = pl.make_tile(pl.TileType(shape=[ROWS // 2, 1], dtype=pl.DT_FP32, layout=pl.DN), addr=0xC000)
        for row in pl.range(first, height, step):
            # Of an odd number of rows, the first vector core gets one more.
            rows = pl.min(ROWS, height - row)
            upper = (rows + 1) // 2
            start, mine = (0, upper) if pl.get_subblock_idx() == 0 else (upper, rows - upper)
            pl.set_validshape(scores, [mine, KEYS])
            pl.set_validshape(result, [mine, KEYS])
            pl.set_validshape(column, [mine, 1])
            pl.system.wait_cross_core(pipe=pl.PipeType.V, event_id=SCORES_READY)
            pl.maximum(column, scores, scratch, dim=0)
            pl.expand_sub(result, scores, column)
            if row + step < height:
                pl.system.set_cross_core(pipe=pl.PipeType.V, event_id=SCORES_FREE)
            pl.exp(result, result)
            pl.sum(column, result, scratch)
            pl.expand_div(result, result, column)
            pl.store(out, result, [row + start, 0])


def main(block_dim=4):
    q, k = torch.randn(555, DEPTH).half(), torch.randn(KEYS, DEPTH).half()
    out = torch.empty(555, KEYS, device="npu")
    matmul_softmax_kernel[None, block_dim](q.npu(), k.npu(), out)
    torch.npu.synchronize()
    torch.testing.assert_close(out.cpu(), (q.double() @ k.double().T).softmax(dim=1).float())
    print(f"matmul and softmax on {block_dim} blocks match torch")


if __name__ == "__main__":
    main()
