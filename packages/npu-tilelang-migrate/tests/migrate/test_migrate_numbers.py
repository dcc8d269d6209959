"""A port gives the GPU's numbers where npuir's own instructions would not: for NaN, large angles and reversed sums."""

import math
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[4] / "examples" / "tilelang" / "gpu"
ROWS = """
import tilelang
import tilelang.language as T

LOG2E = 1.44269504


@tilelang.jit(out_idx=[-1])
def rows(M, N, gain=1.0):
    scale = gain * LOG2E

    @T.prim_func
    def main(X: T.Tensor((M, N), "{dtype}"), Z: T.Tensor((M, N), "{dtype}"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, 4), threads=32) as block:
            x = T.alloc_fragment((4, N), "{dtype}")
            z = T.alloc_fragment((4, N), "{dtype}")
            top = T.alloc_fragment((4,), "float32")
            total = T.alloc_fragment((4,), "float32")
            T.copy(X[block * 4, 0], x)
            T.copy(Z[block * 4, 0], z)
            {before}
            for i, j in T.Parallel(4, N):
                Y[block * 4 + i, j] = {value}

    return main
"""
ROW_MAX = "T.reduce_max(x, top, dim=1)"
SOFTMAX = (
    f"{ROW_MAX}\nfor i, j in T.Parallel(4, N):\n    z[i, j] = T.exp(x[i, j] - top[i])\nT.reduce_sum(z, total, dim=1)"
)
RUNNING_MIN = (
    "for i in T.Parallel(4):\n    top[i] = z[i, 0]\n    for j in T.serial(N):\n        top[i] = T.min(top[i], x[i, j])"
)


def kernel(value, before="pass", dtype="float32"):
    return ROWS.format(value=value, before=before.replace("\n", "\n" + " " * 12), dtype=dtype)


@pytest.fixture
def run(port, load):
    return lambda text, x, z: load(port(text).text).rows(*x.shape)(x.npu(), z.npu()).cpu()


def with_nans():
    x, z = torch.randn(2, 7, 40, generator=torch.Generator().manual_seed(0))
    x[1, 3] = x[2] = x[3] = z[3] = z[4] = math.nan
    return x, z


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "before"),
    [
        ("T.max(x[i, j], z[i, j]) + T.min(T.max(x[i, j], -1), 0.5)", "pass"),
        ("z[i, j] + top[i]", ROW_MAX),
        ("z[i, j] / total[i] + top[i]", SOFTMAX),
        ("top[i]", RUNNING_MIN),
    ],
    ids=["elementwise", "reduction", "softmax", "running"],
)
def test_extremes_pass_over_nan_as_the_original_does(run, load, value, before):
    text, (x, z) = kernel(value, before), with_nans()
    expected = load(text).rows(*x.shape)(x.npu(), z.npu()).cpu()
    torch.testing.assert_close(run(text, x, z), expected, equal_nan=True)


@pytest.mark.parametrize(("value", "compares"), [("z[i, j] / total[i]", False), ("z[i, j]", True), ("top[i]", True)])
def test_nan_is_looked_for_only_where_it_would_not_spoil_the_row_anyway(port, value, compares):
    assert ("T.vcmp" in port(kernel(value, SOFTMAX)).text) == compares


@pytest.mark.slow
def test_a_relu_behind_a_gemm_drops_nan_without_a_compare(port, load):
    a, b = torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0)).half()
    a[5, 0] = b[39, 1] = math.nan
    text = port((EXAMPLES / "matmul_bias_relu.py").read_text()).text
    got = load(text).run(a.npu(), b.npu(), torch.zeros(40).half().npu())
    torch.testing.assert_close(got.cpu(), (a.float() @ b.float().T).nan_to_num(0).relu().half())
    assert "T.vcmp" not in text


@pytest.mark.slow
def test_sines_are_accurate_for_every_float(run):
    sizes = torch.logspace(-3, 38, 83, dtype=torch.float64)[:, None]
    x = (sizes * torch.linspace(-3.4, 3.4, 50)).float()
    x[20, :2] = torch.tensor([math.inf, math.nan])
    expected = x.double().sin() + 2 * x.double().cos()
    got = run(kernel("T.sin(x[i, j]) + 2 * T.cos(x[i, j])"), x, x)
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=3e-6, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [0, 1])
def test_a_reversed_sum_keeps_its_small_end(run, dim):
    x = torch.rand(4, 50) + 1
    x[0], x[:, 0], x[0, 0] = 1e12, 1e12, math.inf
    got = run(kernel("x[i, j]", f"T.cumsum(x, dim={dim}, reverse=True)"), x, x)
    torch.testing.assert_close(got, x.flip(dim).cumsum(dim).flip(dim))


@pytest.mark.slow
def test_half_precision_is_rounded_where_the_last_bit_decides(run):
    x, z = (torch.randn(2, 8, 400, generator=torch.Generator().manual_seed(0)) * 40).half()
    got = run(kernel("T.floor(x[i, j] * z[i, j] + x[i, j])", dtype="float16"), x, z)
    assert torch.equal(got, (x * z + x).floor().float())


@pytest.mark.slow
def test_a_term_that_is_in_base_two_already_takes_the_only_product(port, run):
    text = kernel("T.exp2(x[i, j] * LOG2E - z[i, j])")
    x, z = torch.rand(2, 5, 40)
    torch.testing.assert_close(run(text, x, z), x.exp() / z.exp2())
    assert port(text).text.partition("def main")[2].partition("return main")[0].count("T.vmul") == 1


@pytest.mark.slow
def test_base_two_becomes_base_e(port, run):
    text = kernel("T.exp2(x[i, j] * scale - z[i, j] * scale) + T.log2(z[i, j]) * 0.69314718 + T.exp2(x[i, j] * 0.5)")
    x, z = torch.rand(2, 5, 40) + 0.5
    torch.testing.assert_close(run(text, x, z), (x - z).exp() + z.log() + (x / 2).exp2())
    body = port(text).text.partition("def main")[2].partition("return main")[0]
    assert (body.count("T.vmul"), "scale" in body, "0.693" in body) == (3, False, False)
