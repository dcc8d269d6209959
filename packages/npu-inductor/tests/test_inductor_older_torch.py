"""What the Inductor of some supported torch gets wrong, and a later one has corrected."""

import math

import torch


def test_casts_comparisons_and_copies_match_eager(check):
    def function(x, half):
        scattered = torch.select_scatter(torch.zeros_like(x, dtype=torch.int32), x[0] * 5, 0, 1)
        bits = torch.ops.aten.view_copy.dtype(x, torch.int32)
        return x.half().float(), half == 0.1, half >= 0.1, scattered * 2, bits, x[1:].as_strided((2, 2), (1, 2)) * 2

    check(function, torch.randn(4, 8), torch.full((8,), 0.1).half(), rtol=0, atol=0)


def test_a_scaled_softmax_and_a_scatter_into_a_constant_match_eager(check):
    def function(x, index):
        hot = torch.full(x.shape, 0.1, dtype=torch.float16, device=x.device).scatter(1, index, 1.0)
        return torch.softmax(x * 1e30, -1), torch.softmax(x / 1e-30, -1), hot

    check(function, torch.tensor([[1e20, 1.0, 2.0], [-math.inf, 1.0, 2.0]]), torch.tensor([[2], [0]]))
