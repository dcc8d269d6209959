"""Choices behind a GEMM, where a compare can hang the chip."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

LINEAR = (Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "matmul_bias_relu.py").read_text()
PRODUCT, BIASED = "acc[i, j]", "(acc[i, j] + Bias[bx * block_N + j])"
ELU = "T.if_then_else({x} > 0, {x}, 1.5 * (T.exp({x}) - 1))"
ENTROPY = "T.if_then_else({x} > 0, {x} * T.log({x}), 0)"


def with_epilogue(formula, x):
    return LINEAR.replace(f"T.max({BIASED[1:-1]}, 0)", formula.format(x=x))


@pytest.mark.parametrize("x", [PRODUCT, BIASED], ids=["product", "biased"])
@pytest.mark.parametrize(
    ("formula", "compares"),
    [(ELU, False), ("T.if_then_else({x} > 1, {x}, 0)", True)],
    ids=["elu", "threshold"],
)
def test_a_compare_is_avoided_or_else_reported_with_a_bias_or_without(port, formula, compares, x):
    ported = port(with_epilogue(formula, x))
    (kernel,) = ported.kernels
    assert kernel.refusal is None
    assert ("T.vcmp" in ported.text) == compares
    assert [(note.location.line, "may hang" in note.message) for note in kernel.notes] == [(28, True)] * compares


@pytest.mark.parametrize(
    ("formula", "reference"),
    [(ELU, lambda x: F.elu(x, 1.5)), (ENTROPY, lambda x: torch.where(x > 0, x * x.log(), 0))],
    ids=["elu", "guarded logarithm"],
)
def test_an_arm_that_is_not_taken_leaves_no_trace(port, load, formula, reference):
    a, b = (torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0)) * 3).half()
    got = load(port(with_epilogue(formula, PRODUCT)).text).run(a.npu(), b.npu(), torch.zeros(40).half().npu())
    torch.testing.assert_close(got.cpu(), reference(a.float() @ b.float().T).half())


def test_what_the_linter_finds_in_a_port_is_refused_at_the_statement_behind_it(port):
    text = (
        with_epilogue("{x}", PRODUCT).replace("(N,), T.float16", "(N,), T.int32").replace("A[by * block_M", "A[Bias[k]")
    )
    (kernel,) = port(text).kernels
    assert "NPU402" in kernel.refusal.message
    assert "A[Bias[k]" in text.splitlines()[kernel.refusal.location.line - 1]
