import functools
import importlib
import uuid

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
        ({"sparse_mode": 0, "inner_precise": 2}, ["10101", "00000", "01110"]),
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


def test_fusion_attention_holds_masks_to_their_rules(torch_npu, qkv, compressed_mask):
    future = compressed_mask[:3, :5]
    for reason, options in [
        ("holds other values", {"atten_mask": ~compressed_mask, "sparse_mode": 2}),
        (r"its shape is \(3, 5\)", {"atten_mask": future, "sparse_mode": 3}),
        ("bool or uint8", {"atten_mask": future.half()}),
        ("SS, 11SS", {"atten_mask": future[None]}),
        ("inner_precise=2", {"atten_mask": torch.ones_like(future)}),
        ("the query's dtype", {"pse": torch.zeros(1, 4, 3, 5, device="npu").half()}),
        ("at least 120 bits", {"dropout_mask": future[0].byte(), "keep_prob": 0.5}),
    ]:
        with pytest.raises(ValueError, match=reason):
            torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", **options)


@pytest.mark.parametrize("tokens", [5, 7])
def test_fusion_attention_leaves_out_sequences_whose_end_is_zero(torch_npu, tokens):
    x, ends = torch.randn(tokens, 2, 8, device="npu"), {"actual_seq_qlen": [5, 0], "actual_seq_kvlen": [5, 0]}
    out, maximum, *_ = torch_npu.npu_fusion_attention(x, x, x, 2, "TND", scale=0.3, **ends)
    assert_close(out[:5], reference(*[x[:5].transpose(0, 1)] * 3).transpose(0, 1))
    assert out.shape == maximum.shape == x.shape and out[5:].isnan().all()


def test_fusion_attention_drops_what_a_dropout_mask_says(torch_npu):
    q, v = torch.zeros(1, 1, 2, 2, device="npu"), torch.eye(2, device="npu")[None, None]
    bits = torch.tensor([0b1101], dtype=torch.uint8, device="npu")
    out = torch_npu.npu_fusion_attention(q, q, v, 1, "BNSD", keep_prob=0.5, dropout_mask=bits, seed=1, offset=4)[0]
    assert out.flatten().tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(("options", "reason"), [({}, "on cpu"), ({"device": "npu", "dtype": torch.double}, "float64")])
def test_fused_operators_refuse_what_a_chip_refuses(torch_npu, options, reason):
    x = torch.ones(1, 1, 2, 2, **options)
    for name, more in [
        ("rms_norm", [x]),
        ("swiglu", []),
        ("rotary_mul", [x, x]),
        ("fusion_attention", [x, x, 1, "BNSD"]),
    ]:
        with pytest.raises(RuntimeError, match=reason):
            getattr(torch_npu, f"npu_{name}")(x, *more)


def test_each_device_has_a_uuid_of_its_own():
    first, second = (torch.npu.get_device_properties(index).uuid for index in range(2))
    assert first != second and list(uuid.UUID(str(first)).bytes) == first.bytes


@pytest.mark.slow
def test_transfer_to_npu_redirects_generators_and_process_groups(run_python):
    run_python("""
        import torch, torch.distributed as dist
        from npu_core.device.torch_npu.contrib import transfer_to_npu
        with torch.device("cuda"):
            x = torch.rand(2, generator=torch.Generator("cuda"))
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        group = dist.new_group(backend="nccl")
        dist.all_reduce(x, group=group)
        assert x.is_npu and dist.get_backend() == dist.get_backend(group) == "hccl" and dist.is_nccl_available()
        assert dist.device_mesh.init_device_mesh("cuda", (1,)).device_type == "npu"
    """)


def test_small_fused_operators(torch_npu):
    x, gamma = torch.tensor([[1.0, 2.0, 3.0, 4.0]], device="npu"), torch.randn(4, device="npu")
    assert_close(torch_npu.npu_rms_norm(x, gamma, 0.5)[0], functional.rms_norm(x, [4], gamma, 0.5))
    assert_close(torch_npu.npu_swiglu(x), functional.silu(x[:, :2]) * x[:, 2:])
    x = x[None]
    quarter_turn = (torch.zeros_like(x), torch.ones_like(x))
    reverse = torch.eye(4, device="npu").flip(0)
    assert torch_npu.npu_rotary_mul(input=x, r1=x, r2=x, rotate=reverse).tolist() == [[[5, 10, 15, 20]]]
    with pytest.raises(ValueError, match="3 or 4 axes"):
        torch_npu.npu_rotary_mul(x[0], *quarter_turn)
    assert torch_npu.npu_rotary_mul(x, *quarter_turn).tolist() == [[[-3, -4, 1, 2]]]
    assert torch_npu.npu_rotary_mul(x, *quarter_turn, "interleave").tolist() == [[[-2, 1, -4, 3]]]


def test_quantisation_parameters_are_packed_bit_by_bit(torch_npu):
    scale, offset = torch.tensor([[0.1, -2.0], [1.0, -300.0]], device="npu")
    assert torch_npu.npu_trans_quant_param(scale).tolist() == [0x4000_3DCC_C000, 0x4000_C000_0000]
    assert torch_npu.npu_trans_quant_param(scale, offset).tolist() == [0x4020_3DCC_C000, 0x6000_C000_0000]
