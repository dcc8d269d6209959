import functools
import importlib

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from npu_core.plugins import manager

FROM_BNSD = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}
reference = functools.partial(functional.scaled_dot_product_attention, scale=0.3, enable_gqa=True)


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return [
        torch.randn(2, heads, size, 8, device="npu", requires_grad=True) for heads, size in [(4, 3), (2, 5), (2, 5)]
    ]


@pytest.fixture
def compressed_mask():
    return torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)


def test_the_stand_in_is_offered_and_describes_the_chip(torch_npu):
    assert ("torch_npu", torch_npu.__name__) in manager().collect("npu_standins")
    assert torch_npu.npu is torch.npu
    assert importlib.import_module("torch.npu.amp") is importlib.import_module(f"{torch_npu.__name__}.npu.amp")
    properties = torch.npu.get_device_properties("npu:0")
    assert "Ascend950" in torch.npu.get_device_name() and torch.npu.get_soc_version() == 260
    assert (properties.cube_core_num, properties.vector_core_num) == (32, 64)


def test_what_is_missing_says_so(torch_npu):
    with pytest.raises(AttributeError, match=r"torch_npu\.npu_moe_init_routing is not provided"):
        torch_npu.npu_moe_init_routing()
    assert not hasattr(torch.npu, "NPUGraph")


def test_switches_read_back():
    torch.npu.set_compile_mode(jit_compile=True)
    assert not torch.npu.is_jit_compile_false()
    torch.npu.set_option({"jitCompile": "disable"})
    assert torch.npu.is_jit_compile_false()


def test_a_format_cast_keeps_the_values(torch_npu):
    x = torch.randn(16, 32, device="npu")
    packed = torch_npu.npu_format_cast(x, 29)
    assert [torch_npu.get_npu_format(y) for y in (x, packed, packed[1:], packed + 1)] == [2, 29, 29, 2]
    assert torch.equal(torch_npu.npu_format_cast(packed, torch_npu.Format.ND), x)


@pytest.mark.parametrize("layout", FROM_BNSD)
def test_fusion_attention_and_its_gradients_in_each_layout(torch_npu, qkv, layout):
    arrange, pse = FROM_BNSD[layout], torch.randn(1, 4, 3, 5, device="npu")
    out, maximum, total, *_ = torch_npu.npu_fusion_attention(*map(arrange, qkv), 4, layout, pse=pse, scale=0.3)
    expected = arrange(reference(*qkv, attn_mask=pse * 0.3))
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), qkv) for y in (out, expected)))
    scores = (qkv[0] @ qkv[1].repeat_interleave(2, 1).mT + pse) * 0.3
    assert_close(maximum + total.log(), scores.logsumexp(-1, keepdim=True).expand(2, 4, 3, 8))


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({"sparse_mode": 2}, ["10000", "11000", "11100"]),
        ({"sparse_mode": 3}, ["11100", "11110", "11111"]),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, ["01100", "00110", "00011"]),
        ({"sparse_mode": 0}, ["10101", "00000", "01110"]),
    ],
)
def test_fusion_attention_masks(torch_npu, qkv, compressed_mask, options, visible):
    visible = torch.tensor([[digit == "1" for digit in row] for row in visible], device="npu")
    mask = compressed_mask if options["sparse_mode"] else ~visible
    out = torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", atten_mask=mask, scale=0.3, **options)[0]
    assert_close(out, reference(*qkv, attn_mask=visible))


def test_fusion_attention_keeps_packed_sequences_apart(torch_npu, compressed_mask):
    x, ends = torch.randn(7, 2, 8, device="npu"), {"actual_seq_qlen": [3, 3, 7], "actual_seq_kvlen": [3, 3, 7]}
    out = torch_npu.npu_fusion_attention(x, x, x, 2, "TND", None, None, compressed_mask, 0.3, sparse_mode=3, **ends)[0]
    pieces = [reference(*[piece.transpose(0, 1)] * 3, is_causal=True) for piece in x.split([3, 4])]
    assert_close(out, torch.cat(pieces, 1).transpose(0, 1))


def test_fusion_attention_refuses_what_it_would_get_wrong(torch_npu, qkv):
    with pytest.raises(ValueError, match="head_num is 2"):
        torch_npu.npu_fusion_attention(*qkv, 2, "BNSD")
    with pytest.raises(NotImplementedError, match="sparse_mode 0 to 4"):
        torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", sparse_mode=7)
    with pytest.raises(ValueError, match="outside the window"):
        torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", atten_mask=torch.zeros(3, 5).bool().npu(), next_tockens=0)


def test_small_fused_operators(torch_npu):
    x, gamma = torch.tensor([[1.0, 2.0, 3.0, 4.0]], device="npu"), torch.randn(4, device="npu")
    assert_close(torch_npu.npu_rms_norm(x, gamma, 0.5)[0], functional.rms_norm(x, [4], gamma, 0.5))
    assert_close(torch_npu.npu_swiglu(x), functional.silu(x[:, :2]) * x[:, 2:])
    quarter_turn = (torch.zeros_like(x), torch.ones_like(x))
    assert torch_npu.npu_rotary_mul(x, *quarter_turn).tolist() == [[-3, -4, 1, 2]]
    assert torch_npu.npu_rotary_mul(x, *quarter_turn, "interleave").tolist() == [[-2, 1, -4, 3]]


def test_quantisation_parameters_are_packed_bit_by_bit(torch_npu):
    scale, offset = torch.tensor([[0.1, -2.0], [1.0, -300.0]], device="npu")
    assert torch_npu.npu_trans_quant_param(scale).tolist() == [0x4000_3DCC_C000, 0x4000_C000_0000]
    assert torch_npu.npu_trans_quant_param(scale, offset).tolist() == [0x4020_3DCC_C000, 0x6000_C000_0000]
