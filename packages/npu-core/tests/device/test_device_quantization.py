import math

import pytest
import torch
from torch.testing import assert_close

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="npu")


def test_dtypes_have_torch_npus_numbers_and_torchs_own_are_understood_too(torch_npu):
    names = ["float32", "int4", "hifloat8", "float8_e8m0fnu", "float4_e2m1fn_x2", "float4_e1m2fn_x2"]
    assert [getattr(torch_npu, name) for name in names] == [256, 285, 290, 293, 296, 297]
    for name in ["bool", "uint8", "int64", "uint32", "bfloat16", "float64", "float8_e5m2", "float8_e8m0fnu"]:
        for module in (torch, torch_npu):
            assert torch_npu.npu_dtype_cast(npu([1.0]), getattr(module, name)).dtype == getattr(torch, name)
    with pytest.raises(NotImplementedError, match="float6_e3m2"):
        torch_npu.npu_dtype_cast(npu([1.0]), torch_npu.float6_e3m2)


def test_casts_to_narrow_floats_round_saturate_and_come_back(torch_npu):
    def through(dtype, values):
        codes = torch_npu.npu_dtype_cast(npu(values), dtype)
        assert codes.dtype == torch.uint8
        return torch_npu.npu_dtype_cast(codes, torch.float32, input_dtype=dtype).tolist()

    assert through(torch_npu.float4_e2m1fn_x2, E2M1) == E2M1
    assert through(torch_npu.float4_e2m1fn_x2, [0.25, 0.75, -1.75, 2.5, 3.5, 5, -5.1, 99]) == [0, 1, -2, 2, 4, 4, -6, 6]
    assert through(torch_npu.float4_e1m2fn_x2, [0.3, -9]) == [0.25, -1.75]
    assert through(torch_npu.hifloat8, [1.0625, -300, 2**-22, 1e6]) == [1.125, -256, 2**-22, math.inf]
    assert torch_npu.npu_dtype_cast(npu([0.5, -6]), torch_npu.float4_e2m1fn_x2).tolist() == [0xF1]
    assert torch_npu.npu_dtype_cast(npu([1, -2], torch.int32), torch_npu.int4).tolist() == [0xE1]


def test_a_cast_passes_its_gradient_back_in_the_inputs_dtype(torch_npu):
    x = npu([1, 2]).requires_grad_()
    torch_npu.npu_dtype_cast(x, torch.bfloat16).backward(npu([3, 4], torch.bfloat16))
    assert_close(x.grad, npu([3, 4]))


def test_quantisation_parameters_are_packed_bit_by_bit(torch_npu):
    scale, offset = npu([0.1, -2.0]), npu([1.0, -300.0])
    assert torch_npu.npu_trans_quant_param(scale).tolist() == [0x4000_3DCC_C000, 0x4000_C000_0000]
    assert torch_npu.npu_trans_quant_param(scale, offset).tolist() == [0x4020_3DCC_C000, 0x6000_C000_0000]
    ties = npu([0x3F80_1000, 0x3F80_3000, 0x3F80_1001], torch.int32).view(torch.float32)
    rounded = torch_npu.npu_trans_quant_param(ties, round_mode=1) & 0xFFFF_FFFF
    assert rounded.tolist() == [0x3F80_0000, 0x3F80_4000, 0x3F80_2000]


def test_quantize_divides_or_multiplies_and_saturates(torch_npu):
    x = npu([[1, 3, 1e12], [-1, 5, -1e12]])
    by_row = torch_npu.npu_quantize(x, npu([2, 0.5]), npu([0, 10], torch.int32), torch.quint8, 0)
    assert by_row.tolist() == [[0, 2, 255], [8, 20, 0]]
    assert torch_npu.npu_quantize(x, npu([1]), None, torch.qint32)[:, 2].tolist() == [2**31 - 1, -(2**31)]
    # Without div_mode, axis 0 means the last.
    by_column = torch_npu.npu_quantize(x, npu([2, 0.5, 1]), None, torch.qint8, 0, False)
    assert by_column.tolist() == [[2, 2, 127], [-2, 2, -128]]
    packed = torch_npu.npu_quantize(npu([1, 2, 3, -1, -9, 9, 0, 5]), npu([1]), None, torch.quint4x2, -1, False)
    assert packed.tolist() == [0x5078_F321]


def test_weights_are_packed_lowest_first(torch_npu):
    pack = torch_npu.npu_convert_weight_to_int4pack
    assert pack(npu([[1, 2, 3, -1, -8, 7, 0, 5]], torch.int32)).tolist() == [[0x5078_F321]]
    assert pack(npu([[0.5, -6, 1.7, 5, 8, 0.25, 3, 2]])).view(torch.int32).tolist() == [[0x4500_63F1]]


def test_dynamic_quantisation_fills_the_range_of_each_row(torch_npu):
    x = npu([[254, -100, 3, 1], [0, 0, 0, 0]], torch.float16)
    codes, scale = torch_npu.npu_dynamic_quant(x)
    assert codes.tolist() == [[127, -50, 2, 0], [0] * 4] and scale.tolist() == [2, 0]
    codes, scale = torch_npu.npu_dynamic_quant(x, dst_type=torch.float8_e4m3fn)
    assert codes.float().tolist() == [[448, -176, 5.5, 1.75], [0] * 4]
    assert torch_npu.npu_dynamic_quant(x, quant_mode="pertensor")[1].tolist() == [2]
    assert_close(torch_npu.npu_dynamic_quant(x, quant_mode="perchannel")[1], npu([254, 100, 3, 1]) / 127)
    assert torch_npu.npu_dynamic_quant(x, dst_type=torch_npu.hifloat8, dst_type_max=2)[1].tolist() == [127, 0]
    codes, scale, offset = torch_npu.npu_dynamic_quant_asymmetric(npu([[10, 520, 110]], torch.float16))
    assert codes.tolist() == [[-128, 127, -78]]
    assert_close((scale, offset), (npu([2]), npu([-133])))


