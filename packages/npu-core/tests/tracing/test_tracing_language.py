"""A toy language of integers shows that the tracer needs nothing of any front end."""

import functools
import inspect
from dataclasses import dataclass

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.errors import AICError, InvalidKernelError
from npu_core.ops.breakpoints import MarkKind, is_mark, kind_of
from npu_core.passes.dead_code import remove_dead_code
from npu_core.tracing.emitter import Emitter, flattened
from npu_core.tracing.functions import visible_names
from npu_core.tracing.language import CountedLoop, Language
from npu_core.tracing.refusals import Reason, Wording
from npu_core.tracing.source import definition_of
from npu_core.tracing.statements import trace
from npu_core.tracing.values import RuntimeValue


class ToyNameError(InvalidKernelError):
    pass


@dataclass(frozen=True)
class Pair(RuntimeValue):
    noun = "a pair"

    low: ir.Expr
    high: ir.Expr

    def attribute(self, emitter, name):
        return getattr(self, name) if name in ("low", "high") else super().attribute(emitter, name)

    def operate(self, emitter, op, *operands):
        sides = [(each.low, each.high) if isinstance(each, Pair) else (each, each) for each in operands]
        return Pair(*(ir.apply(op, *parts) for parts in zip(*sides, strict=True)))


@dataclass(frozen=True)
class Output(RuntimeValue):
    tensor: ir.Tensor

    def set_item(self, emitter, index, value):
        emitter.builder.store(self.tensor, [index], ir.as_expr(value))


class Toy(Language):
    wording = {Reason.UNKNOWN_NAME: Wording(ToyNameError, "toys have few names")}  # noqa: RUF012

    def cast(self, value, dtype):
        return ir.cast(ir.as_expr(value), dtype)

    def common_dtype(self, values):
        return ir.DType.BOOL if all(ir.as_expr(value).dtype.is_bool for value in values) else ir.INDEX

    def operate(self, op, *operands):
        return ir.apply(op, *operands)

    def intrinsic(self, callee):
        if callee is range:
            return lambda call: CountedLoop(ir.ZERO, ir.as_expr(*call.args), ir.ONE)
        if callee is Pair:
            return lambda call: Pair(*map(ir.as_expr, call.bind(inspect.signature(Pair)).args))
        return None

    def iterate(self, value):
        return value if isinstance(value, CountedLoop | tuple) else None


def traced(function):
    builder = ir.Builder()
    arguments = {"out": Output(ir.Tensor.dense(builder.pointer("out", ir.INDEX), [2])), "n": builder.scalar("n")}
    source = definition_of(function, InvalidKernelError)
    trace(Toy(Emitter(builder)), source, visible_names(function), arguments.items())
    builder.body = list(remove_dead_code(flattened(builder.body)))
    return builder.finish(function.__name__, ir.Level.REFERENCE)


@functools.cache
def build(function):
    return pipeline.build(traced(function))


def first_factor(n):
    for candidate in range(n):
        if candidate > 1 and n % candidate == 0:
            return candidate
    return n


def everything(out, n):
    assert n > 0
    bounds, steps = Pair(0, high=1), 0
    for weight in (1, 10):
        for i in range(n):
            if i % 3 == 1:
                continue
            bounds = weight + bounds * 2 if i < 4 else Pair(bounds.high, bounds.low + first_factor(i))
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if steps == 12:
            break
    out[0], out[1] = bounds.low - bounds.high, steps


def in_python(n):
    low, high = 0, 1
    for weight in (1, 10):
        for i in (i for i in range(n) if i % 3 != 1):
            low, high = (weight + low * 2, weight + high * 2) if i < 4 else (high, low + first_factor(i))
    return low - high


@pytest.mark.parametrize(("n", "steps"), [(1, 0), (6, 8), (16, 4), (27, 12)])
def test_loops_branches_and_helpers_mean_what_they_mean_in_python(n, steps):
    out = torch.empty(2, dtype=torch.int64)
    build(everything).launch(out, n)
    assert out.tolist() == [in_python(n), steps]


def test_an_assertion_on_a_run_time_value_is_checked_when_the_kernel_runs():
    with pytest.raises(AICError, match="assertion failed: n > 0"):
        build(everything).launch(torch.empty(2, dtype=torch.int64), 0)


def misspelt():
    return nothing  # noqa: F821


def test_a_refusal_is_the_languages_own_error_with_the_chain_of_calls():
    def kernel(out, n):
        out[0] = misspelt()

    with pytest.raises(ToyNameError, match="`nothing` is not defined here") as caught:
        build(kernel)
    assert caught.value.diagnostic.hint == "toys have few names"
    assert [place.function for place in caught.value.diagnostic.location.chain()] == ["misspelt", "kernel"]


def merges_unlike_values(out, n):
    value = n
    if n:
        value = Pair(n, n)
    out[0] = value


def leaves_an_unrolled_loop(out, n):
    for i in range(n):
        for j in (1, 2):
            if i == j:
                break


def indexes_a_tuple(out, n):
    out[(0, 1)[-1]] = (1, 2)[n]


def opens_a_block(out, n):
    with n:
        pass


@pytest.mark.parametrize(
    ("kernel", "message", "line"),
    [
        (merges_unlike_values, "`value` is a pair or a run-time i64 scalar", 4),
        (leaves_an_unrolled_loop, "an unrolled loop has no `break`", 4),
        (indexes_a_tuple, "cannot take a run-time index", 1),
        (opens_a_block, "`with` cannot take", 1),
    ],
)
def test_what_a_language_does_not_word_has_a_default_error_at_its_line(kernel, message, line):
    with pytest.raises(InvalidKernelError, match=message) as caught:
        build(kernel)
    assert type(caught.value) is InvalidKernelError
    assert caught.value.diagnostic.location.line == kernel.__code__.co_firstlineno + line


def doubled(value):
    twice = 2 * value
    breakpoint()
    return twice


def stops_in_a_helper(out, n):
    pair = Pair(n, 1)
    out[0] = doubled(pair.low + 1)


def test_a_breakpoint_marks_every_line_with_the_names_of_each_frame_and_changes_no_build(monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    kernel = traced(stops_in_a_helper)
    marks = [call for call in ir.calls(kernel.body) if is_mark(call)]
    first_line = stops_in_a_helper.__code__.co_firstlineno
    assert (kind_of(marks[0]), marks[0].location.line) == (MarkKind.BEFORE, first_line + 1)
    (stop,) = (call for call in marks if kind_of(call) is MarkKind.STOP)
    helper, caller = stop.scopes.frames
    assert (list(helper), list(caller)) == (["value", "twice"], ["out", "n", "pair"])
    assert helper["twice"] in stop.operands
    assert caller["pair"] == ir.Absent("a pair")

    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    plain = traced(stops_in_a_helper)
    assert not any(map(is_mark, ir.walk(plain.body)))
    assert pipeline.lower(kernel) == pipeline.lower(plain)


def counts_down(out, n):
    while n > 0:
        n = n - 1
        breakpoint()


def test_a_while_loop_has_one_stop_at_its_own_line_and_none_at_its_exit(monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    head = counts_down.__code__.co_firstlineno + 1
    marks = [call for call in ir.calls(traced(counts_down).body) if is_mark(call) and call.location.line == head]
    assert [(kind_of(call), dict(call.attributes)["last_line"]) for call in marks] == [
        ("before", head),
        ("after", head),
    ]
