import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(*shape, device="npu").to(dtype).requires_grad_(grad)


def on_npu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def rotated(x, angles, pairs):
    """Turns each listed pair of columns as a complex number."""
    first, second = pairs
    turned = torch.complex(x[..., first].cpu().float(), x[..., second].cpu().float()) * torch.exp(1j * angles.cpu())
    result = x.cpu().float().clone()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result.to(x)


def test_rms_norm_and_its_gradients_match_torchs(torch_npu):
    x, gamma, weights = randn(2, 3, 4, grad=True), randn(3, 4, grad=True), randn(2, 3, 4)
    (y, reciprocal), expected = torch_npu.npu_rms_norm(x, gamma, 0.5), functional.rms_norm(x, [3, 4], gamma, 0.5)
    assert_close((y, x * reciprocal * gamma), (expected, expected))
    assert_close(*(torch.autograd.grad(result, (x, gamma), weights) for result in (y, expected)))
    assert_close(torch_npu.npu_gemma_rms_norm(x, gamma - 1, 0.5)[0], expected)
    assert_close(torch_npu.npu_add_rms_norm(x - weights, weights, gamma, 0.5), (expected, reciprocal, x))


def test_a_norm_of_float16_does_not_overflow(torch_npu):
    x = on_npu([[30000, -30000]], torch.half)
    assert torch_npu.npu_rms_norm(x, on_npu([1.0, 2.0]))[0].tolist() == [[1, -2]]


def test_quantised_norms(torch_npu, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    x, gamma = on_npu([[2, -2, 2, -2]], torch.half), on_npu([1, 2, 3, 127], torch.half)
    scales, zero_points = on_npu([0.5] * 4), on_npu([1] * 4, torch.int32)
    results = torch_npu.npu_add_rms_norm_quant(x, x, gamma, scales, zero_points)
    assert [result.tolist() for result in results] == [[[3, -3, 7, -128]], [[-1] * 4], [[4, -4, 4, -4]]]
    y, _, _, scale, unwanted = torch_npu.npu_add_rms_norm_dynamic_quant(x, x, gamma, smooth_scale1=x[0])
    assert y.tolist() == [[1, 2, 3, 127]] and scale.item() == pytest.approx(2) and unwanted.isnan()


def test_activations(torch_npu):
    x = on_npu([[1.0, -9.0, 9.0, 2.0], [0.0] * 4])
    assert_close(torch_npu.npu_swiglu(x), functional.silu(x[:, :2]) * x[:, 2:])
    assert_close(torch_npu.npu_gelu(x, approximate="tanh"), functional.gelu(x, approximate="tanh"))
    slope = torch.func.grad(lambda x: functional.gelu(x).sum())(x.cpu())
    assert_close(torch_npu.npu_gelu_backward(torch.full_like(x, 2), x).cpu(), 2 * slope)
    assert_close(torch_npu.npu_fast_gelu(x), functional.gelu(x), atol=0.03, rtol=0)
    clipped = torch_npu.npu_clipped_swiglu(x, group_index=on_npu([0, 1]), alpha=0.0)
    assert_close(clipped, on_npu([[1 / 2 * -6, 7 / 2 * 3], [math.nan] * 2]), equal_nan=True)
    assert torch_npu.npu_clipped_swiglu(x, alpha=0.0, interleaved=False)[0].tolist() == [1 / 2 * 8, -9 / 2 * 3]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("half", [-5, -6, -7, -8, 1, 2, 3, 4]),
        ("interleave", [-2, 1, -4, 3, -6, 5, -8, 7]),
        ("quarter", [-3, -4, 1, 2, -7, -8, 5, 6]),
        ("interleave-half", [-2, -4, -6, -8, 1, 3, 5, 7]),
    ],
)
def test_a_quarter_turn_in_each_mode(torch_npu, mode, expected):
    x = on_npu([[[1.0, 2, 3, 4, 5, 6, 7, 8]]])
    turned = torch_npu.npu_rotary_mul(input=x, r1=torch.zeros_like(x), r2=torch.ones_like(x), rotary_mode=mode)
    assert turned.tolist() == [[expected]]


def test_rotary_mul_has_gradients_except_with_a_matrix(torch_npu):
    x, cos, sin = randn(2, 3, 4, grad=True), randn(2, 1, 4, grad=True), randn(2, 1, 4, grad=True)
    matrix = on_npu([[0.0, 0, 1, 0], [0, 0, 0, 1], [-1, 0, 0, 0], [0, -1, 0, 0]])
    expected, with_matrix = x * cos + x @ matrix * sin, torch_npu.npu_rotary_mul(x, cos, sin, rotate=matrix)
    assert_close(with_matrix, expected)
    assert_close(*(torch.autograd.grad(y, (x, cos, sin), x) for y in (torch_npu.npu_rotary_mul(x, cos, sin), expected)))
    with pytest.raises(RuntimeError, match="no gradient with the matrix"):
        with_matrix.sum().backward()


