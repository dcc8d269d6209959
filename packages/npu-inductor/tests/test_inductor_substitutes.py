"""Compiled calls in dtypes that a chip takes and the CPU's kernels do not."""

import pytest
import torch
from torch.nn import functional

pytestmark = pytest.mark.slow


def test_fallbacks_and_lowerings_take_them(check):
    def function(x, classes, dtype=torch.float16, **options):
        x = x.to(dtype)
        return (
            torch.histc(classes if options else classes.float(), 4, 0, 3).int(),
            functional.one_hot(classes if options else classes.long(), 4).int(),
            torch.cdist(x, x, 1).half(),
            functional.interpolate(x[None, None], (3, 3), mode="bilinear", antialias=True).half(),
            functional.avg_pool3d(x.view(1, 2, 2, 8), 2).half(),
            torch.mm(x, x.T, **options).float(),
        )

    check(
        lambda *args: function(*args, out_dtype=torch.float32),
        torch.randn(4, 8).half(),
        torch.tensor([3, 0, 3, 1], dtype=torch.int32),
        reference=lambda *args: function(*args, dtype=torch.float64),
        fallbacks={"aten.histc.default", "aten._assert_async.msg", "aten._upsample_bilinear2d_aa.default"},
    )


def test_experts_count_their_tokens_and_multiply_by_group(check):
    def function(tokens, weights, experts):
        return functional.grouped_mm(tokens, weights.mT, offs=experts.histc(3, 0, 2).cumsum(0, dtype=torch.int32))

    def reference(tokens, weights, experts):
        return (weights.double()[experts] @ tokens.double()[..., None]).squeeze(-1).bfloat16()

    arguments = torch.randn(5, 16).bfloat16(), torch.randn(3, 8, 16).bfloat16(), torch.tensor([0, 0, 2, 2, 2]).int()
    check(function, *arguments, reference=reference, fallbacks={"aten.histc.default", "aten._grouped_mm.default"})
