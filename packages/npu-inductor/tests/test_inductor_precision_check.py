"""NPU_CHECK_PRECISION finds a kernel that is wrong, and blames none that is right."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from npu_core import plugins
from npu_core.hookspecs import hookimpl
from npu_inductor.errors import PrecisionError


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.setenv("NPU_CHECK_PRECISION", "1")


class Miscompiling:
    """Turns the constant 3 into 3.01 in every kernel."""

    @hookimpl(wrapper=True)
    def npu_codegen(self):
        sources = yield
        return replace(sources, files={name: re.sub(r"\b3\.0f", "3.01f", text) for name, text in sources.files.items()})


def three_kernels(x):
    first = x.exp().sort().values
    second = first * 3.0
    return second.sort(0).values.abs() * 3.0


def in_place(x):
    x.mul_(3.0)


@pytest.mark.parametrize(
    "function, kernel, line",
    [(three_kernels, "autofused_mul_", "second = first * 3.0"), (in_place, "mul", "x.mul_(3.0)")],
)
def test_the_first_kernel_that_differs_is_named_with_its_line(function, kernel, line):
    with plugins.registered(Miscompiling()), pytest.raises(PrecisionError, match=f"{kernel}.* 128 of 128") as caught:
        torch.compile(function)(torch.rand(8, 16).add(1).npu())
    assert line in str(caught.value)


@pytest.mark.parametrize("dtype", [pytest.param(torch.float32, marks=pytest.mark.slow), torch.bfloat16])
def test_a_training_step_that_is_right_passes(dtype, capfd):
    def loss(x, weight, total):
        hidden = F.dropout(F.gelu(F.layer_norm(x, x.shape[-1:]) @ weight), 0.2)
        total.add_(hidden.detach().argmax(-1).sum())
        return (hidden.softmax(-1) - 0.01).square().sum()

    weight = torch.randn(96, 80, dtype=dtype).npu().requires_grad_()
    x, total = torch.randn(33, 96, dtype=dtype).npu(), torch.zeros((), dtype=torch.int64).npu()
    torch.compile(loss, dynamic=dtype is torch.float32)(x, weight, total).backward()
    counts = re.findall(r"Precision check: (\d+) of (\d+) kernels", capfd.readouterr().err)
    assert len(counts) == 2 and all(2 * int(compared) > int(total) for compared, total in counts)


def test_what_depends_on_a_floats_bits_is_left_out(capfd):
    x = torch.randn(50)
    result = torch.compile(lambda x: (x * 2).view(torch.int32) + 1)(x.npu())
    assert torch.equal(result.cpu(), (x * 2).view(torch.int32) + 1)
    assert "0 of 1 kernels were compared" in capfd.readouterr().err
