"""Matrix products and mixed kernels. The inputs are small integers, so every result is exact."""

import pytest
import torch

import pypto_pro.language as pl

Space = pl.MemorySpace
M, K, N = 32, 64, 48


def tile(memory, shape, dtype, address, mutex, **options):
    kind = pl.TileType(shape=shape, dtype=dtype, target_memory=memory, **options)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[mutex]).current()


def integers(*shape, dtype=torch.float16):
    return torch.randint(-3, 4, shape).to(dtype)


def staged(tensor, shape, address, mutex):
    result = tile(Space.Mat, shape, tensor.dtype, address, mutex)
    pl.load(result, tensor, [0, 0])
    return result


def test_bias_k_slices_and_phases_with_relu_and_conversion_on_the_way_out():
    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K], pl.DT_FP16],
        b: pl.Tensor[[K, N], pl.DT_FP16],
        bias: pl.Tensor[[1, N], pl.DT_FP16],
        out: pl.Tensor[[M, N], pl.DT_FP16],
    ):
        with pl.section_cube():
            whole_a, whole_b = staged(a, [M, K], 0, 0), staged(b, [K, N], 0x2000, 1)
            left, right = tile(Space.Left, [M, 32], pl.DT_FP16, 0, 2), tile(Space.Right, [32, N], pl.DT_FP16, 0, 3)
            row, total = tile(Space.Bias, [1, N], pl.DT_FP32, 0, 4), tile(Space.Acc, [M, N], pl.DT_FP32, 0, 5)
            pl.move(row, staged(bias, [1, N], 0x4000, 6))
            pl.system.set_mm_layout_transform(enabled=True)
            for start in pl.range(0, K, 32):
                pl.move(left, whole_a, offset=[0, start])
                pl.move(right, whole_b, offset=[start, 0])
                if start == 0:
                    pl.matmul(total, left, right, row, phase=pl.AccPhase.Partial)
                else:
                    pl.matmul_acc(total, total, left, right, phase=pl.AccPhase.Final)
            pl.store(out, total, [0, 0], relu_pre_mode=pl.ReluPreMode.NormalRelu, phase=pl.STPhase.Final)

    a, b, bias, out = integers(M, K), integers(K, N), integers(1, N), torch.empty(M, N, dtype=torch.half, device="npu")
    kernel(a.npu(), b.npu(), bias.npu(), out)
    assert torch.equal(out.cpu().float(), (a.float() @ b.float() + bias).relu())


def test_strides_that_were_set_go_with_the_axes_of_the_tile_in_a_transposing_load():
    @pl.jit()
    def kernel(
        a: pl.Tensor[[M, K], pl.DT_FP16], b: pl.Tensor[[2 * N, K], pl.DT_FP16], out: pl.Tensor[[M, N], pl.DT_FP32]
    ):
        with pl.section_cube():
            turned, total = (
                tile(Space.Mat, [K, N], pl.DT_FP16, 0x2000, 1, layout=pl.ZN),
                tile(Space.Acc, [M, N], pl.DT_FP32, 0, 4),
            )
            left, right = tile(Space.Left, [M, K], pl.DT_FP16, 0, 2), tile(Space.Right, [K, N], pl.DT_FP16, 0, 3)
            pl.set_stride(b, [1, 2 * K])
            pl.load(turned, b, [1, 0], order=[1, 0])
            pl.move(left, staged(a, [M, K], 0, 0))
            pl.move(right, turned)
            pl.matmul(total, left, right)
            pl.store(out, total, [0, 0])

    a, b, out = integers(M, K), integers(2 * N, K), torch.empty(M, N, device="npu")
    kernel(a.npu(), b.npu(), out)
    assert torch.equal(out.cpu(), a.float() @ b[1::2].T.float())


