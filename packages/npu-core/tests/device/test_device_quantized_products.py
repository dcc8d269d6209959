import pytest
import torch
from torch.nn.functional import silu
from torch.testing import assert_close

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)
E4M3, HALF = torch.float8_e4m3fn, torch.float16


@pytest.fixture
def ops(torch_npu):
    """Calls an operator with CPU tensors, and checks that its meta kernel gives the same shapes and dtypes."""
    torch.manual_seed(0)

    def moved(value, device):
        if isinstance(value, list | tuple):
            return [moved(item, device) for item in value]
        if isinstance(value, dict):
            return {name: moved(item, device) for name, item in value.items()}
        return value.to(device) if isinstance(value, torch.Tensor) else value

    def call(name, *args, **kwargs):
        real, meta = (getattr(torch_npu, name)(*moved(args, to), **moved(kwargs, to)) for to in ("npu", "meta"))
        real, meta = ([result] if isinstance(result, torch.Tensor) else result for result in (real, meta))
        assert [(one.shape, one.dtype) for one in real] == [(one.shape, one.dtype) for one in meta]
        return real[0].cpu() if len(real) == 1 else moved(real, "cpu")

    return call


@pytest.fixture
def on_910b(monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")


def integers(*shape, bound=8, dtype=torch.int8):
    return torch.randint(-bound, bound, shape).to(dtype)


def powers(*shape):
    """Scales that no operator rounds."""
    return 2.0 ** torch.randint(-6, -2, shape)


def int4(values):
    return ((values.long() & 15).unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()


def words(scale):
    return scale.view(torch.int32).long()


def mx(*shape, four_bits=False):
    """Codes and scales with blocks along the last axis, and the values that they stand for."""
    exponents = torch.randint(124, 129, (*shape[:-1], -(-shape[-1] // 64), 2), dtype=torch.uint8)
    if four_bits:
        nibbles = torch.randint(16, shape)
        codes, values = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).to(torch.uint8), E2M1[nibbles]
    else:
        codes = integers(*shape, dtype=E4M3)
        values = codes.double()
    return codes, exponents, values * 2.0 ** (exponents.flatten(-2)[..., torch.arange(shape[-1]) // 32].double() - 127)


def assert_rounds(result, exact):
    assert_close(result, exact.to(result.dtype))


def test_an_integer_bias_comes_before_the_scales_and_a_float_one_after(ops):
    x, w, scale, tokens = integers(2, 3, 16), integers(16, 4), powers(4), powers(3)
    sums, bias = x.double() @ w.double(), integers(4, bound=99, dtype=torch.int32)
    common = {"pertoken_scale": tokens, "output_dtype": HALF}
    assert_rounds(ops("npu_quant_matmul", x, w, scale, bias=bias, **common), (sums + bias) * scale * tokens[:, None])
    after = ops("npu_quant_matmul", x, w, scale, bias=bias.float(), **common)
    assert_rounds(after, sums * scale * tokens[:, None] + bias)


def test_int32_results_are_exact_and_not_scaled(ops):
    x = torch.full((1, 2049), 127, dtype=torch.int8)
    assert ops("npu_quant_matmul", x, x.T, torch.tensor([0.5]), output_dtype=torch.int32).item() == 2049 * 127 * 127


def test_a_packed_scale_keeps_ten_bits_and_adds_its_offset_after_rounding(ops):
    x, w = torch.tensor([[5]], dtype=torch.int8), torch.tensor([[1, 100, -100]], dtype=torch.int8)
    # 5 * 0.7001 is above 3.5 only with all its bits.
    scale, offset = torch.tensor([0.7001, 1, 1]), torch.tensor([-10.0, -200, 1])
    assert ops("npu_quant_matmul", x, w, scale, offset=offset).tolist() == [[-7, 55, -128]]


@pytest.mark.parametrize("transposed", [False, True])
def test_int4_is_packed_along_the_axis_that_is_contiguous(ops, transposed):
    x, w, scale = integers(3, 16), integers(16, 24), powers(24)
    packed = int4(w.T.contiguous()).T if transposed else int4(w)
    assert_rounds(ops("npu_quant_matmul", int4(x), packed, scale, output_dtype=HALF), x.double() @ w.double() * scale)


def test_int8_times_int4_needs_its_assisting_sums(ops, on_910b):
    x, w, scale, tokens = integers(2, 512, bound=128), integers(512, 8), powers(2, 8), powers(2, 1)
    scaled = w.double() * scale.repeat_interleave(256, 0)
    for assist, shift in [(8 * scaled.sum(0).float(), 0), (torch.zeros(8), 8)]:
        result = ops(
            "npu_quant_matmul", x, int4(w), words(scale), offset=assist, pertoken_scale=tokens, output_dtype=HALF
        )
        assert_rounds(result, (x.double() - shift) @ scaled * tokens)


@pytest.mark.parametrize(("x_four", "w_four"), [(False, False), (True, True), (False, True)])
def test_mx_products_scale_each_block_of_32(ops, torch_npu, x_four, w_four):
    (x, x_scale, left), (w, w_scale, right) = mx(3, 96, four_bits=x_four), mx(6, 96, four_bits=w_four)
    dtypes = dict.fromkeys(["scale_dtype", "pertoken_scale_dtype"], torch_npu.float8_e8m0fnu)
    for name, four in (("x1_dtype", x_four), ("x2_dtype", w_four)):
        dtypes[name] = torch_npu.float4_e2m1fn_x2 if four else None
    common = {"pertoken_scale": x_scale, "output_dtype": HALF, "group_sizes": [0, 0, 32], **dtypes}
    assert_rounds(ops("npu_quant_matmul", x, w.T, w_scale.transpose(0, 1), **common), left @ right.T)
    with pytest.raises(RuntimeError, match="x2 and scale must both be transposed"):
        ops("npu_quant_matmul", x, w.T, w_scale.transpose(0, 1).contiguous(), **common)


@pytest.mark.parametrize("height", [1, 128])
def test_blocks_of_128_may_be_cut_short(ops, height):
    x, w = integers(130, 140, dtype=E4M3), integers(140, 129, dtype=E4M3)
    x_scale, w_scale = powers(-(-130 // height), 2), powers(2, 2)
    left = x.double() * torch.kron(x_scale, torch.ones(height, 128))[:130, :140]
    right = w.double() * torch.kron(w_scale, torch.ones(128, 128))[:140, :129]
    assert_rounds(
        ops("npu_quant_matmul", x, w, w_scale, pertoken_scale=x_scale, output_dtype=torch.float32), left @ right
    )


def test_a_quantised_weight_is_converted_by_groups(ops):
    x, w, scale, offset = integers(3, 48, dtype=HALF), integers(48, 8), powers(2, 8).half(), integers(2, 8, dtype=HALF)
    group = torch.arange(48) // 32
    result = ops("npu_weight_quant_batchmatmul", x, int4(w), scale, offset, bias=offset[0], antiquant_group_size=32)
    assert_rounds(result, x.double() @ ((w.double() + offset[group]) * scale[group]) + offset[0])


def test_transposed_products_put_the_batch_second(ops):
    x, w = integers(3, 4, 16, dtype=HALF), integers(4, 16, 5, dtype=HALF)
    exact = torch.einsum("mbk,bkn->mbn", x.double(), w.double())
    assert_rounds(ops("npu_transpose_batchmatmul", x.transpose(0, 1), w), exact)
    halves = ops("npu_transpose_batchmatmul", x, w.mT, perm_x1=[1, 0, 2], perm_x2=[0, 2, 1], batch_split_factor=2)
    assert_rounds(halves, torch.stack([exact[:, :2].flatten(1), exact[:, 2:].flatten(1)]))
    (x, x_scale, left), (w, w_scale, right) = mx(3, 4, 128), mx(4, 5, 128)
    scales = {"x1_scale": x_scale.view(torch.float8_e8m0fnu), "x2_scale": w_scale.view(torch.float8_e8m0fnu)}
    result = ops("npu_transpose_quant_batchmatmul", x, w, HALF, perm_x2=[0, 2, 1], **scales)
    assert_rounds(result, torch.einsum("mbk,bnk->mbn", left, right))


EXPERT_OF_ROW = [0, 0, 2, 2, 2]
BY_ROWS = {"split_item": 2, "group_type": 0, "group_list": torch.tensor([2, 2, 5])}


def by_expert(x, weights):
    return torch.einsum("mk,mkn->mn", x.double()[:5], weights.double()[EXPERT_OF_ROW])


@pytest.mark.parametrize(("kind", "groups"), [(0, [2, 2, 5]), (1, [2, 0, 3]), (2, [[0, 2], [2, 3], [1, 0]])])
def test_each_kind_of_group_list_splits_the_rows_and_leaves_the_rest_poisoned(ops, kind, groups):
    x, w, bias = integers(6, 4, dtype=HALF), integers(3, 4, 2, dtype=HALF), integers(3, 2, dtype=HALF)
    options = BY_ROWS | {"group_list": torch.tensor(groups), "group_list_type": kind}
    for weights, biases in [([w], [bias]), (list(w), list(bias))]:
        result = ops("npu_grouped_matmul", [x], weights, bias=biases, **options)
        assert_rounds(result[:5], by_expert(x, w) + bias[EXPERT_OF_ROW])
        assert result[5].isnan().all()


def test_a_grouped_product_splits_the_depth_or_takes_a_python_list(ops):
    x, w = integers(5, 3, dtype=HALF), integers(5, 2, dtype=HALF)
    gradients = ops("npu_grouped_matmul", [x.T], [w], **BY_ROWS | {"group_type": 2})
    assert_rounds(gradients, torch.stack([x[:2].T @ w[:2], torch.zeros(3, 2), x[2:].T @ w[2:]]))
    first, second = ops("npu_grouped_matmul", [x], [w[:3], w[2:]], group_list=[1, 5], split_item=1)
    assert_close([first, second], [x[:1] @ w[:3], x[1:] @ w[2:]])


def test_grouped_products_of_integers(ops, on_910b):
    x, w, scale, tokens = integers(5, 256), integers(3, 256, 8), powers(3, 8), powers(5)
    exact = by_expert(x, w * scale[:, None])
    common = BY_ROWS | {"per_token_scale": [tokens], "output_dtype": HALF}
    assert_rounds(
        ops("npu_grouped_matmul", [x], [w], scale=[scale], act_type=5, **common), silu(exact * tokens[:, None])
    )
    assert_rounds(ops("npu_grouped_matmul", [x], [w], output_dtype=torch.int32, **BY_ROWS), by_expert(x, w))
    assert_rounds(ops("npu_grouped_matmul", [x.half()], [int4(w)], antiquant_scale=[scale.half()], **BY_ROWS), exact)
    common |= {"scale": [words(scale)[:, None]], "group_list": torch.tensor([2, 0, 3]), "group_list_type": 1}
    assert_rounds(ops("npu_grouped_matmul", [int4(x)], [int4(w)], **common), exact * tokens[:, None])
    assist = 8 * w.sum(1) * scale
    assert_rounds(ops("npu_grouped_matmul", [x], [int4(w)], bias=[assist], **common), exact * tokens[:, None])


@pytest.mark.parametrize("four_bits", [False, True])
def test_grouped_mx_products(ops, torch_npu, four_bits):
    (x, x_scale, left), (w, w_scale, right) = mx(5, 128), mx(3, 4, 128, four_bits=four_bits)
    options = {"per_token_scale": [x_scale], "per_token_scale_dtype": torch_npu.float8_e8m0fnu, "output_dtype": HALF}
    if four_bits:
        options |= {"antiquant_scale": [w_scale.transpose(1, 2)], "weight_dtype": torch_npu.float4_e2m1fn_x2}
    else:
        options |= {"scale": [w_scale.transpose(1, 2)], "scale_dtype": torch_npu.float8_e8m0fnu}
    assert_rounds(ops("npu_grouped_matmul", [x], [w.mT], **options, **BY_ROWS), by_expert(left, right.mT))


def swiglu(values):
    gate, up = values.chunk(2, -1)
    return silu(gate) * up


def test_an_experts_first_half_takes_weights_in_fractals_however_they_got_there(torch_npu, on_910b):
    x, w, scale, tokens = integers(6, 32), integers(3, 32, 64), powers(3, 64), powers(6)
    exact = swiglu(by_expert(x, w * scale[:, None]) * tokens[:5, None])

    def run(weight):
        groups = BY_ROWS["group_list"].npu()
        return torch_npu.npu_grouped_matmul_swiglu_quant_v2(x.npu(), [weight], [scale.npu()], tokens.npu(), groups)

    cast = torch_npu.npu_format_cast(w.npu(), 29)
    by_hand = w.view(3, 2, 16, 2, 32).permute(0, 3, 1, 2, 4).contiguous().npu()
    for weight in (cast, cast.view(by_hand.shape), by_hand):
        codes, steps = (result.cpu() for result in run(weight))
        assert_rounds(steps[:5], exact.abs().amax(1) / 127)
        assert (codes[:5] - exact / steps[:5, None]).abs().max() <= 0.501 and steps[5].isnan()
    with pytest.raises(RuntimeError, match="takes FRACTAL_NZ"):
        run(w.npu())


def test_an_experts_first_half_in_mx(ops, torch_npu):
    (x, x_scale, left), (w, w_scale, right) = mx(5, 64), mx(3, 128, 64)
    options = {"dequant_mode": 2, "quant_mode": 2, "dequant_dtype": torch.float32, "quant_dtype": E4M3}
    options |= dict.fromkeys(["weight_scale_dtype", "x_scale_dtype"], torch_npu.float8_e8m0fnu)
    arguments = x, [w.mT], [w_scale.transpose(1, 2)], x_scale, BY_ROWS["group_list"]
    codes, scales = ops("npu_grouped_matmul_swiglu_quant_v2", *arguments, **options)
    blocks = swiglu(by_expert(left, right.mT)).view(5, 1, 2, 32)
    steps = 2 ** (blocks.abs().amax(-1).log2().floor() - 8)
    assert torch.equal(scales.double(), steps)
    assert_close(codes.double().view_as(blocks), (blocks / steps[..., None]).clamp(-448, 448), rtol=2**-4, atol=2**-10)


def test_a_refusal_names_the_argument_that_does_not_fit_the_others(ops, on_910b):
    x, w, scale = integers(5, 4), integers(3, 4, 2), powers(3, 2)
    with pytest.raises(RuntimeError, match=r"scale is float32, but .* takes bfloat16 with x=int8, weight=int8"):
        ops("npu_grouped_matmul", [x], [w], scale=[scale], output_dtype=torch.bfloat16, **BY_ROWS)
    with pytest.raises(RuntimeError, match=r"npu_quant_matmul: x1 is float8_e4m3fn, but .* takes int8 or int4"):
        ops("npu_quant_matmul", x.to(E4M3), w[0].to(E4M3), scale[0], output_dtype=HALF)
    with pytest.raises(RuntimeError, match="do not multiply"):
        ops("npu_quant_matmul", x, w[0].T, scale[0])
    for groups, message in [([2, 1, 5], "never fall"), ([2, 2, 6], "end at 6, beyond"), ([2, 5], r"takes \(3\)")]:
        with pytest.raises(RuntimeError, match=message):
            ops("npu_grouped_matmul", [x.half()], [w.half()], **BY_ROWS | {"group_list": torch.tensor(groups)})
    with pytest.raises(NotImplementedError, match="offset"):
        ops("npu_grouped_matmul", [x], [w], scale=[words(scale)], offset=[scale], **BY_ROWS)


def test_four_bit_weights_with_a_scale_for_each_group(ops, torch_npu):
    x, w, scale, tokens = integers(2, 1024), integers(256, 1024), powers(4, 256), powers(2, 1)
    zeros, group = integers(4, 256, dtype=HALF), torch.arange(1024) // 256
    result = ops("npu_quant_matmul", int4(x), int4(w).T, scale, offset=zeros, pertoken_scale=tokens, output_dtype=HALF)
    assert_rounds(result, x.double() @ ((w.T.double() - zeros[group]) * scale[group]) * tokens)
    (w, exponents, right), x, last = mx(3, 64, four_bits=True), integers(2, 64, dtype=E4M3), powers(1, 3)
    scale = 2 ** (exponents.flatten(1).half() - 127)
    options = {"y_scale": words(last), "x2_dtype": torch_npu.float4_e2m1fn_x2, "output_dtype": HALF}
    assert_rounds(ops("npu_quant_matmul", x, w.T, scale.T, **options), x.double() @ right.T * last)


def test_products_of_halves_can_be_quantised_on_the_way_out(ops, on_910b):
    x, w, scale = integers(3, 16, dtype=HALF), integers(16, 16), powers(16)
    exact = (x.double() @ w.double() * scale).round()
    result = ops("npu_weight_quant_batchmatmul", x, w, torch.ones(1).half(), None, scale, torch.full((16,), 3.0))
    assert_rounds(result, exact + 3)
    result = ops("npu_transpose_batchmatmul", x[None], w.half()[None], scale=words(scale))
    assert_close(result, exact[:, None].to(torch.int8))


def test_an_expert_layer_may_get_no_tokens(ops):
    options = BY_ROWS | {"group_list": torch.zeros(3, dtype=torch.int64), "output_dtype": HALF}
    x, tokens = ops("npu_dynamic_quant", integers(0, 4, dtype=HALF))
    result = ops(
        "npu_grouped_matmul", [x], [integers(3, 4, 2)], scale=[powers(3, 2)], per_token_scale=[tokens], **options
    )
    assert result.shape == (0, 2)
