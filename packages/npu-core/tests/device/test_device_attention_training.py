import functools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from npu_core.device.operators.attention import core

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


@pytest.fixture(autouse=True)
def _blocks_of_two_rows(monkeypatch):
    monkeypatch.setattr(core, "_ELEMENTS_IN_A_BLOCK", 40)


def assert_same_gradients(out, expected, inputs):
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (out, expected)))


def pattern(*rows):
    return torch.tensor([[digit == "1" for digit in row] for row in rows], device="npu")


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
    visible = pattern(*visible)
    mask = compressed_mask if options["sparse_mode"] else ~visible
    out = torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", atten_mask=mask, scale=0.3, **options)[0]
    assert_same_gradients(out, reference(*qkv, attn_mask=visible), qkv)


def test_fusion_attention_keeps_packed_sequences_apart(torch_npu, compressed_mask):
    x, ends = torch.randn(7, 2, 8, device="npu"), {"actual_seq_qlen": [3, 3, 7], "actual_seq_kvlen": [3, 3, 7]}
    out = torch_npu.npu_fusion_attention(x, x, x, 2, "TND", None, None, compressed_mask, 0.3, sparse_mode=3, **ends)[0]
    pieces = [reference(*[piece.transpose(0, 1)] * 3, is_causal=True) for piece in x.split([3, 4])]
    assert_close(out, torch.cat(pieces, 1).transpose(0, 1))


def test_fusion_attention_refuses_what_it_would_get_wrong(torch_npu, qkv):
    with pytest.raises(RuntimeError, match=r"npu_fusion_attention: query .* not 2 heads"):
        torch_npu.npu_fusion_attention(*qkv, 2, "BNSD")
    with pytest.raises(RuntimeError, match="sparse_mode is 7"):
        torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", sparse_mode=7)
    with pytest.raises(RuntimeError, match="outside the window"):
        torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", atten_mask=torch.zeros(3, 5).bool().npu(), next_tockens=0)


def test_fusion_attention_holds_masks_to_their_rules(torch_npu, qkv, compressed_mask):
    future = compressed_mask[:3, :5]
    for reason, options in [
        ("holds other values", {"atten_mask": ~compressed_mask, "sparse_mode": 2}),
        (r"its shape is \(3, 5\)", {"atten_mask": future, "sparse_mode": 3}),
        ("bool or uint8", {"atten_mask": future.half()}),
        (r"takes \(3, 5\), \(1, 1, 3, 5\)", {"atten_mask": future[None]}),
        ("inner_precise=2", {"atten_mask": torch.ones_like(future)}),
        ("the dtype of query", {"pse": torch.zeros(1, 4, 3, 5, device="npu").half()}),
        ("at least 120 bits", {"dropout_mask": future[0].byte(), "keep_prob": 0.5}),
    ]:
        with pytest.raises(RuntimeError, match=reason):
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


def test_the_sink_and_the_bias_get_gradients(torch_npu, qkv):
    sink, pse = (torch.randn(shape, device="npu", requires_grad=True) for shape in [(4,), (2, 4, 1, 5)])
    out = torch_npu.npu_fusion_attention(*qkv, 4, "BNSD", pse=pse, sink=sink, scale=0.3)[0]
    key, value = (x.repeat_interleave(2, 1) for x in qkv[1:])
    scores = torch.cat([(qkv[0] @ key.mT + pse) * 0.3, sink[:, None, None].expand(2, 4, 3, 1)], -1)
    assert_same_gradients(out, scores.softmax(-1)[..., :5] @ value, [*qkv, sink, pse])


def test_a_prefix_is_seen_by_every_query(torch_npu, qkv, compressed_mask):
    visible = torch.stack([pattern("11110", "11110", "11111"), pattern("11100", "11110", "11111")])[:, None]
    compressed = torch.cat([compressed_mask, (torch.arange(2048, device="npu") >= 1024).expand(1024, 2048)])
    attend = functools.partial(torch_npu.npu_fusion_attention, *qkv, 4, "BNSD", scale=0.3)
    for mode, mask in [(5, ~visible), (6, compressed)]:
        out = attend(atten_mask=mask, sparse_mode=mode, prefix=[4, 2])[0]
        assert_close(out, reference(*qkv, attn_mask=visible))
    with pytest.raises(RuntimeError, match="outside the window"):
        attend(atten_mask=~visible, sparse_mode=5, prefix=[3, 2])


