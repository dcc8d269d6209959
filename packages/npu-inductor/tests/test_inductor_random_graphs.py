"""Seeded random graphs against eager CPU, and the simulator's fast mode against its step mode."""

import math
import random
from dataclasses import dataclass

import pytest
import torch

import npu_inductor

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "b8": torch.bool,
}
FLOATS = ["f32", "f16", "bf16"]
SIZES = [0, 1, 1, 2, 3, 5, 7, 8, 12, 16, 31, 33, 64, 100, 129, 257, 1000, 4099, 20011, 70001]
MOST_ELEMENTS = 300_000

# Operators that give the same result in any precision.
EXACT = [
    "{a}.transpose({d}, {e})",
    "{a}.transpose({d}, {e}).contiguous()",
    "{a}[..., 1:]",
    "{a}[::2]",
    "{a}[..., ::3]",
    "{a}.select({d}, -1)",
    "{a}.flip({d})",
    "{a}.roll(2, {d})",
    "{a}.flatten()",
    "{a}.unsqueeze({d})",
    "{a}.expand(3, *{a}.shape)",
    "{a}.repeat_interleave(2, {d})",
    "torch.cat([{a}, {b}], {d})",
    "torch.nn.functional.pad({a}, (1, 2), value=1)",
    "-{a}",
    "{a}.abs()",
    "{a}.relu()",
    "torch.maximum({a}, {b})",
    "{a}.amax({dims}, {keep})",
    "{a}.amin({dims}, {keep})",
]
# A rounding error in an operand could change these by a whole step, so they take only exact ones.
STEPWISE = [
    "{a} < {b}",
    "{a} >= 1",
    "{a} == {b}",
    "torch.where({a} > 0, {a}, {b})",
    "{a}.floor()",
    "{a}.abs().to({integer})",
    "{a}.argmax({d}, {keep})",
    "({a} > 1).any({dims}, {keep})",
    "{a} & {b}",
    "{a} ^ {b}",
    "~{a}",
    "{a}.int() // 3",
    "{a}.long() % -5",
]
ROUNDED = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a}.sum({dims}, {keep})"] * 3,
    "{a} * 3 + 1",
    "{a} / ({b}.float().abs() + 1)",
    "{a}.to({real})",
    "{a}.sigmoid()",
    "{a}.tanh()",
    "({a}.float().abs() + 1).log()",
    "({a}.float().abs() + 1).rsqrt()",
    "{a} + torch.arange({a}.shape[-1], device={a}.device) % 4",
    "{a}.sum()",
    "{a}.mean({dims}, {keep})",
    "{a}.var({dims}, correction=0, keepdim={keep})",
    "{a}.softmax({d})",
    "{a} - {a}.amax({dims}, True)",
    "{a} * {a}.mean({dims}, True)",
]