def test_each_group_of_rows_has_its_own_smoothing(torch_npu):
    x, smooth = npu([[[127, 0]] * 2] * 2, torch.float16), npu([[1, 1], [9, 9], [2, 2]], torch.float16)
    _, scale = torch_npu.npu_dynamic_quant(x, smooth_scales=smooth, group_index=npu([1, 1, 4], torch.int32))
    assert scale.tolist() == [[1, 2], [2, 2]]
    with pytest.raises(RuntimeError, match="ends at 3, and must end at the number of rows, 4"):
        torch_npu.npu_dynamic_quant(x, smooth_scales=smooth, group_index=npu([1, 1, 3], torch.int32))


def test_mx_scales_follow_each_algorithm_and_are_padded_to_pairs(torch_npu):
    x = torch.zeros(96, dtype=torch.bfloat16, device="npu")
    x[0], x[1], x[64] = 7.5, 0.25, math.inf
    codes, scales = torch_npu.npu_dynamic_mx_quant(x)
    assert scales.tolist() == [[127, 0], [255, 0]] and codes.tolist() == [0x07] + [0] * 47
    assert torch_npu.npu_dynamic_mx_quant(x, round_mode="round")[0][0] == 0x17
    assert torch_npu.npu_dynamic_mx_quant(x, scale_alg=2)[1][0, 0] == 128
    assert torch_npu.npu_dynamic_mx_quant(x, scale_alg=2, dst_type_max=8)[1][0, 0] == 127
    for algorithm, first, exponent in [(0, 448, 121), (1, 240, 122)]:
        codes, scales = torch_npu.npu_dynamic_mx_quant(x, dst_type=torch.float8_e4m3fn, scale_alg=algorithm)
        assert (codes.float()[0], scales[0, 0]) == (first, exponent)
    bounded = torch_npu.npu_dynamic_mx_quant(x, dst_type=torch.float8_e4m3fn, scale_alg=1, max_low_bound=448)
    assert bounded[1].tolist() == [[127, 127], [255, 0]]


def test_mx_blocks_along_another_axis_keep_their_pairs_last(torch_npu):
    x = torch.randn(3, 70, dtype=torch.float16, device="npu")
    codes, scales = torch_npu.npu_dynamic_mx_quant(x, dst_type=torch.float8_e5m2)
    turned = torch_npu.npu_dynamic_mx_quant(x.T, axis=0, dst_type=torch.float8_e5m2)
    assert torch.equal(turned[0].float(), codes.float().T) and torch.equal(turned[1], scales.transpose(0, 1))


def test_kronecker_quantisation_transforms_from_both_sides(torch_npu):
    x = npu([[[1, 2, 3, 4, 5, 6, 7, 0], [0] * 8]], torch.float16)
    swap, doubled_reverse = npu([[0, 1], [1, 0]], torch.float16), 2 * torch.eye(8).flip(0).half().npu()
    codes, scale = torch_npu.npu_kronecker_quant(x, swap, doubled_reverse)
    assert codes.tolist() == [[[0], [0x1234_5670]]] and scale.tolist() == [2]
    codes, scale = torch_npu.npu_kronecker_quant(x, swap, doubled_reverse, 0.5)
    assert codes.tolist() == [[[0], [0x2467_7770]]] and scale.tolist() == [1]
    codes, scale = torch_npu.npu_kronecker_quant(x, swap, doubled_reverse, dst_dtype=torch_npu.float4_e2m1fn_x2)
    assert codes.view(torch.uint8).tolist() == [[0, 0, 0, 0, 0x70, 0x67, 0x56, 0x24]]
    assert scale.view(torch.uint8).tolist() == [[[128, 0]]]


@pytest.mark.parametrize(
    ("chip", "call", "message"),
    [
        ("910B", lambda ops, x: ops.npu_dynamic_mx_quant(x), "npu_dynamic_mx_quant: the Ascend910B.* lacks"),
        ("910B", lambda ops, x: ops.npu_dtype_cast(x, ops.hifloat8), "lacks torch_npu.hifloat8"),
        ("910B", lambda ops, x: ops.npu_dynamic_quant(x, dst_type=torch.float8_e5m2), "dst_type is torch.float8"),
        ("910B", lambda ops, x: ops.npu_dynamic_quant(x, quant_mode="pertensor"), "takes 'pertoken'"),
        ("950", lambda ops, x: ops.npu_dynamic_quant(x.float()), "input is float32"),
        ("950", lambda ops, x: ops.npu_dynamic_quant(x, dst_type=torch.quint4x2), "4 4-bit values.*multiple of 8"),
        ("950", lambda ops, x: ops.npu_dynamic_mx_quant(x, scale_alg=1), "scale_alg is 1"),
        ("950", lambda ops, x: ops.npu_quantize(x, x[0].float(), None, torch.qint8, -1, False), "dtype of input"),
        ("950", lambda ops, x: ops.npu_quantize(x, x[0], None, torch.qint8, 0), r"scales has the shape \(4,\)"),
    ],
)
def test_what_a_chip_refuses_is_refused(torch_npu, monkeypatch, chip, call, message):
    monkeypatch.setenv("NPU_SOC", f"Ascend{chip}")
    with pytest.raises(RuntimeError, match=message):
        call(torch_npu, torch.ones(2, 4, dtype=torch.float16, device="npu"))
