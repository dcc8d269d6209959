import functools
import math

import pytest
import torch
from torch.testing import assert_close

close = functools.partial(assert_close, rtol=1e-2, atol=1e-2, check_dtype=False, check_device=False)
TABLE = [[3, 1], [0, 2]]


@pytest.fixture(autouse=True)
def _on_a_910b(monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    torch.manual_seed(0)


@pytest.fixture
def infer(torch_npu):
    return functools.partial(torch_npu.npu_fused_infer_attention_score, scale=0.1)


@pytest.fixture
def triangle():
    return torch.ones(2048, 2048, dtype=torch.int8, device="npu").triu(1)


def rand(*shape, dtype=torch.half):
    return torch.randn(shape, device="npu").to(dtype)


def codes(*shape):
    return torch.randint(-8, 8, shape, dtype=torch.int8, device="npu")


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device="npu")


def reference(q, k, v, causal=False, bias=0, sink=None):
    """For one sequence of [tokens, heads, features], in float64."""
    q, k, v = (x.cpu().double().transpose(0, 1) for x in (q, k, v))
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * 0.1 + bias
    if causal:
        scores += torch.full(scores.shape[1:], -math.inf).triu(k.shape[1] - q.shape[1] + 1)
    lse = scores.logsumexp(-1, keepdim=True)
    lse = lse if sink is None else torch.logaddexp(lse, sink.cpu().double()[:, None, None])
    return ((scores - lse).exp() @ v).transpose(0, 1), lse.transpose(0, 1)


def tokens_of(cache, sequence, length):
    return cache[TABLE[sequence]].flatten(0, 1)[:length]


