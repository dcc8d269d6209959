"""What generated kernels compute, against eager CPU."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import metrics
from torch.fx.passes import _tensorify_python_scalars

import npu_inductor
from npu_core.errors import AICError

EXACT = {"rtol": 0, "atol": 0}
SPECIAL = torch.tensor([0.0, -0.0, 0.5, 1.0, -1.5, 2.5, 7.0, -49.0, math.inf, -math.inf, math.nan])


def test_float_operators_handle_special_values(check):
    unary = "abs ceil cos erf erfc exp exp2 expm1 floor isinf isnan log log10 log1p log2 neg reciprocal relu round"
    unary += " rsqrt sigmoid sign signbit sin sqrt square tanh trunc"
    binary = "add copysign div eq fmod ge lt maximum minimum ne pow remainder sub"
    operators = [getattr(torch, name) for name in unary.split()], [getattr(torch, name) for name in binary.split()]
    check(lambda x: ([op(x) for op in operators[0]], [op(x[:, None], x) for op in operators[1]]), SPECIAL)


def test_division_by_a_constant_is_not_multiplication_by_its_reciprocal(check):
    def divide(x, y):
        torch._foreach_div_([y], 41)
        return x / 41, x / 8, x // 0.1, torch.div(x, 41.0, rounding_mode="trunc"), torch._foreach_div([x], 82)

    check(divide, torch.arange(-200.0, 200.0), torch.arange(400.0), **EXACT)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
def test_integer_arithmetic_wraps_and_rounds_as_in_eager(check, dtype):
    def integers(x, y):
        return x * y - 77, x // 7, x % 7, x.fmod(7), ~x ^ y, x << (y & 3), x >> 2, x.sum(), (x > y) | (x == 3)

    check(integers, *torch.randint(-(2**31), 2**31, (2, 333)).to(dtype), **EXACT)


def test_bool_arithmetic_is_logic(check):
    def logic(a, b):
        return a + b, a * b, a < b, a != b, torch.maximum(a, b), torch.where(a, b, ~b), a.all(1), b.any(1), a.sum(1)

    check(logic, torch.rand(9, 12) < 0.9, torch.rand(9, 12) < 0.1)


def test_a_cast_to_half_precision_rounds_inside_a_fused_kernel(check):
    check(lambda x: (x.bfloat16().float() - x, x.half().view(torch.int16) + 1), torch.randn(100), **EXACT)


def test_variance_survives_a_large_mean(check):
    def precisely(x):
        return tuple(result.float() for result in torch.var_mean(x.double(), 1))

    check(lambda x: torch.var_mean(x, 1), torch.randn(3, 40000) + 1e4, reference=precisely, rtol=1e-4, atol=0)


def test_a_product_with_a_zero_is_zero_unless_a_factor_is_not_finite(check):
    x = torch.full((5, 301), 2.0)
    x[0, 0] = x[1, -1] = x[2:4, 7] = 0
    x[2, 9], x[3, 9] = math.inf, math.nan
    expected = torch.tensor([0, 0, math.nan, math.nan, math.inf]), torch.tensor(0.0)
    check(lambda x: (x.prod(1), x[:2].prod()), x, reference=lambda x: expected, **EXACT)


def test_argmax_takes_the_first_of_equals_and_any_nan(check):
    x = torch.randint(0, 4, (6, 50)).float()
    x[2, 30] = x[2, 40] = math.nan
    check(lambda x: (x.argmax(1), tuple(x.min(0)), x.T.argmax()), x)


def test_padding_and_cat_are_right_with_and_without_a_reduction(check):
    def pad(x, y):
        return F.pad(x, (2, 3, -1, 1), value=5.0) * 2, torch.cat([x + 1, y * 2], 1).relu().amax(1)

    check(pad, torch.randn(4, 70, 130), torch.randn(4, 9, 130))


def test_loops_that_cannot_share_axes_still_compile(check):
    check(lambda x, a, b: ((x + a).T.reshape(6, 4) * b, x.roll(5)), torch.randn(6, 4), torch.randn(4), torch.randn(4))


def test_inputs_are_mutated_as_in_eager(check):
    def mutate(x, square, row):
        x.add_(1)
        square.copy_(square.T * 2)
        row[1:] = row[:-1].clone()
        return x.softmax(-1)

    check(mutate, torch.randn(2, 30000), torch.randn(150, 150), torch.randn(20000))


def save(a, b):
    old = a.clone()
    a.add_(1)
    b.copy_(old)


def swap_transposed(a, b):
    old = a.T.clone()
    a.copy_(b)
    b.copy_(old)


def fibonacci(a, b):
    total = a + b
    a.copy_(b)
    b.copy_(total)
    return save(b, a)


def add_crosswise(a, b):
    torch._foreach_add_([a, b], [b.clone(), a.clone()])


def store_crosswise(a, b):
    first, second = torch._foreach_add([a, b], 1)
    a.copy_(second)
    b.copy_(first)


def permute_rows(a, b):
    order = (torch.arange(len(a), device=a.device) * 7 + 3) % len(a)
    a[order] = a.clone()
    c = b + 1
    c[order] = c * 2
    return c


def save_and_scatter(a, b):
    old = a.clone()
    a[torch.arange(3, device=a.device) * 2] = 5.0
    b.copy_(old)


@pytest.mark.parametrize(
    "function", [save, swap_transposed, fibonacci, add_crosswise, store_crosswise, permute_rows, save_and_scatter]
)
def test_a_copy_keeps_the_values_from_before_a_write(check, function):
    check(function, torch.randn(150, 150), torch.randn(150, 150), **EXACT)


def test_a_gradient_uses_the_values_from_before_a_write():
    def step(state, weight):
        old = state.clone()
        state.add_(1)
        return (old * weight).sum() + (old.T.split(2)[1] * weight[0]).sum()

    state, weight = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    on_npu = weight.detach().npu().requires_grad_()
    torch.compile(step)(state.npu(), on_npu).backward()
    step(state, weight).backward()
    torch.testing.assert_close(on_npu.grad.cpu(), weight.grad)


def test_a_python_float_that_the_graph_fixes_is_never_stale():
    def function(x, s):
        return x.clamp(max=s) + x * s

    compiled, x = torch.compile(function), torch.randn(20) * 3
    for s in (0.5, 1.5, -2.5, 0.25):
        torch.testing.assert_close(compiled(x.npu(), s).cpu(), function(x, s))


def test_one_tensor_may_be_passed_twice_and_mutated():
    x = torch.arange(100.0).npu()
    torch.compile(lambda a, b: a.add_(b * 2))(x, x)
    assert torch.equal(x.cpu(), torch.arange(100.0) * 3)


def test_zeroing_works_for_one_element_and_then_for_two():
    zero = torch.compile(lambda t: t.zero_())
    for count in (1, 2):
        ones = torch.ones(count, device="npu")
        zero(ones)
        assert ones.tolist() == [0] * count


def test_dynamic_shapes_need_no_second_compile():
    def function(x, bias):
        return (x + bias).softmax(-1), x.sum(0), torch.cat([x * 2, -x], 1) + 1

    compiled = torch.compile(function, dynamic=True)
    for number, (rows, cols) in enumerate([(5, 7), (2, 70001), (3001, 3), (300, 257)]):
        x, bias = torch.randn(rows, cols), torch.randn(cols)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            results = compiled(x.npu(), bias.npu())
        expected = [result.float() for result in function(x.double(), bias.double())]
        torch.testing.assert_close([result.cpu() for result in results], expected, rtol=1e-5, atol=3e-5)


def test_a_size_that_depends_on_data_may_be_zero():
    compiled = torch.compile(lambda x: (x[x > 0] * 2).sum(), fullgraph=True)
    assert compiled(torch.tensor([1.0, -2.0, 3.0]).npu()).item() == 8
    assert compiled(torch.tensor([-1.0, -2.0, -3.0]).npu()).item() == 0


def test_python_numbers_and_cpu_scalars_become_parameters():
    compiled = torch.compile(lambda x, rate, step, scale: scale * x * (rate / 3 + 1) + step, dynamic=True)
    x = torch.randn(50)
    for number, (rate, step) in enumerate([(0.25, 3), (1.5, -40)]):
        scale = torch.tensor(rate * 2, dtype=torch.float64)
        with npu_inductor.recording() as statistics:
            result = compiled(x.npu(), rate, step, scale)
        assert result.device.type == "npu"
        assert not statistics.fallbacks
        torch.testing.assert_close(result.cpu(), scale * x * (rate / 3 + 1) + step)
        if number and not hasattr(_tensorify_python_scalars, "SUPPORTED_METHOD_OPS"):
            pytest.skip("this torch compiles again for each value of a float that Python computes with")
        assert len(statistics.kernels) == (number == 0)


@pytest.mark.slow
def test_a_cpu_scalar_may_be_a_view_of_another_dtype():
    scale = torch.compile(lambda x, bits: x * bits.view(torch.float32))
    assert scale(torch.ones(2).npu(), torch.tensor(2.0).view(torch.int32)).tolist() == [2, 2]


def test_gathers_take_negative_indices(check):
    check(lambda x, i: (x[:, i] + 1, F.embedding(i.abs(), x)), torch.randn(9, 8), torch.tensor([-8, 3, -1, 7]))


BAD_INDICES = {
    "inside the tensor": (lambda x, i: x[:2, i] + 1, 8, 8),
    "far below": (lambda x, i: x[i].sum(), -(2**40), 9),
    "negative token": (lambda x, i: F.embedding(i, x) + 1, -1, 9),
    "gather": (lambda x, i: x.gather(1, i[None]), -1, 8),
    "broadcast": (lambda x, i: x[:, :1].expand(9, 8)[:, i] + 1, 8, 8),
    "index_select": (lambda x, i: x.index_select(1, i), -1, 8),
    "index_add": (lambda x, i: x.index_add_(0, i, x[:2] * 2), -2, 9),
    "index_copy": (lambda x, i: x.index_copy(0, i, x[:2]), -1, 9),
    "index_fill": (lambda x, i: x.index_fill(0, i, 1.0), -10, 9),
    "scatter": (lambda x, i: x.scatter(1, i[None], 1.0), 8, 8),
}


@pytest.mark.parametrize(("gather", "index", "size"), BAD_INDICES.values(), ids=BAD_INDICES)
def test_an_index_outside_its_dimension_is_an_error_at_the_users_line(gather, index, size):
    x = torch.randn(9, 8)
    on_npu = x.npu()
    with pytest.raises(AICError, match=f": index {index} is out of bounds for a dimension of size {size}\n") as caught:
        torch.compile(gather)(on_npu, torch.tensor([0, index]).npu()).cpu()
    diagnostic = caught.value.diagnostic
    assert (diagnostic.location.file, diagnostic.location.line) == (__file__, gather.__code__.co_firstlineno)
    is_output = gather is BAD_INDICES["index_add"][0]
    assert not diagnostic.hint and (on_npu.cpu().isnan().all() if is_output else torch.equal(on_npu.cpu(), x))


@pytest.mark.slow
def test_dynamic_strided_pooling_with_padding_fits_the_910b(check, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    check(lambda x: F.max_pool2d(x, 3, 2, 1), torch.randn(2, 3, 37, 39), dynamic=True)


def test_a_value_that_each_step_uses_twice_is_not_inlined_without_end(check):
    def doubled(x):
        for _ in range(10):
            x = x + x
        return x

    metrics.reset()
    with torch._inductor.config.patch(fx_graph_cache=False):
        recorded = check(doubled, torch.randn(100), **EXACT)
    assert metrics.ir_nodes_pre_fusion > 1
    assert len(recorded.kernels) == 1
