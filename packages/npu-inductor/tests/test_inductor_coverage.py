"""Scans, scatters, pooling and random numbers, against eager CPU."""

import math

import pytest
import torch
import torch.nn.functional as F

import npu_inductor

EXACT = {"rtol": 0, "atol": 0}


def whole(*shape):
    return torch.randint(-4, 5, shape).float()


@pytest.mark.parametrize("soc", ["Ascend950", pytest.param("Ascend910B", marks=pytest.mark.slow)])
def test_cumulative_sums_carry_from_tile_to_tile(check, monkeypatch, soc):
    monkeypatch.setenv("NPU_SOC", soc)
    check(lambda x: (x.cumsum(0), (x > 0).cumsum(1), x.flatten().cumsum(0) + 1), whole(37, 9001), **EXACT)


def test_a_scan_serves_every_size():
    compiled = torch.compile(lambda x: x.cumsum(1), dynamic=True)
    for number, shape in enumerate([(3, 5, 7), (2, 700, 2), (9, 2, 300)]):
        x = whole(*shape)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert torch.equal(compiled(x.npu()).cpu(), x.cumsum(1))


def test_running_extremes_take_the_last_of_equals_and_keep_a_nan(check):
    x = whole(4, 30)
    x[1, 7] = x[1, 20] = math.nan
    x[2, :3] = -math.inf
    check(lambda x: (tuple(x.cummax(1)), x.logcumsumexp(1)), x)


def test_a_running_product_is_finite_wherever_eagers_is(check):
    x = torch.tensor([[0.0] + [2.0] * 200, [1e-30, 1e30, 1e30] + [1.0] * 198, [1e30, 1e-30, 1e-30] + [1.0] * 198])
    args = x, torch.randint(1, 4, (200,))
    statistics = check(lambda x, n: (x.cumprod(1), n.cumprod(0)), *args, fallbacks=["aten.cumprod.default"], **EXACT)
    assert [operator.name for operator in statistics.lowered] == ["aten.cumprod.default"]


def test_a_scatter_mutates_its_target_before_it_is_read(check):
    def update(cache, position, value):
        cache[position] = value * 2
        return cache + 1

    check(update, torch.randn(6, 4), torch.tensor([4, -5]), torch.randn(2, 4))


def test_a_scatter_adds_every_element_that_meets_in_one_place(check):
    def add(x, index, source):
        return x.index_add(0, index, source), x.scatter_add(0, index[:1, None].expand_as(source), source)

    check(add, whole(5, 70), torch.randint(5, (900,)), whole(900, 70), **EXACT)


def test_index_fill_counts_a_negative_index_from_the_end(check):
    def fill(x, index):
        return x.index_fill(1, index, 9.0), x.index_fill_(0, index[:2], x[1, 1].clone())

    check(fill, whole(3, 5), torch.tensor([0, -1, -5]), **EXACT)


def test_the_last_of_several_writes_to_one_place_wins(check):
    check(lambda x, index, source: x.scatter(0, index.expand(4), source), whole(5), torch.tensor([2]), torch.randn(4))


def test_scatters_that_the_chip_lacks_fall_back(check):
    def scatter(x, index):
        return x.scatter_reduce(0, index, x, "amax"), x.byte().index_add(0, index, x.byte())

    fallbacks = ["aten.scatter_reduce.two", "aten.index_put_.default"]
    statistics = check(scatter, whole(4).abs(), torch.tensor([0, 1, 1, 3]), fallbacks=fallbacks)
    reasons = {"the chip's scatters can only write or add", "the chip has no atomic add of torch.uint8"}
    assert {operator.reason for operator in statistics.fallbacks} == reasons


@pytest.mark.parametrize("window", [pytest.param(3, marks=pytest.mark.slow), 5])
def test_max_pooling_picks_the_places_that_eager_does(check, window):
    x = whole(2, 3, 11, 12)
    x[0, 0] = -math.inf
    x[1, 1, 4, 4] = x[1, 1, 5, 5] = math.nan
    check(lambda x: F.max_pool2d(x, window, 2, padding=1, ceil_mode=True, return_indices=True), x, **EXACT)


def test_operators_that_are_written_as_formulas(check):
    def formulas(x):
        pooled, distances = F.adaptive_avg_pool3d(x[None], (2, 3, 2)), torch.cdist(x[0], x[1], p=1)
        return pooled, distances, x.masked_scatter(x[0] > 0, x * 2), torch.nonzero_static(x > 3, size=9, fill_value=7)

    check(formulas, whole(3, 5, 4))


def test_dropout_is_drawn_in_the_kernel_and_follows_the_seed():
    compiled, x = torch.compile(lambda x: F.dropout(x, 0.25)), torch.ones(300, 400, device="npu", requires_grad=True)
    with npu_inductor.recording() as statistics:
        torch.manual_seed(1)
        first, second = compiled(x), compiled(x)
        first.sum().backward()
    torch.manual_seed(1)
    assert torch.equal(compiled(x), first) and torch.equal(x.grad, first)
    assert {operator.name for operator in statistics.fallbacks} == {"prims.inductor_seeds.default"}
    dropped = torch.stack([first, second, first.roll(1, 0), first.roll(1, 1)]).flatten(1).cpu() == 0
    # Five standard deviations of 120,000 draws.
    torch.testing.assert_close(dropped.float().mean(1), torch.full((4,), 0.25), rtol=0, atol=0.0065)
    torch.testing.assert_close(dropped.float().corrcoef(), torch.eye(4), rtol=0, atol=0.015)


def test_random_numbers_have_their_distributions():
    def draw():
        wide = torch.randint(-(2**62), 2**63 - 1, (40000,), device="npu")
        return torch.randn(40000, device="npu"), torch.randint(-2, 3, (40000,), device="npu"), wide

    normal, small, wide = (result.cpu() for result in torch.compile(draw)())
    quantiles = torch.special.ndtr(normal.sort().values)
    torch.testing.assert_close(quantiles, torch.linspace(0, 1, 40000), rtol=0, atol=0.012)
    torch.testing.assert_close((small + 2).bincount() / 40000, torch.full((5,), 0.2), rtol=0, atol=0.01)
    assert wide.min() >= -(2**62) and wide.max() > 2**62


def test_rand_stays_below_one_in_narrow_floats():
    def draw():
        return [torch.rand(40000, dtype=dtype, device="npu") for dtype in (torch.float16, torch.bfloat16)]

    assert [result.max().item() for result in torch.compile(draw)()] == [1 - 2**-11, 1 - 2**-8]


def test_fallback_random_gives_eagers_numbers():
    x = torch.ones(100, device="npu")
    torch.manual_seed(2)
    expected = F.dropout(x.cpu())
    torch.manual_seed(2)
    assert torch.equal(torch.compile(F.dropout, options={"fallback_random": True})(x).cpu(), expected)
