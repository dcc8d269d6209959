import math

import pytest
import torch
from torch.testing import assert_close

from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, HIFLOAT8, INT4
from npu_core.device.operators.encoding import decode

NAN = math.nan


def on_npu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


@pytest.fixture
def x():
    return on_npu([[1.0], [2.0], [3.0]]).requires_grad_()


@pytest.fixture
def experts():
    return on_npu([[3, 0], [1, 3], [3, 1]], torch.int32)


def test_tokens_go_to_their_experts_and_come_back(torch_npu, x, experts):
    probs = on_npu([[0.5, 0.25], [0.0, 1.0], [2.0, 4.0]]).requires_grad_()
    copies, rows = torch_npu.npu_moe_token_permute(x, experts, num_out_tokens=-1)
    assert (copies.flatten().tolist(), rows.tolist()) == ([1, 2, 3, 1, 2], [3, 0, 1, 4, 5, 2])
    merged = torch_npu.npu_moe_token_unpermute(copies, rows, probs)
    assert merged.flatten().tolist() == [0.75, 2, 12]
    merged.sum().backward()
    assert (x.grad.flatten().tolist(), probs.grad.tolist()) == ([0.75, 1, 4], [[1, 1], [2, 2], [0, 3]])


def test_a_row_with_no_weight_is_not_read(torch_npu):
    rows = on_npu([0, 1], torch.int32)
    assert torch_npu.npu_moe_token_unpermute(on_npu([[2.0], [NAN]]), rows, on_npu([[3.0, 0.0]])).item() == 6


@pytest.mark.parametrize(
    ("options", "rows", "row_map", "counts"),
    [
        ({}, [1, 2, 3, 1, 2, 3], [3, 0, 1, 4, 5, 2], [1, 3, 3, 6]),
        ({"active_num": 2, "row_idx_type": 1, "expert_tokens_num_type": 1}, [1, 2], [1, 2, 5, 0, 3, 4], [1, 2, 0, 3]),
        (
            {"active_expert_range": [1, 3], "expert_tokens_num_type": 2},
            [2, 3, NAN, NAN, NAN, NAN],
            [-1, -1, 0, -1, -1, 1],
            [[1, 2], [0, 0], [-1, -1], [-1, -1]],
        ),
        (
            {"drop_pad_mode": 1, "expert_capacity": 2, "expert_tokens_num_type": 1},
            [[1, 0], [2, 3], [0, 0], [1, 2]],
            [6, 0, 2, 7, -1, 3],
            [1, 2, 0, 3],
        ),
    ],
)
def test_routing(torch_npu, x, experts, options, rows, row_map, counts):
    options |= {"scale": x[:, 0].detach() * 10, "expert_num": 4, "expert_tokens_num_flag": True}
    rows = on_npu(rows, torch.float32)
    expected = rows[..., None], on_npu(row_map, torch.int32), on_npu(counts), rows.flatten() * 10
    assert_close(torch_npu.npu_moe_init_routing_v2(x, experts, **options), expected, equal_nan=True)
    options["scale"] = options["scale"].to("meta")
    shapes = torch_npu.npu_moe_init_routing_v2(x.to("meta"), experts.to("meta"), **options)
    assert [(y.shape, y.dtype) for y in shapes] == [(y.shape, y.dtype) for y in expected]


@pytest.mark.parametrize(
    ("mode", "dtype", "block", "scale_shape", "error"),
    [
        (1, torch.int8, 160, (), 1 / 250),
        (13, INT4, 160, (), 1 / 13),
        (8, HIFLOAT8, 160, (), 1 / 4),
        (3, torch.float8_e4m3fn, 32, (6,), 1 / 16),
        (16, torch.float8_e5m2, 32, (6,), 1 / 8),
        (9, FLOAT4_E2M1, 32, (3, 2), 1 / 4),
        (5, torch.float8_e4m3fn, 128, (2,), 1 / 16),
        (11, torch.float8_e5m2, 128, (1, 2), 1 / 8),
    ],
)
def test_routed_rows_come_back_from_their_codes_and_scales(torch_npu, mode, dtype, block, scale_shape, error):
    x = (torch.randn(2, 160, generator=torch.Generator().manual_seed(0)) * 100).bfloat16().npu()
    experts = on_npu([[1], [0]], torch.int32)
    codes, _, _, scales = torch_npu.npu_moe_init_routing_v2(x, experts, expert_num=2, quant_mode=mode)
    assert scales.shape == (2, *scale_shape)
    scales = (decode(scales, E8M0) if block == 32 else scales).reshape(2, -1).repeat_interleave(block, 1)
    assert_close(decode(codes, dtype) * scales[:, :160], x.flip(0).float(), rtol=0, atol=error * x.abs().max().item())


