"""What a front end tells the tracer about its language."""

from __future__ import annotations

import abc
import ast
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar

from npu_core import ir
from npu_core.errors import NpuError
from npu_core.tracing.constants import in_python, opposite
from npu_core.tracing.emitter import Emitter
from npu_core.tracing.functions import visible_names
from npu_core.tracing.refusals import Reason, TraceError, Wording
from npu_core.tracing.values import Scalar, Value, describe


@dataclass(frozen=True)
class CountedLoop:
    """The bounds of a `for` that stays a loop in the IR."""

    start: ir.Expr
    stop: ir.Expr
    step: ir.Expr

    @property
    def is_empty(self) -> bool:
        """Whether it is known at compile time to have no iterations."""
        start, stop, step = map(ir.static, (self.start, self.stop, self.step))
        return start is not None and stop is not None and step is not None and not range(start, stop, step)


@dataclass(frozen=True)
class Call:
    """A call in a kernel, with its arguments evaluated."""

    node: ast.Call
    args: tuple[Value, ...]
    kwargs: dict[str, Value]
    replaced: tuple[Value, ...]
    """If the call is the right side of an assignment, what each target holds so far, or None for each that is new."""
    inline: Callable[[FunctionType, tuple[Value, ...], dict[str, Value]], Value]
    """Traces a call of a user's function at this point, and gives its result."""

    def bind(self, signature: inspect.Signature) -> inspect.BoundArguments:
        return bind(signature, self.node, self.args, self.kwargs)


def bind(
    signature: inspect.Signature, node: ast.Call, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        name = ast.unparse(node.func)
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        hint = f"the form is {name}{inspect.Signature(plain)}"
        raise TraceError(Reason.ARGUMENTS, f"{name}(): {error}", hint) from None


class Language(abc.ABC):
    """One object serves one trace. A language defines the abstract methods, and overrides what else differs."""

    wording: ClassVar[Mapping[Reason, Wording]] = {}
    unrolls_comprehensions: ClassVar[bool] = False
    """Whether a list comprehension is traced for each item, and so can make run-time values."""
    libraries: ClassVar[frozenset[str]] = sys.stdlib_module_names | {"numpy", "torch", "npu_core"}
    """The packages whose functions Python evaluates. All other functions are the user's helpers, and are inlined."""
    builtins: Mapping[Callable[..., Any], Callable[..., Value]] = {}
    """What stands in for a function such as `min` or `range` when an argument is a run-time value."""
    bounds_errors: ClassVar[tuple[type[NpuError], ...]] = ()
    """The errors that do not count in a loop that has no iterations, such as one over an empty tail."""
    is_statically_typed: ClassVar[bool] = False
    """Whether a name that only some ways into a join assign is undefined after it, and a Python constant stays one
    in a loop until the loop changes it."""
    describe = staticmethod(describe)
    """Puts a value into words, for messages."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter

    @abc.abstractmethod
    def cast(self, value: Scalar, dtype: ir.DType) -> ir.Expr:
        """A scalar as IR, in a dtype that `common_dtype` gave."""

    @abc.abstractmethod
    def common_dtype(self, values: Sequence[Scalar]) -> ir.DType:
        """The dtype in which one or more scalars meet at a join."""

    @abc.abstractmethod
    def operate(self, op: str, *operands: Value) -> Value:
        """The result of a key of `constants.OPERATORS`, where not all operands are constants and none took it on."""

    @abc.abstractmethod
    def intrinsic(self, callee: Value) -> Callable[[Call], Value] | None:
        """How a call of `callee` becomes IR, or None if it is no function of the language."""

    @abc.abstractmethod
    def iterate(self, value: Value) -> CountedLoop | tuple[Value, ...] | None:
        """What `for name in value` runs: a loop, or the body once for each item of a tuple. None refuses it."""

    def note_syntax(self, node: ast.stmt | ast.Compare) -> None:
        """Called for each statement and each comparison that is traced, at its location."""
        return

    def counter(self, variable: ir.Var, loop: CountedLoop) -> Value:
        """What the name of a `for` holds, given the loop's variable in the IR."""
        return variable

    def limit_check(self, statement: ir.Statement, condition: ir.Expr) -> ir.Statement | None:
        """If a statement only checks values, the same check for where `condition` holds, and otherwise None.

        A conditional expression whose arms emit nothing but such checks stays an expression, and needs no branch.
        """
        return None

    def trace_with(self, value: Value, body: Callable[[], bool]) -> bool:
        """Trace `with value:`. Like `body`, it says whether control can go on to the next statement."""
        raise TraceError(Reason.WITH, f"`with` cannot take {self.describe(value)}", "write the body without it")

    def assert_at_run_time(self, condition: ir.Expr, text: str) -> None:
        """Trace an `assert` whose condition is not known at compile time."""
        with self.emitter.when(opposite(condition)):
            self.emitter.builder.call("trap", message=f"assertion failed: {text}")

    def trace_assert(self, test: Callable[[], Value], text: str) -> bool:
        """Trace an `assert` in the language's own way, and return True. `test` evaluates its condition."""
        return False

    def logical(self, op: str, first: Value, *rest: Callable[[], Value]) -> Value:
        """`not`, or `and` or `or` with a function for its right side. `NotImplemented` asks for Python's rule."""
        return NotImplemented

    def stored(self, value: Value) -> Value:
        """What a value becomes when it is returned, or meets another at a join. It may not emit anything."""
        return value

    def assigned(self, value: Value, annotation: Callable[[], Value] | None = None) -> Value:
        """What `name = value` assigns. For `name: annotation = value`, `annotation` evaluates that."""
        return value

    def unpacked(self, values: tuple[Value, ...], count: int) -> tuple[Value, ...]:
        """The values that an assignment to `count` names takes of a sequence."""
        return values

    def constant_attribute(self, value: Any, name: str) -> Any:
        """An attribute of a compile-time value. If there is none, it raises an AttributeError."""
        return getattr(value, name)

    def scalar_attribute(self, value: ir.Expr, name: str) -> Value:
        raise TraceError(Reason.UNKNOWN_ATTRIBUTE, f"a scalar has no attribute `{name}`", "check which value this is")

    def tuple_item(self, items: tuple[Value, ...], index: Scalar) -> Value:
        if isinstance(index, ir.Expr):
            raise TraceError(Reason.INDEX, "a sequence cannot take a run-time index", "choose with `if`")
        return in_python(items.__getitem__, index)

    def outer_names(self, helper: FunctionType) -> Mapping[str, Any]:
        """What the free names of a helper mean."""
        return visible_names(helper)

    @classmethod
    def error(cls, refusal: TraceError) -> NpuError:
        """A refusal as the language's own error."""
        wording, found = cls.wording.get(refusal.reason, Wording()), refusal.diagnostic
        return wording.error(wording.message or found.message, hint=wording.hint or found.hint, location=found.location)
