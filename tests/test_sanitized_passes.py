"""Every kernel that the toolkit's own passes produce is clean under the sanitizer, on both chips."""

import json
import random
import runpy
from pathlib import Path

import pytest
import torch

import inductor_npu_ext  # noqa: F401
from npu_core import ir, pipeline, plugins
from npu_core.chips import find_chip
from npu_core.errors import MemoryOverflowError
from npu_core.hookspecs import hookimpl

CHIPS = ("Ascend950", "Ascend910B")
DTYPES = (torch.float16, torch.float32, torch.bfloat16)
WORKLOADS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/workloads.py"))["WORKLOADS"]
# With ragged tails, and enough tiles that each core goes round its double buffers.
SHAPES = {
    "add_sum": [(1501, 1000), (1, 1000)],
    "swiglu": [(301, 4099)] * 2,
    "bias_gelu": [(333, 3070), (3070,)],
    "add_rms_norm": [(270, 4090), (270, 4090), (4090,)],
    "layer_norm": [(1531, 765), (765,), (765,)],
    "masked_softmax": [(5, 450, 509), (450, 509)],
    "long_log_softmax": [(3, 151931)],
    "rope": [(9, 999, 124), (999, 124), (999, 124)],
    "column_sum": [(1300, 1021)] * 2,
    "transpose_add": [(1300, 901), (901, 1300)],
    "short_rows": [(190001, 7)],
    "rows_of_2": [(190001, 2)],
    "rows_of_3": [(190001, 3), (3,), (3,)],
    "rows_of_5": [(190001, 5)] * 2,
    "rows_of_16": [(70001, 16)],
    "adam_step": [(1_000_037,)] * 4,
}


class Launches:
    """Counts launches, and checks that each is sanitized and for the right chip."""

    def __init__(self, chip):
        self.chip, self.count = find_chip(chip), 0

    @hookimpl(wrapper=True)
    def npu_launch(self, artifact):
        assert artifact.options.chip == self.chip and artifact.options.extras["sanitize"]
        launch = yield

        def counted(*args):
            self.count += 1
            launch(*args)

        return counted


@pytest.fixture
def sanitized(chip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable, value in {"NPU_SANITIZE": "1", "NPU_FINDINGS": "findings.json", "NPU_SOC": chip}.items():
        monkeypatch.setenv(variable, value)
    torch.compiler.reset()

    def run(function, *args):
        with plugins.registered(launches := Launches(chip)):
            function(*args)
        assert launches.count > 0
        return json.loads((tmp_path / "findings.json").read_text())

    return run


def workload_cases():
    """The quick suite has each workload on one chip and in one dtype."""
    for number, name in enumerate(WORKLOADS):
        for chip in CHIPS:
            for dtype in DTYPES:
                quick = (chip, dtype) == (CHIPS[number % 2], DTYPES[number % 3])
                yield pytest.param(
                    name, chip, dtype, id=f"{name}-{chip}-{dtype}", marks=() if quick else pytest.mark.slow
                )


@pytest.mark.parametrize(("name", "chip", "dtype"), list(workload_cases()))
def test_a_compiled_workload_is_clean(sanitized, name, dtype):
    inputs = [torch.randn(shape).to(dtype).npu() for shape in SHAPES[name]]
    assert sanitized(torch.compile(WORKLOADS[name][0], fullgraph=True), *inputs) == []


class RandomKernel:
    """Regions in nested loops and branches, which pass values through buffers, a workspace and their own output."""

    def __init__(self, seed, most_cols=256):
        self.random = random.Random(seed)
        self.rows = self.random.choice((1, 3, 16, 20))
        self.cols = min(self.random.choice((1, 8, 24, 100, 256)), most_cols)
        self.dtype = self.random.choice(("f32", "f16", "bf16"))
        self.readable = ["X[row + r, col + c]", "X[0, col + c]", "X[row + r, 0]", "T[row + r, col + c]"]
        self.readable += ["X[row + r, (col + c) * (col + c) % n]", "X[0, 0]", "Y[row + r, col + c]"]
        self.places = ["A[r, c]", "B[r, c]", "W[row + r, col + c]", "Y[row + r, col + c]", "Z[row + r, col + c]"]
        outer, inner = self.random.choices((1, 2, 2, 3), k=2)
        lines = [
            "@logical(version=1)",
            f"def random_kernel({', '.join(f'{name}: pointer({self.dtype})' for name in 'xyz')}, m: i64, n: i64):",
            *(f"    {name.upper()} = tensor({name}, {self.dtype}, [m, n], [n, 1])" for name in "xyw"),
            *(f"    {name} = tensor({pointer}, {self.dtype}, [m, n], [1, m])" for name, pointer in ("Tx", "Zz")),
            *(f"    {name} = buffer(ub, {self.dtype}, [{self.rows}, {self.cols}])" for name in "AB"),
            f"    R = buffer(ub, {self.dtype}, [{self.rows}])",
            f"    C = buffer(ub, {self.dtype}, [{self.cols}])",
            "    with host:",
            "        block_dim = 3",
            f"        w = workspace({self.dtype}, 4 * m * n)",
            f"    for row in range(block_idx * {self.rows}, m, block_num * {self.rows}, stages={outer}):",
            f"        rows = min({self.rows}, m - row)",
            f"        for col in range(0, n, {self.cols}, stages={inner}):",
            f"            cols = min({self.cols}, n - col)",
            *(f"            {line}" for _ in range(self.random.randint(1, 4)) for line in self.block()),
            *(
                f"            {line}"
                for line in self.region(f"Y[row + r, col + c] = {self.readable[-1]} + {self.value(1)}")
            ),
        ]
        self.text = "\n".join(lines)

    def value(self, depth):
        if depth == 0:
            return self.random.choice([self.readable[-1], *self.readable])
        form = self.random.choice(("({} + {})", "({} * {})", "max({}, {})", "abs({})", "select({} < {}, {}, {})", "{}"))
        return form.format(*(self.value(self.random.randrange(depth)) for _ in range(4)))

    def region(self, statement):
        return [f"for r, c in parallel((rows, {self.rows}), (cols, {self.cols})):", f"    {statement}"]

    def block(self):
        place, value = self.random.choice([*self.places, "R[r]", "C[c]"]), self.value(2)
        lines = self.region(f"{place} = {value if place in self.places else f'reduce.max({value})'}")
        if place in self.readable:
            head = self.random.choice((f"if col // {self.cols} % 2 == 1:", "for again in range(0, col % 3):"))
            return [head, *(f"    {line}" for line in lines)]
        self.readable.append(place)
        return lines

    def arguments(self):
        m, n = (
            size * self.random.randint(2, most) + self.random.randrange(size)
            for size, most in ((self.rows, 12), (self.cols, 5))
        )
        dtype = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}[self.dtype]
        return *(torch.randn(m, n).to(dtype) for _ in "xyz"), m, n


@pytest.mark.parametrize(
    ("seed", "chip"),
    [pytest.param(seed, CHIPS[seed % 2], marks=pytest.mark.slow if seed >= 2 else ()) for seed in range(100)],
)
def test_a_random_logical_kernel_is_clean(sanitized, seed):
    made = RandomKernel(seed)
    try:
        pipeline.lower(ir.parse(made.text))
    except MemoryOverflowError:
        made = RandomKernel(seed, most_cols=24)
    found = sanitized(lambda: pipeline.build(ir.parse(made.text)).launch(*made.arguments()))
    assert found == [], made.text
