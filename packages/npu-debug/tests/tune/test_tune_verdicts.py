"""Reordered sums count as the same result, and dropped terms do not."""

import pytest
import torch

from npu_debug.tune import outputs, verdicts
from npu_debug.tune.records import Output, Request, Run


def objection(got, wanted, tolerance=None):
    runs = [Run(outputs=[Output("out", "kernel", None, outputs.values_of(tensor))]) for tensor in (got, wanted)]
    return verdicts.objection(*runs, Request([], [], tolerance, False, None))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_sum_may_be_reordered_but_not_lose_a_term(dtype):
    terms = torch.randn(512, 4096, generator=torch.Generator().manual_seed(0))
    terms[0, -1] -= terms[0].sum()  # This row cancels, so its error is far larger than itself.
    in_order = torch.from_numpy(terms.numpy().cumsum(1)[:, -1].copy())
    assert not torch.equal(in_order, terms.sum(1))
    assert objection(in_order.to(dtype), terms.sum(1).to(dtype)) is None
    assert objection(terms[:, 1:-1].sum(1).to(dtype), terms.sum(1).to(dtype)).kind == "RESULT_CHANGED"


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 0.0, 1.01])
def test_one_element_counts_even_beside_huge_ones(value):
    wanted = torch.tensor([[-3e38, float("-inf"), float("nan")], [1.0, 1.0, 1.0]])
    got = wanted.clone()
    assert objection(got, wanted) is None
    got[1, 2] = value
    assert "1 of 6 elements of `out` of `kernel` differ. The first is [1, 2]" in objection(got, wanted).message


def test_the_hint_names_a_tolerance_that_passes():
    got, wanted = torch.tensor([1.001]), torch.tensor([1.0])
    assert "--tolerance 0.004" in objection(got, wanted).hint
    assert objection(got, wanted, 0.004) is None


def test_integers_must_be_equal():
    assert objection(torch.tensor([2**60 + 1]), torch.tensor([2**60]), 0.1).kind == "RESULT_CHANGED"


def test_another_size_or_dtype_is_another_problem_but_another_view_is_not():
    assert objection(torch.ones(4), torch.ones(8)).kind == "OTHER_PROBLEM"
    assert objection(torch.ones(8).half(), torch.ones(8)).kind == "OTHER_PROBLEM"
    assert objection(torch.ones(2, 4), torch.ones(8)) is None
