"""Random expressions over masked blocks agree with torch, bit for bit. The rules of promotion are restated here."""

import random
import runpy
from typing import NamedTuple

import pytest
import torch

ROWS, COLS, VALID_ROWS, VALID_COLS = 6, 40, 5, 37
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32]
KERNEL = """\
import {package} as triton
import {package}.language as tl

@triton.jit
def kernel({inputs}, {outputs}, rows, cols, count):
    row, col = tl.arange(0, {rows})[:, None], tl.arange(0, {cols})[None, :]
    at, inside = row * {cols} + col, (row < rows) & (col < cols)
    {body}
"""


class Term(NamedTuple):
    text: str
    value: torch.Tensor | int | float


def name_of(dtype):
    return "int1" if dtype is torch.bool else str(dtype).removeprefix("torch.")


def common_dtype(left, right, divides):
    """`left` is a tensor, and `right` a tensor or a Python number."""
    if not isinstance(right, torch.Tensor):
        other = torch.float32 if isinstance(right, float) and not left.is_floating_point() else left.dtype
    else:
        other = right.dtype
    both = {left.dtype, other}
    if torch.float32 in both or (divides and both & set(FLOATS)):
        return torch.float32
    if torch.float16 in both:
        return torch.float16
    if torch.bfloat16 in both:
        return torch.bfloat16 if len(both) == 1 else torch.float32
    return max(both, key=lambda dtype: (dtype.itemsize, not dtype.is_signed))


def promoted(left, right, divides=False):
    dtype = common_dtype(left.value, right.value, divides)
    return left.value.to(dtype), torch.as_tensor(right.value).to(dtype)


class Generator:
    def __init__(self, seed):
        self.random, torch_random = random.Random(seed), torch.Generator().manual_seed(seed)
        row, col = torch.arange(ROWS, dtype=torch.int32)[:, None], torch.arange(COLS, dtype=torch.int32)[None, :]
        self.inputs, self.lines = [], []
        self.leaves = [Term("row", row), Term("col", col), Term("count", torch.tensor([[-77]], dtype=torch.int32))]
        for index, dtype in enumerate([*INTEGERS, *FLOATS]):
            if dtype in FLOATS:
                data = (torch.randn(ROWS, COLS, generator=torch_random) * 4).to(dtype)
            else:
                data = torch.randint(-(2**62), 2**62, (ROWS, COLS), generator=torch_random).to(dtype)
            text, mask = self.random.choice(
                [
                    ("inside", (row < VALID_ROWS) & (col < VALID_COLS)),
                    ("inside & (col >= 3)", (row < VALID_ROWS) & (col < VALID_COLS) & (col >= 3)),
                    ("col <= 7 * row", col <= 7 * row),
                    ("at % 3 != 0", (row * COLS + col) % 3 != 0),
                ]
            )
            self.inputs.append(data)
            self.lines.append(f"x{index} = tl.load(in{index} + at, mask={text}, other=3)")
            self.leaves.append(Term(f"x{index}", data.where(mask, 3)))

    def term(self, depth):
        if not depth:
            return self.random.choice(self.leaves)
        kinds = [self.arithmetic] * 3 + [
            self.division,
            self.bitwise,
            self.choice,
            self.cast,
            self.reduction,
            self.named,
        ]
        return self.random.choice(kinds)(self.term(depth - 1), depth - 1)

    def second(self, depth):
        number = self.random.choice([2, 7, 100, 0.5, 3.25])
        return Term(repr(number), number) if self.random.random() < 0.3 else self.term(self.random.randint(0, depth))

    def arithmetic(self, left, depth):
        right, (symbol, function) = self.second(depth), self.random.choice([("+", "add"), ("-", "sub"), ("*", "mul")])
        return Term(f"({left.text} {symbol} {right.text})", getattr(torch, function)(*promoted(left, right)))

    def division(self, left, depth):
        divisor = self.random.choice([3, 7, 100] + [-5] * left.value.dtype.is_signed)
        a, b = promoted(left, Term("", divisor), divides=True)
        if a.is_floating_point() or self.random.random() < 0.2:
            return Term(f"({left.text} / {divisor})", a.float() / b.float().expand_as(a))
        if self.random.random() < 0.5:
            return Term(f"({left.text} // {divisor})", a.div(b, rounding_mode="trunc"))
        return Term(f"({left.text} % {divisor})", a.fmod(b))

    def bitwise(self, left, depth):
        right = self.term(0)
        if left.value.is_floating_point() or right.value.is_floating_point():
            return Term(f"tl.abs({left.text})", left.value.abs())
        symbol, function = self.random.choice([("&", "and"), ("|", "or"), ("^", "xor")])
        value = getattr(torch, f"bitwise_{function}")(*promoted(left, right))
        return Term(f"(~({left.text} {symbol} {right.text}) >> 2)", ~value >> 2)

    def choice(self, left, depth):
        a, b, other = self.term(depth), self.second(0), self.second(depth)
        symbol, function = self.random.choice([("<", torch.lt), (">=", torch.ge), ("!=", torch.ne)])
        value = torch.where(function(*promoted(a, b)), *promoted(left, other))
        return Term(f"tl.where({a.text} {symbol} {b.text}, {left.text}, {other.text})", value)

    def cast(self, left, depth):
        dtype = self.random.choice(FLOATS if left.value.is_floating_point() else [*INTEGERS, torch.float32])
        return Term(f"{left.text}.to(tl.{name_of(dtype)})", left.value.to(dtype))

    def reduction(self, left, depth):
        axis, value = self.random.randrange(2), left.value.expand(ROWS, COLS)
        text = f"tl.broadcast_to({left.text}, ({ROWS}, {COLS})), {axis}, keep_dims=True"
        wide = torch.float32 if value.is_floating_point() else torch.int64 if value.itemsize == 8 else torch.int32
        if value.dtype.is_signed and not value.is_floating_point() and self.random.random() < 0.5:
            return Term(f"tl.sum({text})", value.sum(axis, keepdim=True).to(wide))
        value = value.to(wide).where(value == value, -torch.inf if value.is_floating_point() else 0)
        return Term(f"tl.max({text})", value.amax(axis, keepdim=True))

    def named(self, left, depth):
        self.lines.append(f"t{len(self.lines)} = {left.text}")
        return Term(f"t{len(self.lines) - 1}", left.value)