def test_the_query_and_the_key_turn_in_place(torch_npu):
    query, key, angles = randn(2, 3, 4, 6), randn(2, 3, 2, 6), randn(1, 3, 1, 2)
    expected = [rotated(x, angles, ([0, 1], [2, 3])) for x in (query, key)]
    results = torch_npu.npu_apply_rotary_pos_emb(query, key, angles.cos().tile(2), angles.sin().tile(2))
    assert results[0] is query and results[1] is key
    assert_close([query, key], expected)


@pytest.mark.parametrize(
    ("options", "rows", "pairs"),
    [
        ({}, [0] * 8 + [1] * 12 + [2] * 12, (slice(32), slice(32, 64))),
        ({"cache_mode": "interleave", "rotary_mode": "interleave"}, [0, 1, 2] * 11, (slice(0, 64, 2), slice(1, 64, 2))),
    ],
)
def test_mrope_takes_each_frequency_from_its_own_position(torch_npu, options, rows, pairs):
    angles, positions, query = randn(9, 32), torch.randint(9, (3, 5), device="npu"), randn(5, 2, 80)
    table, flat = torch.cat([angles.cos(), angles.sin()], 1), query.flatten(1)
    results = torch_npu.npu_mrope(positions, flat, flat[:, :80], table, 80, mrope_section=[8, 12, 12], **options)
    expected = rotated(query, angles.gather(0, positions[rows[:32]].T)[:, None], pairs)
    assert_close(results, (expected.flatten(1), expected[:, 0]))


