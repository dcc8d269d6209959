"""Every elementwise instruction, cast and reduction, in every dtype and on both generations of chips, against torch."""

import math
from fractions import Fraction

import pytest
import torch

from npu_core import ir, ops, pipeline
from npu_core.chips import Space, find_chip
from npu_core.ir import DType
from npu_core.ops.plugin import npu_instructions

CHIPS = ["Ascend950", "Ascend910B"]
DTYPES = [DType.F32, DType.F16, DType.BF16, DType.I8, DType.U8, DType.I16, DType.I32, DType.I64]
ROWS, COLS = 37, 43
INEXACT = {"exp", "log", "sin", "cos", "pow", "rsqrt", "sigmoid", "tanh", "erf", "erfc"}
INEXACT |= {"exp2", "expm1", "log1p", "log2", "log10", "fma", "tan", "asin", "acos", "atan", "atan2", "hypot"}
INEXACT |= {"sinh", "cosh", "asinh", "acosh", "atanh", "erfinv", "logaddexp", "lgamma", "digamma"}
# These subtract terms of about this size, so near their zeros the error is absolute.
CANCELLING = {"logaddexp": 1, "lgamma": 4, "digamma": 8}
FLOAT_EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.5,
    math.inf,
    -math.inf,
    math.nan,
    1e-40,
    6e-8,
    65504.0,
    88.5,
    -103.0,
    1e30,
]


def samples(dtype, seed):
    """Three operands that meet each other's edge cases, and then random values of every size."""
    generator = torch.Generator().manual_seed(seed)
    count = ROWS * COLS
    if dtype.is_float:
        edges = torch.tensor(FLOAT_EDGES)
        values = torch.randn(3, count, generator=generator) * 4.0 ** torch.randint(
            -3, 4, (3, count), generator=generator
        )
    else:
        lowest, highest = dtype.limits
        edges = torch.tensor([dtype.wrap(v) for v in (0, 1, -1, 2, 7, 8, 31, 32, 63, 64, 2**32, highest, lowest + 1)])
        values = torch.randint(lowest + 1, highest, (3, count), generator=generator)
        values[:, count // 2 :] = values[:, count // 2 :] % 23 - 7 * dtype.is_signed
    values[:2, : len(edges) ** 2] = torch.cartesian_prod(edges, edges).T
    return values.to(dtype.to_torch()).view(3, ROWS, COLS)


def run_regions(chip, inputs, functions, mode="fast"):
    """Each function of the three operands, as a region of one kernel."""
    b = ir.Builder()
    source = ir.Tensor.dense(b.pointer("x", DType.from_torch(inputs.dtype)), inputs.shape)
    outputs = []
    for function in functions:
        with b.parallel(("r", ROWS, ROWS), ("c", COLS, COLS)) as (r, c):
            value = function(*(ir.Element(source, (ir.Const(i), r, c)) for i in range(3)))
            b.store(ir.Tensor.dense(b.pointer("y", value.dtype), (ROWS, COLS)), (r, c), value)
        outputs.append(torch.empty(ROWS, COLS, dtype=value.dtype.to_torch()))
    pipeline.build(b.finish("table"), pipeline.Options(find_chip(chip), mode=mode)).launch(inputs, *outputs)
    return outputs


def as_function(instruction):
    if instruction.name == "select":
        return lambda a, b, c: ir.select(ir.apply("lt", c, 2), a, b)
    return lambda *args: ir.apply(instruction.name, *args[: len(instruction.ports) - 1])


def applies(instruction, dtype):
    if not instruction.is_elementwise or instruction.reference is None or instruction.name in ("fill", "broadcast"):
        return False
    return any(known.is_float == dtype.is_float for dtypes in instruction.dtypes.values() for known in dtypes)


def check(instruction, inputs, result):
    name, dtype = instruction.name, inputs.dtype
    args = [inputs[2] < 2, *inputs[:2]] if name == "select" else list(inputs[: len(instruction.ports) - 1])
    if name in INEXACT:
        exact = instruction.reference(*(arg.double() for arg in args))
        step = torch.finfo(dtype)
        torch.testing.assert_close(
            result,
            exact.to(dtype),
            rtol=4 * step.eps if dtype is torch.float32 else step.eps,
            atol=step.smallest_normal * (1 if name == "sigmoid" else 2 * step.eps) + CANCELLING.get(name, 0) * 2**-23,
            equal_nan=True,
            msg=lambda text: f"{name}: {text}",
        )
        return
    if name in ("div", "rem", "floordiv", "mod") and not dtype.is_floating_point:
        defined = args[1] != 0
        args, result = [arg[defined] for arg in args], result[defined]
    if name in ("rem", "floordiv", "mod") and dtype.is_floating_point:
        # torch's vector code for these overflows where the quotient does, and its scalar code does not.
        args = [torch.stack([arg, arg], -1).float()[..., 0] for arg in args]
    if name == "sqrt":  # torch's float32 root is not correctly rounded on every host.
        args = [args[0].double()]
    expected = instruction.reference(*args).to(result.dtype)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{name}: {text}")


def cast_reference(values, dtype):
    if not values.is_floating_point() or not dtype.is_integer:
        return values.to(dtype.to_torch())
    lowest, highest = (DType.I64 if dtype is DType.I64 else DType.I32).limits
    whole = [0 if math.isnan(v) else int(min(max(v, lowest), highest)) for v in values.flatten().tolist()]
    return torch.tensor(whole).view(values.shape).to(dtype.to_torch())


def on_each_chip(dtypes):
    """The quick tests take each dtype on one chip, and the slow ones on the other."""
    slow = [pytest.mark.slow, pytest.mark.hosts]
    pairs = [
        pytest.param(dtype, chip, marks=slow * ((row + column) % 2))
        for row, dtype in enumerate(dtypes)
        for column, chip in enumerate(CHIPS)
    ]
    return pytest.mark.parametrize(("dtype", "chip"), pairs, ids=str)


@on_each_chip(DTYPES)
def test_elementwise_instructions_and_casts_match_torch(chip, dtype):
    instructions = [instruction for instruction in npu_instructions() if applies(instruction, dtype)]
    targets = [*DTYPES, DType.BOOL]
    casts = [lambda a, b, c, target=target: ir.cast(a, target) for target in targets]
    inputs = samples(dtype, seed=1)
    results = run_regions(chip, inputs, [*map(as_function, instructions), *casts])
    assert len(instructions) > 20
    for instruction, result in zip(instructions, results, strict=False):
        check(instruction, inputs, result)
    for target, result in zip(targets, results[len(instructions) :], strict=True):
        expected = cast_reference(inputs[0], target)
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True, msg=f"cast to {target}")