@pytest.mark.parametrize(("mode", "after"), [(7, -1), (8, 0)])
def test_a_sequence_that_devices_share_is_a_band(torch_npu, compressed_mask, mode, after):
    visible = ["110000", "111000", "000100", "000110"]
    q, k = (torch.randn(tokens, 1, 8, device="npu") for tokens in (4, 6))
    options = {"actual_seq_qlen": [2, 4], "actual_seq_kvlen": [3, 6], "pre_tockens": 3, "next_tockens": after}
    out = torch_npu.npu_fusion_attention(
        q, k, k, 1, "TND", None, None, compressed_mask, 0.3, sparse_mode=mode, **options
    )
    assert_close(out[0][:, 0], reference(*(x.transpose(0, 1) for x in (q, k, k)), attn_mask=pattern(*visible))[0])


def test_the_backward_pass_drops_what_the_forward_pass_dropped(torch_npu, qkv):
    attend = functools.partial(torch_npu.npu_fusion_attention, *qkv, 4, "BNSD", scale=0.3, keep_prob=0.75)
    torch.manual_seed(7)
    first, (out, *_, seed, offset, weights) = attend(), attend()
    assert first[4:] == (7, 0, 120) and (seed, weights) == (7, 120) and not torch.equal(first[0], out)
    mask = torch_npu._npu_dropout_gen_mask(out, [4096], 0.25, seed, offset)
    bits = (mask[:, None] >> torch.arange(8, device="npu") & 1).flatten()
    assert 0.72 < bits.float().mean() < 0.78
    key, value = (x.repeat_interleave(2, 1) for x in qkv[1:])
    kept = (qkv[0] @ key.mT * 0.3).softmax(-1) * bits[:120].view(2, 4, 3, 5) / 0.75
    assert_same_gradients(out, kept @ value, qkv)
    attend(dropout_mask=mask, seed=seed, offset=offset)[0].sum().backward()
    with pytest.raises(RuntimeError, match="draws its mask again"):
        attend(dropout_mask=mask)[0].sum().backward()


@pytest.mark.parametrize("softmax_layout", ["", "TND"])
def test_gradients_of_a_part_of_the_keys_use_the_statistics_of_all(torch_npu, softmax_layout):
    q, k, v, dy = (torch.randn(tokens, 2, 8, device="npu", requires_grad=True) for tokens in (3, 4, 4, 3))
    options = {"actual_seq_qlen": [3], "softmax_layout": softmax_layout}
    out, maximum, total, *_ = torch_npu.npu_fusion_attention(q, k, v, 2, "TND", actual_seq_kvlen=[4], **options)
    options |= {"attention_in": out, "softmax_max": maximum, "softmax_sum": total, "actual_seq_kvlen": [2]}
    part = torch_npu.npu_fusion_attention_grad(q, k[2:], v[2:], dy, 2, "TND", **options)
    expected = reference(*(x.transpose(0, 1) for x in (q, k, v)), scale=1).transpose(0, 1)
    assert_close(part[1:3], [whole[2:] for whole in torch.autograd.grad(expected, (k, v), dy)])


@pytest.mark.slow
def test_compiled_dropout_is_new_in_each_call_and_repeated_in_the_backward_pass(torch_npu):
    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def twice(q, v):
        return [torch_npu.npu_fusion_attention(q, q, v, 1, "BSH", keep_prob=0.5)[0] for _ in range(2)]

    def packed(x, ends):
        return torch_npu.npu_fusion_attention_v3(x, x, x, 1, "TND", actual_seq_qlen=ends, actual_seq_kvlen=ends)[0]

    x = torch.randn(3, 1, 8, device="npu")
    assert_close(torch.compile(packed, backend="aot_eager", fullgraph=True)(x, torch.tensor([1, 2, 3])), x)

    q, v = torch.zeros(1, 8, 8, device="npu"), torch.eye(8, device="npu")[None].requires_grad_()
    weights, others = twice(q, v)
    assert not torch.equal(weights, others) and not torch.equal(weights, twice(q, v)[0])
    assert_close(torch.autograd.grad(weights, v, v.detach())[0], weights.mT)