def program(seed, package="npu_triton.standin"):
    """The text of a kernel, its inputs, and what it must store."""
    generator = Generator(seed)
    terms = [generator.term(3) for _ in range(8)]
    for index, term in enumerate(terms):
        generator.lines.append(f"tl.static_assert({term.text}.dtype == tl.{name_of(term.value.dtype)})")
        generator.lines.append(f"tl.store(out{index} + at, {term.text})")
    inputs, outputs = (
        ", ".join(f"{stem}{index}" for index in range(len(values)))
        for stem, values in (("in", generator.inputs), ("out", terms))
    )
    body = "\n    ".join(generator.lines)
    text = KERNEL.format(package=package, inputs=inputs, outputs=outputs, rows=ROWS, cols=COLS, body=body)
    return text, generator.inputs, terms


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_random_expressions_agree_with_torch(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B3" if seed % 2 else "Ascend950")
    monkeypatch.setenv("NPU_SIM_MODE", "fast" if seed % 4 < 2 else "step")
    text, inputs, terms = program(seed)
    (path := tmp_path / "kernel.py").write_text(text)
    results = [torch.empty(ROWS, COLS, dtype=term.value.dtype, device="npu") for term in terms]
    runpy.run_path(str(path))["kernel"][(1,)](*(data.npu() for data in inputs), *results, VALID_ROWS, VALID_COLS, -77)
    for term, result in zip(terms, results, strict=True):
        expected = term.value.expand(ROWS, COLS)
        torch.testing.assert_close(
            result.cpu(), expected, atol=0, rtol=0, equal_nan=True, msg=f"{term.text}: {{}}".format
        )
