"""The cycle model stays near timings from real chips that it was not fitted on."""

import importlib
from pathlib import Path

import pytest

CASES = [("gemm_gelu", "GELU alone"), ("gemm", "3072"), ("gemm_gelu", "fused")]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=["vector", "cube", "mixed"])
def test_a_held_out_kernel_is_modelled_within_a_quarter_of_its_published_time(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    benchmark = importlib.import_module("cycle_model")
    timing = next(timing for timing in benchmark.HELD_OUT if (timing.source, timing.case) == case)
    assert abs(benchmark.compare(timing)) <= 0.25
