import pytest
import torch
from torch.testing import assert_close

import npu_inductor

pytestmark = pytest.mark.slow

HALF, E4M3 = torch.float16, torch.float8_e4m3fn


@pytest.fixture
def ops():
    from npu_core.device import torch_npu

    return torch_npu


def integers(*shape, dtype=torch.int8):
    return torch.randint(-8, 8, shape).to(dtype).npu()


def fallbacks_for_any_number_of_rows(function, columns):
    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    with npu_inductor.recording() as statistics:
        for rows, stance in [(7, "default"), (11, "fail_on_recompile")]:
            x = torch.randn(rows, columns, dtype=HALF).npu()
            with torch.compiler.set_stance(stance):
                assert_close(compiled(x), function(x), equal_nan=True)
    return {operator.name for operator in statistics.fallbacks}


def test_quantisation_by_token_and_with_given_scales_fuses(ops):
    scale = torch.full((64,), 20, dtype=HALF).npu()

    def quantised(x):
        static = ops.npu_quantize(x, scale, scale, torch.qint8, -1, False)
        return ops.npu_dynamic_quant(x * 2), static, ops.npu_dtype_cast(x, torch.float32)

    assert not fallbacks_for_any_number_of_rows(quantised, 64)


def test_products_keep_the_strides_that_say_how_their_factors_are_packed(ops):
    packed, scale = ops.npu_convert_weight_to_int4pack(integers(24, 64, dtype=torch.int32)), torch.rand(24).npu()
    codes, exponents = ops.npu_dynamic_mx_quant(integers(24, 64, dtype=HALF))
    experts, expert_scales, groups = integers(3, 64, 24), torch.rand(3, 24).npu() / 64, torch.tensor([2, 2, 5]).npu()
    mx = dict.fromkeys(["scale_dtype", "pertoken_scale_dtype"], ops.float8_e8m0fnu)
    mx |= dict.fromkeys(["x1_dtype", "x2_dtype"], ops.float4_e2m1fn_x2)

    def products(x):
        x4, tokens = ops.npu_dynamic_quant(x, dst_type=torch.quint4x2)
        by_int4 = ops.npu_quant_matmul(x4, (packed ^ 1).T, scale, pertoken_scale=tokens, output_dtype=HALF)
        x4, blocks = ops.npu_dynamic_mx_quant(x)
        by_mx = ops.npu_quant_matmul(
            x4, codes.T, exponents.transpose(0, 1), pertoken_scale=blocks, output_dtype=HALF, **mx
        )
        x8, tokens = ops.npu_dynamic_quant(x)
        grouping = {"group_list": groups, "split_item": 2, "group_type": 0, "output_dtype": HALF}
        grouped = ops.npu_grouped_matmul([x8], [experts], scale=[expert_scales], per_token_scale=[tokens], **grouping)
        _, steps = ops.npu_grouped_matmul_swiglu_quant_v2(
            x8, [experts], [expert_scales], tokens, groups, dequant_dtype=torch.float32
        )
        return by_int4, by_mx, grouped, steps

    assert "npu.npu_quant_matmul.default" in fallbacks_for_any_number_of_rows(products, 64)