@pytest.mark.parametrize("chip", CHIPS)
def test_bools_compute_as_in_torch(chip):
    inputs = torch.rand(3, ROWS, COLS, generator=torch.Generator().manual_seed(0)) < 0.5
    a, b, c = inputs
    names = ["and", "or", "xor", "add", "mul", "min", "max", *ir.COMPARISONS]
    functions = [as_function(ops.lookup(name)) for name in [*names, "not"]]
    functions += [ir.select, *(lambda a, b, c, target=target: ir.cast(a, target) for target in DTYPES)]
    expected = [ops.lookup(name).reference(a, b) for name in names]
    expected += [~a, torch.where(a, b, c), *(a.to(target.to_torch()) for target in DTYPES)]
    torch.testing.assert_close(run_regions(chip, inputs, functions), expected, rtol=0, atol=0)


def test_zeros_keep_their_order_and_sign():
    inputs = samples(DType.F32, seed=0)
    greatest, least, negated = run_regions(
        "Ascend950", inputs, [as_function(ops.lookup(n)) for n in ("max", "min", "neg")]
    )
    zeros = (inputs[0] == 0) & (inputs[1] == 0)
    first, second = inputs[0].signbit()[zeros], inputs[1].signbit()[zeros]
    assert zeros.sum() == 4
    assert torch.equal(greatest.signbit()[zeros], first & second)
    assert torch.equal(least.signbit()[zeros], first | second)
    assert torch.equal(negated.signbit()[zeros], ~first)


def same_bits(first, second):
    both_nan = (first != first) & (second != second)
    return torch.equal(*(tensor.masked_fill(both_nan, 0).view(torch.uint8) for tensor in (first, second)))


@pytest.mark.slow
@pytest.mark.hosts
@pytest.mark.parametrize("dtype", [DType.F32, DType.F16], ids=str)
def test_a_host_without_the_native_vector_instructions_gives_the_same_bits(dtype, monkeypatch, baseline_arch):
    functions = [as_function(instruction) for instruction in npu_instructions() if applies(instruction, dtype)]
    inputs = samples(dtype, seed=2)
    native = run_regions("Ascend950", inputs, functions)
    monkeypatch.setenv("NPU_HOST_ARCH", baseline_arch)
    portable = run_regions("Ascend950", inputs, functions, mode="step")
    assert all(map(same_bits, native, portable))