@dataclass
class Value:
    name: str
    examples: list[torch.Tensor]
    """Its eager value for each set of sizes."""
    is_exact: bool = True
    rounding: float = 0.0
    """The size of one rounding error in it or in what it was computed from."""


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dynamic = self.random.random() < 0.3
        rank = self.random.randint(1, 4)
        self.shapes = [self._shape(rank) for _ in range(1 + self.dynamic)]
        self.inputs = [self._input(f"x{number}", number == 0) for number in range(self.random.randint(1, 3))]
        self.values, self.lines = list(self.inputs), []
        self.unused = {}
        steps = self.random.randint(2, 7)
        while len(self.lines) < steps:
            self._try_step()
        # An operator at the end makes sure that no result is a mere view.
        self.outputs = list(self.unused.values())
        results = "".join(f"{value.name}.clone(memory_format=torch.contiguous_format), " for value in self.outputs)
        head = f"def graph({', '.join(value.name for value in self.inputs)}):"
        self.source = "\n    ".join([head, *self.lines, f"return {results}"])

    def function(self, **dtypes):
        scope = {"torch": torch, **DTYPES, **dtypes}
        exec(self.source, scope)
        return scope["graph"]

    def _shape(self, rank):
        sizes = [size for size in SIZES if size > 3 or not self.dynamic]
        while True:
            shape = self.random.choices(sizes, k=rank)
            if math.prod(max(size, 1) for size in shape) <= MOST_ELEMENTS:
                return shape

    def _input(self, name, is_whole):
        choose, rank = self.random, len(self.shapes[0])
        dtype = DTYPES[choose.choice([*FLOATS, *FLOATS, "f32", "f32", *DTYPES])]
        kept = [is_whole or choose.random() < 0.7 for _ in range(rank)]
        order = choose.sample(range(rank), rank) if choose.random() < 0.3 else list(range(rank))
        margin = choose.choice([0, 0, 0, 1, 3])
        examples = []
        for shape in self.shapes:
            stored = [shape[axis] if kept[axis] else 1 for axis in order]
            data = torch.randn(*stored[:-1], stored[-1] + margin) * (1 if dtype.is_floating_point else 3)
            data = data if dtype.is_floating_point else data.long()
            examples.append(data.to(dtype)[..., margin:].movedim(list(range(rank)), order))
        return Value(name, examples)

    def _try_step(self):
        choose = self.random
        a, b = choose.choice([self.values[-1], choose.choice(self.values)]), choose.choice(self.values)
        kind = choose.choice([EXACT, ROUNDED, ROUNDED, STEPWISE])
        template, axes = choose.choice(kind), range(max(a.examples[0].dim(), 1))
        used = [a, b] if "{b}" in template else [a]
        text = template.format(
            a=a.name,
            b=b.name,
            d=choose.choice(axes),
            e=choose.choice(axes),
            dims=tuple(sorted(choose.sample(axes, choose.randint(1, len(axes))))),
            keep=choose.random() < 0.5,
            real=choose.choice(FLOATS),
            integer=choose.choice(["i32", "i64", "b8"]),
        )
        is_exact = all(value.is_exact for value in used)
        # Eager rounds both operands to their common dtype first, which a float64 run would not.
        is_mixed = len({value.examples[0].dtype for value in used}) > 1
        if kind is STEPWISE and not is_exact:
            return
        try:
            scopes = [{value.name: value.examples[at] for value in used} for at in range(len(self.shapes))]
            if any(math.prod(torch.broadcast_shapes(*(x.shape for x in s.values()))) > MOST_ELEMENTS for s in scopes):
                return
            examples = [eval(text, {"torch": torch, **DTYPES, **scope}) for scope in scopes]
        except (RuntimeError, IndexError, TypeError):
            return
        if not all(example.isfinite().all() for example in examples):
            return
        is_real = examples[0].is_floating_point()
        value = Value(f"v{len(self.lines)}", examples, is_exact and not (is_real and (kind is ROUNDED or is_mixed)))
        if not value.is_exact:
            growth = max(math.sqrt(x.numel() / max(y.numel(), 1)) for x, y in zip(a.examples, examples, strict=True))
            magnitude = max(_largest(example) for example in examples)
            inherited = sum(other.rounding for other in used)
            # Terms may cancel, so the error of adding them in float32 goes with their size, not the result's.
            adding = torch.finfo(torch.float32).eps * _largest(a.examples[0])
            if ".sum(" in text:
                inherited = max(inherited, adding) * growth
            elif ".mean(" in text:
                inherited = max(inherited, adding / max(growth, 1))
            value.rounding = max(inherited, torch.finfo(examples[0].dtype).eps * max(magnitude, 1e-3))
        self.values.append(value)
        self.lines.append(f"{value.name} = {text}")
        for other in used:
            if choose.random() < 0.85:
                self.unused.pop(other.name, None)
        self.unused[value.name] = value


def _largest(tensor):
    return tensor.double().abs().max().item() if tensor.numel() else 0.0


def assert_matches_eager(graph, at, results):
    """Exact values must be equal. The others may be a few times as far from a float64 run as eager is."""
    args = [value.examples[at] for value in graph.inputs]
    precise = graph.function(**dict.fromkeys(FLOATS, torch.float64))
    truths = precise(*(arg.double() if arg.is_floating_point() else arg for arg in args))
    for value, result, truth in zip(graph.outputs, results, truths, strict=True):
        eager = value.examples[at]
        assert (result.dtype, result.shape) == (eager.dtype, eager.shape), value.name
        if value.is_exact:
            assert torch.equal(result, eager), value.name
        else:
            allowed = 3 * _largest(eager.double() - truth) + 3 * value.rounding
            assert _largest(result.double() - truth) <= allowed, value.name


def run_compiled(graph, to_npu):
    torch.compiler.reset()
    compiled = torch.compile(graph.function(), fullgraph=True, dynamic=graph.dynamic)
    with npu_inductor.recording() as statistics:
        runs = [compiled(*to_npu([value.examples[at] for value in graph.inputs])) for at in range(len(graph.shapes))]
    return [[result.cpu() for result in results] for results in runs], statistics


def _bytes(tensor):
    return tensor.reshape(-1).view(torch.uint8)


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 200))])
def test_a_random_graph_is_lowered_and_matches_eager_and_step_mode(seed, to_npu, observed, monkeypatch):
    monkeypatch.setenv("NPU_SOC", ["Ascend950", "Ascend910B"][seed % 2])
    torch.manual_seed(seed)
    graph = RandomGraph(seed)
    print(graph.source, [(x.dtype, x.shape, x.stride()) for value in graph.inputs for x in value.examples], sep="\n")
    elements = sum(example.numel() for value in graph.outputs for example in value.examples)

    monkeypatch.setenv("NPU_SIM_MODE", "fast")
    fast, statistics = run_compiled(graph, to_npu)
    assert not statistics.fallbacks
    assert statistics.kernels or not elements
    for at, results in enumerate(fast):
        assert_matches_eager(graph, at, results)

    with observed() as counts:
        stepped, _ = run_compiled(graph, to_npu)
    for results, step_results in zip(fast, stepped, strict=True):
        for value, result, step_result in zip(graph.outputs, results, step_results, strict=True):
            assert torch.equal(_bytes(result), _bytes(step_result)), value.name
    # Inductor may return equal results as one tensor, so only the largest is sure to have been written.
    assert counts.bytes_written >= max(sum(example.nbytes for example in value.examples) for value in graph.outputs)