@pytest.mark.parametrize(
    ("mode", "index", "slots"),
    [
        ("Norm", [[1, 0], [-1, 1]], [1, 0, None, 3]),
        ("PA", [3, -1, 0, 2], [3, None, 0, 2]),
        ("PA_NZ", [3, -1, 0, 2], [3, None, 0, 2]),
        ("PA_BLK_BNSD", [2, 0], [2, 3, 0, 1]),
        ("PA_BLK_NZ", [-1, 0], [None, None, 0, 1]),
    ],
)
@pytest.mark.parametrize("dtype", [torch.half, torch.int8])
def test_the_latent_cache_is_filled_in_each_mode(torch_npu, mode, index, slots, dtype):
    kv, gamma, cos = (randn(*shape, dtype=torch.half) for shape in [(2, 1, 2, 576), (512,), (2, 1, 2, 64)])
    pages = (2, 1, 2) if mode == "Norm" else (2, 2, 1)
    caches = [torch.zeros(*pages, width, dtype=dtype, device="npu") for width in (64, 512)]
    scales = {"k_rope_scale": on_npu([4.0] * 64), "c_kv_scale": on_npu([4.0] * 512)} if dtype == torch.int8 else {}
    results = torch_npu.npu_kv_rmsnorm_rope_cache(
        kv, gamma, cos, -cos, on_npu(index), *caches, cache_mode=mode, is_output_kv=True, **scales
    )
    even, odd = kv[..., 512::2].float(), kv[..., 513::2].float()
    key, latent = (
        torch.cat([even + odd, odd - even], -1) * cos,
        functional.rms_norm(kv[..., :512].float(), [512]) * gamma,
    )
    assert_close(torch_npu.npu_interleave_rope(kv[..., 512:], cos, -cos), key.half())
    for cache, returned, rows in zip(caches, results[2:], (key, latent), strict=True):
        assert_close(returned, rows.half() * (math.nan if mode == "Norm" else 1), equal_nan=True)
        if mode.endswith("NZ"):
            cache = cache.view(2, -1, 2, 32 // dtype.itemsize).transpose(1, 2)
        expected = torch.stack(
            [rows.flatten(0, 2)[slots.index(at)] if at in slots else rows[0, 0, 0] * 0 for at in range(4)]
        )
        tolerance = {"atol": 0.51, "rtol": 0} if scales else {"atol": 1e-4, "rtol": 1e-3}
        assert_close(cache.reshape(4, -1).float(), expected * (4 if scales else 1), **tolerance)


def test_scatter_leaves_out_padding(torch_npu):
    x, indices, updates = torch.zeros(3, 2, device="npu"), on_npu([[1], [-1]]), on_npu([[1.0, 2], [3, 4]])
    copy = torch_npu.npu_scatter_nd_update(x, indices, updates)
    assert not x.any() and torch_npu.npu_scatter_nd_update_(x, indices, updates) is x
    assert x.tolist() == copy.tolist() == [[0, 0], [1, 2], [0, 0]]


def test_the_chunked_delta_rule_matches_the_recurrence(torch_npu):
    query, key = (functional.normalize(torch.randn(75, 2, 4), dim=-1).bfloat16() for _ in range(2))
    value, beta, g = torch.randn(75, 4, 3).bfloat16(), torch.rand(75, 4).bfloat16(), -torch.rand(75, 4) / 20
    states, lengths = torch.randn(3, 4, 3, 4), [70, 0, 5]
    named = {"beta": beta, "g": g, "initial_state": states, "actual_seq_lengths": torch.tensor(lengths).int()}
    out, final = torch_npu.npu_chunk_gated_delta_rule(
        query.npu(), key.npu(), value.npu(), scale=0.5, **{name: x.npu() for name, x in named.items()}
    )
    outputs = []
    for token, sequence in enumerate([0] * 70 + [2] * 5):
        q, k = (x[token, [0, 0, 1, 1], :, None].float() for x in (query, key))
        state = states[sequence].mul_(g[token, :, None, None].exp())
        state += beta[token, :, None, None] * (value[token, :, :, None] - state @ k) @ k.mT
        outputs.append(state @ q * 0.5)
    assert_close((out.cpu(), final.cpu()), (torch.stack(outputs).squeeze(-1).bfloat16(), states))


def test_top_k_and_top_p(torch_npu):
    logits = on_npu([[0.1, 0.4, 0.2, 0.3]] * 3).log()
    kept = torch_npu.npu_top_k_top_p(logits, on_npu([1.0, 0.6, 0.0]), on_npu([3, 4, 2], torch.int32))
    assert_close(kept.exp(), on_npu([[0, 0.4, 0.2, 0.3], [0, 0.4, 0, 0.3], [0, 0.4, 0, 0]]))


def fill_latent_cache(npu, index):
    shapes = [(2, 1, 1, 576), (512,), (2, 1, 1, 64), (2, 1, 1, 64), (1, 2, 1, 64), (1, 2, 1, 512)]
    tensors = [randn(*shape, dtype=torch.half) for shape in shapes]
    npu.npu_kv_rmsnorm_rope_cache(*tensors[:4], on_npu(index), *tensors[4:], cache_mode="PA")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda npu: npu.npu_rms_norm(randn(2, 4), randn(4).half()), "npu_rms_norm: gamma is float16, but .* float32"),
        (lambda npu: npu.npu_rms_norm(randn(2, 4), randn(1)), r"gamma has the shape \(1,\), but .* \(4\)"),
        (lambda npu: npu.npu_add_rms_norm(randn(2, 4), randn(1, 4), randn(4)), "x2 has the shape"),
        (lambda npu: npu.npu_swiglu(randn(2, 3)), "is 3, but .* a multiple of 2"),
        (lambda npu: npu.npu_swiglu(randn(0, 2)), "no empty tensor"),
        (lambda npu: npu.npu_rotary_mul(*[randn(2, 4)] * 3), "a rank of 3 or 4"),
        (lambda npu: npu.npu_rotary_mul(*[randn(1, 1, 896)] * 3), "896, but the Ascend910B1 takes 2 to 894"),
        (lambda npu: npu.npu_rotary_mul(*[randn(1, 1, 4)] * 3, "quarter"), "'half' or 'interleave'"),
        (lambda npu: npu.npu_rotary_mul(*[randn(2, 2, 4)] * 3, "interleave"), r"r1 .* takes \(2, 1, 4\)"),
        (lambda npu: npu.npu_rotary_mul(*[randn(1, 1000, 2)] * 3), "at most 999 batches and heads"),
        (lambda npu: npu.npu_interleave_rope(*[randn(1, 1, 1, 32).half()] * 3), r"\(any, any, any, 64\)"),
        (lambda npu: npu.npu_apply_rotary_pos_emb(*[randn(1, 1, 1, 64)] * 4, "BNSD"), "layout is 'BNSD'"),
        (lambda npu: npu.npu_mrope(on_npu([0]), *[randn(1, 8)] * 3, 8), "head_size is 8"),
        (lambda npu: npu.npu_scatter_nd_update_(randn(2), on_npu([[2]]), randn(1)), "holds 2, but .* 0 or 1"),
        (lambda npu: npu.npu_chunk_gated_delta_rule(*[randn(1, 1, 1)] * 3), "beta is needed"),
        (lambda npu: fill_latent_cache(npu, [1, 1]), "npu_kv_rmsnorm_rope_cache: index names a slot twice"),
        (lambda npu: fill_latent_cache(npu, [0, 2]), "index holds 2"),
    ],
)
def test_what_a_910b_refuses(torch_npu, monkeypatch, call, message):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    with pytest.raises(RuntimeError, match=message):
        call(torch_npu)