@on_each_chip([DType.F32, DType.BF16, DType.I8, DType.I64, DType.BOOL])
def test_reductions_match_torch_over_each_axis(chip, dtype):
    generator = torch.Generator().manual_seed(3)
    # Small whole numbers, so that every order of adding or multiplying gives the same.
    x = torch.randint(-1, 2, (ROWS, COLS), generator=generator)
    x = x.masked_fill((x == 0) & (torch.rand(x.shape, generator=generator) < 0.95), 1).to(dtype.to_torch())
    if dtype.is_float:
        x[3, 5] = math.nan
    b = ir.Builder()
    source = ir.Tensor.dense(b.pointer("x", dtype), x.shape)
    results, expected = [], []
    for op, method in [("sum", "sum"), ("prod", "prod"), ("max", "amax"), ("min", "amin")]:
        for kept in (0, 1, None):
            want = getattr(x.flatten() if kept is None else x, method)(int(kept == 0)).to(x.dtype).reshape(-1)
            with b.parallel(("r", ROWS, ROWS + 3), ("c", COLS, COLS)) as place:
                target = ir.Tensor.dense(b.pointer("y", dtype), want.shape)
                b.reduce(target, [0 if kept is None else place[kept]], ir.Element(source, place), op)
            expected.append(want)
            results.append(torch.empty_like(want))
    pipeline.build(b.finish("reductions"), pipeline.Options(find_chip(chip))).launch(x, *results)
    torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


def round_exactly(value, below, above, mode, below_is_even):
    """`value` lies between two neighbours of the result's type."""
    value, low, high = map(Fraction, (value, below, above))
    if value == low:
        return below
    inward, outward = (below, above) if value > 0 else (above, below)
    nearest = below if value - low < high - value else above
    tie = value - low == high - value
    even, odd = (below, above) if below_is_even else (above, below)
    choices = {"rint": even if tie else nearest, "round": outward if tie else nearest}
    return {**choices, "floor": below, "ceil": above, "trunc": inward, "odd": odd}[mode]


def neighbours(value, dtype):
    """The values of a dtype at or below and above a number, and whether the lower one is even."""
    if dtype.is_integer:
        return math.floor(value), math.floor(value) + 1, math.floor(value) % 2 == 0
    below = torch.tensor(float(value), dtype=torch.float64).to(dtype.to_torch())
    while below.item() > value:
        below = below.nextafter(torch.full_like(below, -math.inf))
    above = below.nextafter(torch.full_like(below, math.inf))
    return below.item(), above.item(), below.reshape(1).view(torch.int16)[0].item() % 2 == 0


@pytest.mark.parametrize(
    ("source", "target"),
    [(DType.F32, DType.F16), (DType.F32, DType.BF16), (DType.F32, DType.I32), (DType.I32, DType.F32)],
    ids=str,
)
def test_casts_round_in_each_mode(source, target):
    modes = ["rint", "round", "floor", "ceil", "trunc", *["odd"] * (target is DType.F16)]
    steps = torch.arange(-64, 64)
    if source is DType.I32:
        x = (steps.sign() * 2**26 + steps).int()
    else:
        x = torch.cat([steps / 4, steps.sign() * 2048 + steps / 2, steps * 2.0**-26])
    b = ir.Builder()
    inside = [
        ir.Tile.whole(n, ir.TileType(Space.UB, t, 1, len(x)), at)
        for n, t, at in (("a", source, 0), ("b", target, 4096))
    ]
    b.call("load", inside[0], ir.View.of(ir.Tensor.dense(b.pointer("x", source), x.shape)))
    for mode in modes:
        b.call("cast", inside[1], inside[0], mode=mode)
        b.call("store", ir.View.of(ir.Tensor.dense(b.pointer("y", target), x.shape)), inside[1])
    results = [torch.empty(len(x), dtype=target.to_torch()) for _ in modes]
    pipeline.build(b.finish("rounding", ir.Level.PLACED)).launch(x, *results)
    for mode, result in zip(modes, results, strict=True):
        places = [(value, *neighbours(value, target)) for value in x.tolist()]
        assert result.tolist() == [round_exactly(v, low, high, mode, even) for v, low, high, even in places], mode
