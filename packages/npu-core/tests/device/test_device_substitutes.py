"""Calls that a chip takes and the CPU's kernels do not, against float64 on the CPU."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

HALVES = [torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def resize(mode):
    return lambda x: F.interpolate(x, (3, 5), mode=mode, antialias=True)


def ctc_loss(x):
    return F.ctc_loss(x, torch.tensor([[1, 2, 2], [3, 1, 0]], device=x.device), [40, 30], [3, 2], reduction="none")


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.cdist, [(2, 3, 4), (5, 4)]),
        (lambda x, y: torch.cdist(x, y, 1.5), [(3, 4), (5, 4)]),
        (lambda x: F.avg_pool3d(x, 2, 1, 1), [(1, 2, 3, 4, 5)]),
        (resize("bilinear"), [(1, 2, 7, 8)]),
        (resize("bicubic"), [(1, 2, 7, 8)]),
        (ctc_loss, [(40, 2, 4)]),
    ],
)
def test_results_and_gradients_of_16_bit_floats_are_rounded_once(function, shapes, dtype):
    def run(*inputs):
        result = function(*(x.requires_grad_() for x in inputs))
        return [result, *torch.autograd.grad(result.sum(), inputs[0])]

    inputs = [random(*shape, dtype=dtype) for shape in shapes]
    result, gradient = (x.cpu() for x in run(*(x.npu() for x in inputs)))
    expected, expected_gradient = (x.to(dtype) for x in run(*(x.double() for x in inputs)))
    assert_close(result, expected)
    # The gradient of a distance is divided by the rounded result, and its terms can cancel.
    assert (gradient - expected_gradient).abs().max() <= 2 * torch.finfo(dtype).eps * expected_gradient.abs().max()


def test_distances_between_many_float16_rows_do_not_overflow():
    x, y = (random(30, 4) * 200).half(), (random(31, 4) * 200).half()
    assert_close(torch.cdist(x.npu(), y.npu()).cpu(), torch.cdist(x.double(), y.double()).half())


def margin_loss(x):
    return F.multilabel_margin_loss(x, torch.tensor([[2, 0, -1]] * 4, device=x.device))


@pytest.mark.parametrize("function", [F.pdist, lambda x: torch.linalg.qr(x).R, margin_loss])
def test_float16_without_a_gradient(function):
    x = random(4, 3, dtype=torch.float16)
    assert_close(function(x.npu()).cpu(), function(x.double()).half())


def test_rrelu_keeps_its_slopes_for_the_gradient():
    x = torch.full((50,), -2.0, dtype=torch.float16, device="npu", requires_grad=True)
    y = F.rrelu(x, training=True)
    y.sum().backward()
    assert_close(y, x * x.grad)
    assert len(y.unique()) > 10


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_counted_and_moved_exactly(dtype):
    x = torch.tensor([0, 3, 3, 1, 9], dtype=dtype, device="npu")
    out = x.new_empty(0)
    assert torch.histc(x, 4, 0, 3, out=out) is out
    assert_close([out.cpu(), x.histc(4, 0, 3).cpu()], [torch.tensor([1, 1, 0, 2], dtype=dtype)] * 2)
    assert not x.frac().any() and not x.frac_().any()
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max - 1
    x = torch.tensor([[[low, high]]], dtype=dtype, device="npu")
    assert F.max_unpool1d(x, torch.tensor([[[1, 2]]], device="npu"), 2).tolist() == [[[0, low, high, 0]]]
    assert F.unfold(x, 1, padding=(0, 1)).tolist() == [[0, low, high, 0]]


@pytest.mark.parametrize(
    "function",
    [torch.abs, lambda x: F.pad(x, (1, 2), "reflect"), lambda x: F.pad(x[None], (1, 2, 1, 0), "replicate")],
)
def test_booleans(function):
    x = random(3, 4) > 0
    assert_close(function(x.npu()).cpu(), function(x.double()).bool())


def test_a_trace_counts_booleans():
    assert_close(torch.eye(3, dtype=torch.bool, device="npu").trace().cpu(), torch.tensor(3))


@pytest.mark.parametrize(
    "function",
    [
        F.cross_entropy,
        lambda x, index: F.nll_loss(x.view(1, 4, 3, 1), index.view(1, 3, 1)),
        torch.take,
        lambda x, index: x.put(index, x[0, :3]),
        lambda x, index: x.index_copy(0, index, x * 2),
        lambda x, index: x.index_fill(1, index, 5),
        lambda x, index: x * F.one_hot(index, 4),
    ],
)
def test_indices_may_be_int32(function):
    def run(x, index):
        result = function(x.requires_grad_(), index)
        return [result, *torch.autograd.grad(result.sum(), x)]

    x, index = random(3, 4), torch.tensor([2, 0, 1])
    assert_close([y.cpu() for y in run(x.npu(), index.int().npu())], [y.float() for y in run(x.double(), index)])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_gives_its_float32_sum(name, dtype):
    batch = (2,) if name.startswith("b") else ()
    tensors, options = [random(*batch, 3, 8, dtype=dtype), random(*batch, 8, 5, dtype=dtype)], {}
    if "add" in name:
        tensors, options = [random(5), *tensors], {"beta": 0.5, "alpha": 2}
    product, out = getattr(torch, name), torch.empty(0, device="npu")
    expected = product(*(x.double() for x in tensors), **options).float()
    on_npu = [x.npu() for x in tensors]
    with torch.autocast("npu"):
        assert_close(product(*on_npu, out_dtype=torch.float32, **options).cpu(), expected)
    product(*on_npu, out_dtype=torch.float32, out=out, **options)
    assert_close(out.cpu(), expected)


def test_the_steps_of_sync_batch_norm_add_up_to_a_batch_norm():
    x, weight, bias, grad = random(5, 3, 4) + 2, random(3), random(3).flip(0), random(4, 3, 5).permute(2, 1, 0)
    running, inputs = [torch.zeros(3), torch.ones(3)], [y.double().requires_grad_() for y in (x, weight, bias)]
    expected_running = [y.double() for y in running]
    expected = F.batch_norm(inputs[0], *expected_running, *inputs[1:], training=True)
    expected = [expected, *torch.autograd.grad(expected, inputs, grad.double()), *expected_running]

    x, weight, bias, grad, *running = (y.npu() for y in (x, weight, bias, grad, *running))
    ranks = [torch.batch_norm_stats(part, 1e-5) for part in x.split([2, 3])] + [(torch.zeros_like(bias),) * 2]
    counts = torch.tensor([8.0, 12, 0], device="npu")
    gathered = map(torch.stack, zip(*ranks, strict=True))
    mean, invstd = torch.batch_norm_gather_stats_with_counts(x, *gathered, *running, 0.1, 1e-5, counts)
    *sums, weight_grad, bias_grad = torch.batch_norm_backward_reduce(grad, x, mean, invstd, weight, True, True, True)
    x_grad = torch.batch_norm_backward_elemt(grad, x, mean, invstd, weight, *sums, counts.int())
    found = [torch.batch_norm_elemt(x, weight, bias, mean, invstd, 1e-5), x_grad, weight_grad, bias_grad, *running]
    assert_close([y.cpu() for y in found], [y.float() for y in expected])


def test_a_graph_replays_a_substitute():
    x, graph = torch.zeros(3, dtype=torch.int32, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        counts = x.histc(2, 0, 1)
    x[0] = 1
    graph.replay()
    assert counts.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x.bool().histc(), "not implemented"),
        (lambda x: F.pdist(x.bfloat16()), "not implemented"),
        (lambda x: F.avg_pool3d(x.int()[None, None], 1), "not implemented"),
        (lambda x: x.cpu().int().histc(), "not implemented"),
        (lambda x: torch.cdist(x.half(), x), "dtype of x1"),
        (lambda x: torch.histc(x.int(), out=x.new_empty(0)), "dtype of self"),
        (lambda x: x.take(x[0].short()), "[Ll]ong"),
        (lambda x: F.one_hot(x.short()), "Long"),
        (lambda x: torch.mm(x, x, out_dtype=torch.float16), "out_dtype must be"),
        (lambda x: torch.mm(x.half(), x, out_dtype=torch.float32), "one float dtype"),
        (lambda x: torch.mm(x.half(), x.half(), out_dtype=torch.float32, out=x.half()), "out tensor"),
    ],
)
def test_other_dtypes_are_still_refused(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(torch.ones(2, 2, device="npu"))


def test_only_the_950_unfolds_integers(monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B1")
    with pytest.raises(RuntimeError, match="910B1 lacks im2col"):
        F.unfold(torch.ones(1, 2, 2, dtype=torch.int32, device="npu"), 1)