def as_nz(cache):
    """From [blocks, tokens, heads, features]."""
    return cache.unflatten(3, (-1, 32 // cache.itemsize)).permute(0, 2, 3, 1, 4).contiguous()


def test_padded_sequences_with_a_bias_and_the_log_sum_exp(infer):
    q, k, v, pse = rand(2, 3, 4, 16), rand(2, 5, 2, 16), rand(2, 5, 2, 16), rand(1, 4, 3, 8)
    options = {"actual_seq_lengths": [3, 2], "actual_seq_lengths_kv": [5, 4], "softmax_lse_flag": True}
    out, lse = infer(*(x.flatten(2) for x in (q, k, v)), pse_shift=pse, num_heads=4, num_key_value_heads=2, **options)
    expected = reference(q[1, :2], k[1, :4], v[1, :4], bias=pse[0, :, :2, :4].cpu())
    close((out[1, :2].view(2, 4, 16), lse[1, :, :2].transpose(0, 1)), expected)
    assert not out[1, 2].any() and (lse[1, :, 2] == math.inf).all()


def test_left_padding_and_a_shared_prefix(infer):
    q, k, prefix = rand(2, 1, 1, 16), rand(2, 6, 1, 16), rand(1, 3, 1, 16)
    attend = functools.partial(infer, q, k, k, input_layout="BSND", actual_seq_lengths_kv=[2, 4])
    close(attend(kv_padding_size=ints([1]).long())[0][0], reference(q[0], k[0, 3:5], k[0, 3:5])[0])
    out = attend(key_shared_prefix=prefix, value_shared_prefix=prefix, actual_shared_prefix_len=[2])[0]
    close(out[1], reference(q[1], *[torch.cat([prefix[0, :2], k[1, :4]])] * 2)[0])


@pytest.mark.parametrize("arrange", [lambda x: x.flatten(2), lambda x: x.transpose(1, 2), as_nz])
def test_packed_queries_over_a_paged_cache_with_a_sink(torch_npu, triangle, arrange):
    q, k, v, sink = (rand(*shape, dtype=torch.bfloat16) for shape in [(4, 4, 64), *[(4, 16, 2, 64)] * 2, (4,)])
    k[1, 4:] = v[1, 4:] = math.nan  # These slots are past the end of their sequence.
    options = {"actual_seq_qlen": [3, 4], "actual_seq_kvlen": [20, 5], "block_table": ints(TABLE), "block_size": 16}
    options |= {"num_query_heads": 4, "num_key_value_heads": 2, "input_layout": "TND", "softmax_scale": 0.1}
    options |= {"atten_mask": triangle, "sparse_mode": 3, "learnable_sink": sink}
    inputs, out = (q, arrange(k), arrange(v)), [torch.empty_like(q), q.new_empty(1)]
    workspace = torch_npu._npu_fused_infer_attention_score_v2_get_max_workspace(*inputs, **options)
    assert (
        torch_npu.npu_fused_infer_attention_score_v2.out(*inputs, workspace=workspace, out=out, **options)[0] is out[0]
    )
    for index, (rows, length) in enumerate([(slice(3), 20), (slice(3, 4), 5)]):
        cached = (tokens_of(x, index, length) for x in (k, v))
        close(out[0][rows], reference(q[rows], *cached, causal=True, sink=sink)[0])


@pytest.mark.parametrize("quantized", [False, True])
def test_latent_attention(torch_npu, quantized):
    q, k = codes(2, 1, 2, 512), codes(4, 16, 1, 512)
    q_rope, k_rope = rand(2, 1, 2, 64, dtype=torch.bfloat16), rand(4, 16, 1, 64, dtype=torch.bfloat16)
    q_scale, k_scale = torch.tensor([0.25, 0.5], device="npu").repeat(2, 1, 1), torch.full((1,), 0.125, device="npu")
    real_q, real_k = (q * q_scale[..., None]).bfloat16(), (k * k_scale).bfloat16()
    options = {"query_rope": q_rope, "key_rope": as_nz(k_rope), "block_table": ints(TABLE), "block_size": 16}
    if quantized:
        options |= {"dequant_scale_query": q_scale, "dequant_scale_key": k_scale, "dequant_scale_value": k_scale}
        options |= {"query_rope": (q_rope / q_scale[..., None] / k_scale).bfloat16(), "query_quant_mode": 3}
    query, cache = (q, as_nz(k)) if quantized else (real_q, as_nz(real_k))
    options |= {"num_query_heads": 2, "num_key_value_heads": 1, "input_layout": "BSND_NBSD", "softmax_scale": 0.1}
    out = torch_npu.npu_fused_infer_attention_score_v2(query, cache, cache, actual_seq_kvlen=[9, 20], **options)[0]
    key, value = (tokens_of(x, 1, 20) for x in (torch.cat([real_k, k_rope], -1), real_k))
    close(out[:, 1].transpose(0, 1), reference(torch.cat([real_q, q_rope], -1)[1], key, value)[0])


@pytest.mark.parametrize(
    ("mode", "shape", "of_second_sequence"),
    [
        (0, (1, 2, 1, 32), lambda x: x[0, :, 0]),
        (1, (1, 2, 64), lambda x: x[0, 1, :40, None, None]),
        (2, (2,), lambda x: x[:, None]),
        (3, (2, 2, 64), lambda x: x[1, :, :40].T[..., None]),
        (4, (4, 32), lambda x: tokens_of(x, 1, 40)[:, None, None]),
        (5, (4, 2, 32), lambda x: tokens_of(x.mT, 1, 40)[..., None]),
    ],
)
def test_an_int8_cache_in_each_mode(infer, mode, shape, of_second_sequence):
    q, k = rand(2, 1, 2, 32), codes(4, 32, 2, 32)
    scale, offset = (rand(*shape, dtype=torch.half if mode in (0, 2) else torch.float) / 4 for _ in range(2))
    parts = {"scale": scale, "offset": offset, "mode": mode}
    options = {f"{name}_antiquant_{part}": given for name in ("key", "value") for part, given in parts.items()}
    options |= {"block_table": ints(TABLE), "block_size": 32, "actual_seq_lengths_kv": [7, 40]}
    out = infer(q, k.flatten(2), k.flatten(2), num_heads=2, input_layout="BSND", **options)[0]
    real = (tokens_of(k, 1, 40).float() + of_second_sequence(offset)) * of_second_sequence(scale)
    close(out[1], reference(q[1], real, real)[0])


def test_four_bit_values_and_a_quantized_result(infer):
    q, k, v = rand(1, 1, 64), ints([[[0] * 8]]), ints([[[0x7F21] * 8]])
    scales = {"key_antiquant_scale": q.new_ones(1), "value_antiquant_scale": q.new_full((1,), 2)}
    assert infer(q, k, v, **scales)[0][0, 0, :5].tolist() == [2, 4, -2, 14, 0]
    v = torch.tensor([0.5, -1, 9, 0], device="npu").half().repeat(1, 1, 16)
    out = infer(q, v, v, quant_scale2=torch.full((1,), 20.0).npu(), quant_offset2=torch.ones(1).npu())[0]
    assert out.dtype == torch.int8 and out[0, 0, :4].tolist() == [11, -19, 127, 1]


def test_the_older_operators(torch_npu, monkeypatch):
    q, k, v = codes(1, 4, 1, 32), codes(1, 4, 1, 32), codes(1, 4, 1, 32)
    first, weights, second = (torch.tensor([scale], device="npu") for scale in (1 / 16, 127.0, 1 / 127 / 8))
    future = torch.ones(4, 4, dtype=torch.bool, device="npu").triu(1)
    options = {"input_layout": "BSND", "scale_value": 0.1}
    scales = {"deq_scale1": first, "quant_scale1": weights, "deq_scale2": second}
    out = torch_npu.npu_prompt_flash_attention(q, k, v, atten_mask=future, **scales, **options)
    close(out[0], reference(q[0] / 16, k[0], v[0] / 8, causal=True)[0])
    with pytest.raises(RuntimeError, match="outside the window"):
        torch_npu.npu_prompt_flash_attention(q, k, v, atten_mask=future.T.contiguous(), **scales, **options)
    q, stacked = rand(1, 1, 1, 32), torch.tensor([0.5, 0.125], device="npu").half()
    out = torch_npu.npu_incre_flash_attention(q, k, v, antiquant_scale=stacked, actual_seq_lengths=[3], **options)
    close(out[0], reference(q[0], k[0, :3] / 2, v[0, :3] / 8)[0])
    monkeypatch.setenv("NPU_SOC", "Ascend950")
    with pytest.raises(RuntimeError, match=r"npu_incre_flash_attention: the Ascend950.* lacks"):
        torch_npu.npu_incre_flash_attention(q, q, q, **options)


def test_inference_refuses_what_a_chip_refuses_or_gets_wrong(infer, triangle):
    q, cache = rand(4, 1, 64), rand(4, 16, 64)
    valid = {"query": q, "key": cache, "value": cache, "input_layout": "TND", "block_size": 16}
    valid |= {"actual_seq_lengths": [3, 4], "actual_seq_lengths_kv": [20, 5], "block_table": ints(TABLE)}
    infer(**valid)
    for reason, wrong in [
        ("query is float32", {"query": q.float()}),
        ("running totals", {"actual_seq_lengths": [3, 1]}),
        ("names block 4", {"block_table": ints([[3, 4], [0, -1]])}),
        ("the 32 tokens that there is room for", {"actual_seq_lengths_kv": [33, 5]}),
        ("block_size is 128", {"block_size": 128}),
        ("atten_mask is needed", {"sparse_mode": 3}),
        ("holds other values", {"sparse_mode": 3, "atten_mask": triangle.T}),
        ("head of query has 32", {"query": q[..., :32], "key": cache[..., :32], "value": cache[..., :32]}),
        ("antiquant_scale must be None", {"antiquant_scale": rand(2)}),
    ]:
        with pytest.raises(RuntimeError, match=reason):
            infer(**valid | wrong)


def test_partial_results_merge_into_the_whole(torch_npu, infer):
    q, k = rand(1, 2, 1, 16), rand(1, 6, 1, 16)
    options = {"input_layout": "BSND", "softmax_lse_flag": True}
    parts = [infer(q, part, part, **options) for part in k.split([2, 0, 4], 1)]
    lse, outs = [part[1].flatten() for part in parts], [part[0].view(2, 16) for part in parts]
    close(torch_npu.npu_attention_update(lse, outs, 1), [x.squeeze() for x in reference(q[0], k[0], k[0])])
    assert torch_npu.npu_attention_update(lse, outs, 0)[1] is None


def test_scatter_and_gather(torch_npu):
    key, value = rand(5, 2, 16), rand(5, 2, 32)
    caches = [x.new_zeros(4, 2, *x.shape[1:]) for x in (key, value)]
    slots, in_nz = ints([6, 7, 2, -1, 4]), [as_nz(cache) for cache in caches]
    torch_npu.npu_scatter_pa_kv_cache(key, value, *caches, slots, cache_mode="Norm")
    torch_npu.npu_scatter_pa_kv_cache(key, value, *in_nz, slots)
    assert torch.equal(in_nz[1], as_nz(caches[1])) and caches[0].flatten(0, 1).any(2)[:, 0].sum() == 4
    out = [torch.empty_like(x[:4]) for x in (key, value)]
    torch_npu.npu_gather_pa_kv_cache(*caches, ints(TABLE), ints([3, 1]), *out, seq_offset=ints([0, 2]))
    assert torch.equal(out[0], key[[0, 1, 2, 4]]) and torch.equal(out[1], value[[0, 1, 2, 4]])
    torch_npu._npu_reshape_and_cache(key[:3], value[:3], *caches, ints([0, 0, 1]))
    assert caches[0][0, 0].isnan().all() and torch.equal(caches[0][0, 1], key[2])
    with pytest.raises(RuntimeError, match="a slot is 8"):
        torch_npu._npu_reshape_and_cache(key[:1], value[:1], *caches, ints([8]))
    with pytest.raises(RuntimeError, match="the last axis of the NZ value_cache is 32"):
        torch_npu.npu_scatter_pa_kv_cache(key, value, *caches, slots)


@pytest.mark.parametrize(("dtype", "hidden"), [(torch.half, -math.inf), (torch.bfloat16, 1)])
def test_the_operators_of_atb(torch_npu, dtype, hidden):
    q, k, v = (rand(*shape, dtype=dtype) for shape in [(2, 4, 16), (4, 4, 2, 16), (4, 4, 2, 8)])
    out, lengths = q.new_empty(2, 4, 8), ints([3, 5])
    torch_npu._npu_paged_attention(q, k, v, 2, 4, 0.1, ints(TABLE), lengths.cpu(), out)
    close(out[1:], reference(q[1:], tokens_of(k, 1, 5), tokens_of(v, 1, 5))[0])
    with pytest.raises(RuntimeError, match="context_lens is on npu"):
        torch_npu._npu_paged_attention_get_workspace(q, k, v, 2, 4, 0.1, ints(TABLE), lengths, out)
    q, k, out = rand(8, 4, 16, dtype=dtype), k[:2].flatten(0, 1), q.new_empty(8, 4, 16)
    torch_npu._npu_flash_attention(q, k, k, q.new_full((6, 6), hidden).triu(1), lengths.cpu(), 0.1, 4, 2, out)
    close(out[3:], reference(q[3:], k[3:], k[3:], causal=True)[0])
    torch.ops.atb._npu_flash_attention_unpad(q, k, k, lengths.cpu(), 0.1, 4, 2, out)
    close(out[3:], reference(q[3:], k[3:], k[3:])[0])


def test_the_indexer_picks_the_keys_that_sparse_attention_reads(torch_npu):
    q, k, weights = rand(3, 2, 128), rand(4, 16, 1, 128), rand(3, 2)
    lengths, shared = ints([20, 2]), {"actual_seq_lengths_query": ints([1, 3]), "block_table": ints(TABLE)}
    indices = torch_npu.npu_lightning_indexer(
        q,
        k,
        weights,
        actual_seq_lengths_key=lengths,
        layout_query="TND",
        layout_key="PA_BSND",
        sparse_count=4,
        **shared,
    )[0]
    scores = weights[0].float() @ (q[0].float() @ tokens_of(k, 0, 20)[:, 0].float().T).relu()
    assert indices[0, 0].tolist() == scores.topk(4).indices.tolist() and indices[1, 0].tolist() == [0, -1, -1, -1]

    q, k = rand(3, 2, 576).requires_grad_(), rand(4, 16, 1, 576).requires_grad_()
    shared |= {"query_rope": q[..., 512:], "key_rope": k[..., 512:], "layout_query": "TND", "layout_kv": "PA_BSND"}
    attend = functools.partial(
        torch_npu.npu_sparse_flash_attention, actual_seq_lengths_kv=lengths, attention_mode=2, **shared
    )
    out = attend(q[..., :512], k[..., :512], k[..., :512], indices, 0.1)[0]
    chosen = tokens_of(k, 0, 20)[indices[0, 0]]
    expected = reference(q[:1], chosen, chosen[..., :512])[0]
    close(out[:1], expected)
    close(*(torch.autograd.grad(y.sum() / 8, (q, k)) for y in (out[:1], expected)))
    with pytest.raises(RuntimeError, match="-1 must come last"):
        attend(q[..., :512], k[..., :512], k[..., :512], indices.flip(2), 0.1)


def test_the_indexers_values_have_gradients(torch_npu):
    inputs = q, k, weights = [rand(*shape).requires_grad_() for shape in [(1, 1, 2, 128), (1, 6, 1, 128), (1, 1, 2)]]
    values = torch_npu.npu_lightning_indexer(*inputs, sparse_count=3, return_value=True)[1].flatten()
    expected = (weights[0, 0].float() @ (q[0, 0].float() @ k[0, :, 0].float().T).relu()).topk(3).values
    close(values, expected)
    close(*(torch.autograd.grad(y.sum(), inputs) for y in (values, expected)))


@pytest.mark.slow
def test_a_decoding_step_compiles_once_for_all_sizes(torch_npu):
    def step(q, new, caches, slots, table, length):
        torch_npu.npu_scatter_pa_kv_cache(new, new, *caches, slots, cache_mode="Norm")
        options = {"block_table": table, "block_size": 16, "actual_seq_lengths_kv": [length], "softmax_lse_flag": True}
        out, lse = torch_npu.npu_fused_infer_attention_score(q, *(x.flatten(2) for x in caches), **options)
        return torch_npu.npu_attention_update([lse.flatten()] * 2, [out[:, 0]] * 2, 0)[0]

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch, length, stance in [(3, 20, "default"), (5, 21, "fail_on_recompile")]:
        caches = [rand(7, 16, 1, 64) for _ in range(2)]
        inputs = rand(batch, 1, 64), rand(batch, 1, 64), caches, ints(range(batch)), ints([[0, 1]] * batch), length
        with torch.compiler.set_stance(stance):
            assert_close(compiled(*inputs), step(*inputs))