@pytest.mark.parametrize("soc", ["Ascend950", "Ascend910B"])
def test_int8_products_on_both_generations(soc, monkeypatch):
    monkeypatch.setenv("NPU_SOC", soc)

    @pl.jit()
    def kernel(a: pl.Tensor[[M, K], pl.DT_INT8], b: pl.Tensor[[K, K], pl.DT_INT8], out: pl.Tensor[[M, K], pl.DT_INT32]):
        with pl.section_cube():
            left, right = tile(Space.Left, [M, K], pl.DT_INT8, 0, 2), tile(Space.Right, [K, K], pl.DT_INT8, 0, 3)
            total = tile(Space.Acc, [M, K], pl.DT_INT32, 0, 4)
            pl.move(left, staged(a, [M, K], 0, 0))
            pl.move(right, staged(b, [K, K], 0x2000, 1))
            pl.matmul(total, left, right)
            pl.store(out, total, [0, 0])

    a, b = integers(M, K, dtype=torch.int8), integers(K, K, dtype=torch.int8)
    out = torch.empty(M, K, dtype=torch.int32, device="npu")
    kernel(a.npu(), b.npu(), out)
    assert torch.equal(out.cpu(), a.int() @ b.int())


def test_vector_cores_insert_a_transposed_factor_and_share_the_columns_of_the_product():
    @pl.jit()
    def kernel(
        a_turned: pl.Tensor[[K, M], pl.DT_FP16], b: pl.Tensor[[K, N], pl.DT_FP16], out: pl.Tensor[[M, N], pl.DT_FP32]
    ):
        shared = pl.make_tile(pl.TileType([M, K], pl.DT_FP16, Space.Mat, layout=pl.ZN), addr=0)
        share = pl.make_tile(pl.TileType([M, 32], pl.DT_FP32), addr=0x4000)
        with pl.section_vector():
            mine = pl.get_subblock_idx()
            rows = tile(Space.Vec, [K, M // 2], pl.DT_FP16, 0, 0)
            fractals = tile(Space.Vec, [K, M // 2], pl.DT_FP16, 0x1000, 1, layout=pl.NZ, compact=2)
            pl.load(rows, a_turned, [0, mine * M // 2])
            pl.move(fractals, rows)
            pl.insert(shared, fractals, [0, mine * M // 2])
            pl.system.set_cross_core(pipe=pl.PipeType.MTE3, event_id=0)
            pl.system.wait_cross_core(pipe=pl.PipeType.MTE3, event_id=1)
            pl.set_validshape(share, [M, 32 if mine == 0 else N - 32])
            pl.store(out, share, [0, mine * 32])
        with pl.section_cube():
            left, right = tile(Space.Left, [M, K], pl.DT_FP16, 0, 2), tile(Space.Right, [K, N], pl.DT_FP16, 0, 3)
            total = tile(Space.Acc, [M, N], pl.DT_FP32, 0, 4)
            pl.move(right, staged(b, [K, N], 0x2000, 1))
            pl.system.wait_cross_core(pipe=pl.PipeType.MTE1, event_id=0)
            pl.move(left, shared)
            pl.matmul(total, left, right)
            pl.move(share, total, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitN)
            pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=1)

    a, b, out = integers(M, K), integers(K, N), torch.empty(M, N, device="npu")
    kernel(a.T.contiguous().npu(), b.npu(), out)
    assert torch.equal(out.cpu(), a.float() @ b.float())


def test_each_block_of_a_mixed_kernel_has_one_cube_core_two_vector_cores_and_its_own_scalar_buffer():
    @pl.jit()
    def kernel(out: pl.Tensor[[pl.DYNAMIC, 4], pl.DT_FP32]):
        message = pl.struct("Message", ready=False, block=0, weights=[0.0, 0.0])
        with pl.section_cube():
            message.block, message.weights = pl.get_block_idx(), [0.5, pl.get_subblock_num()]
            pl.ssbuf_store(message, 32)
            pl.system.set_cross_core(pipe=pl.PipeType.S, event_id=3)
        with pl.section_vector():
            pl.system.wait_cross_core(pipe=pl.PipeType.S, event_id=3)
            pl.ssbuf_load(message, 32)
            me = pl.get_block_idx()
            out[me, 0], out[me, 1] = message.block, message.weights[0] + message.weights[1]
            out[me, 2], out[me, 3] = pl.get_subblock_idx(), pl.get_block_num() * pl.get_subblock_num()

    out = torch.empty(6, 4, device="npu")
    kernel[None, 3](out)
    assert out.tolist() == [[core // 2, 1.5, core % 2, 6] for core in range(6)]