def test_each_expert_smooths_with_its_own_scale(torch_npu):
    x, experts, smoothing = on_npu([[1.0, 1.0]]), on_npu([[2, 1]], torch.int32), on_npu([[127.0, 3], [4, -254]])
    options = {"expert_num": 3, "active_expert_range": [1, 3], "quant_mode": 1}
    codes, _, _, scales = torch_npu.npu_moe_init_routing_v2(x, experts, scale=smoothing, **options)
    assert (codes.tolist(), scales.tolist()) == ([[127, 3], [2, -127]], [1, 2])


@pytest.mark.parametrize(("mode", "index"), [(0, [2, 1, 0, 3]), (2, [2, 0, 1, 3])])
def test_finalize_routing(torch_npu, mode, index):
    rows, bias, scales = on_npu([[1.0], [2], [3], [4]]), on_npu([[10.0], [20]]), on_npu([[1.0, 2], [3, 4]])
    index, experts = on_npu(index, torch.int32), on_npu([[0, 1], [1, 1]], torch.int32)
    merged = torch_npu.npu_moe_finalize_routing(rows, rows[:2], None, bias, scales, index, experts, mode)
    assert merged.flatten().tolist() == [1 + 13 + 2 * 21, 2 + 3 * 22 + 4 * 24]


def test_gating(torch_npu):
    scores = on_npu([[0.9, 0.1, 0.1, 0.6, 0.2, 0.6]])
    options = {"group_count": 2, "norm_type": 1, "routed_scaling_factor": 2.0}
    for more, weights, experts in [
        ({}, [1.8, 0.2], [0, 1]),
        ({"group_select_mode": 1}, [1, 1], [3, 5]),
        ({"bias": on_npu([0, 0, 0, 0, 0.8, 0])}, [0.5, 1.5], [4, 3]),
    ]:
        found = torch_npu.npu_moe_gating_top_k(scores.logit(), 2, **options, **more)
        assert found[0][0].tolist() == pytest.approx(weights) and found[1].tolist() == [experts]
    weights, experts, numbers = torch_npu.npu_moe_gating_top_k_softmax(
        scores.log().tile(2, 1), on_npu([False, True]), 2
    )
    assert_close(weights[0], on_npu([0.36, 0.24]))
    assert (experts.tolist(), numbers.tolist()) == ([[0, 3], [6, 6]], [[0, 2], [1, 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda npu, x, experts: npu.npu_moe_token_permute(x, -experts), "indices holds -3"),
        (lambda npu, x, experts: npu.npu_moe_token_permute(x, experts, padded_mode=True), "padded_mode is True"),
        (lambda npu, x, experts: npu.npu_moe_token_unpermute(x, experts[0] - 1), "sorted_indices holds -1"),
        (lambda npu, x, experts: npu.npu_moe_init_routing_v2(x, experts), "expert_num is -1"),
        (lambda npu, x, experts: npu.npu_moe_init_routing_v2(x, experts, expert_num=2), "expert_idx holds 3"),
        (lambda npu, x, experts: npu.npu_moe_init_routing_v2(x, experts, expert_num=4, quant_mode=3), "-1, 0 or 1"),
        (lambda npu, x, experts: npu.npu_moe_gating_top_k(x, 1), "the size of a group is 1"),
    ],
)
def test_what_a_910b_refuses(torch_npu, monkeypatch, x, experts, call, message):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    with pytest.raises(RuntimeError, match=message):
        call(torch_npu, x, experts)
