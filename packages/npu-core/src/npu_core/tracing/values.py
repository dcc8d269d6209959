"""The kinds of value that a traced kernel handles.

A value is a Python object (known at compile time), an `ir.Expr` (a run-time scalar), a tuple of values, or a
`RuntimeValue` of the language. Values never change: what can change lives in a `Place` that a value refers to.
"""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from npu_core import ir
from npu_core.tracing import limits
from npu_core.tracing.emitter import Emitter, Place
from npu_core.tracing.refusals import Reason, TraceError

Value: TypeAlias = Any
Scalar: TypeAlias = ir.Expr | int | float
Path: TypeAlias = tuple[str | int, ...]
"""The field names and indices that lead to a part of a value."""
E = TypeVar("E", bound=Emitter)


@dataclasses.dataclass(frozen=True)
class RuntimeValue(Generic[E]):
    """A structured value of a language whose emitter is `E`. Subclasses say what Python's syntax does with it.

    A method that `attribute` gives is called with the value as its first argument.
    """

    noun: ClassVar[str] = "a value"
    is_record: ClassVar[bool] = False
    """Whether the numbers in its fields are the user's data, as in a tuple, and not a part of its type."""

    def describe(self) -> str:
        return self.noun

    def attribute(self, emitter: E, name: str) -> Value:
        raise TraceError(Reason.UNKNOWN_ATTRIBUTE, f"{self.describe()} has no attribute `{name}`", "check the spelling")

    def set_attribute(self, emitter: E, name: str, value: Value) -> None:
        raise TraceError(Reason.SET_ATTRIBUTE, f"`{name}` of {self.describe()} cannot be assigned", "use a variable")

    def item(self, emitter: E, index: Value) -> Value:
        raise TraceError(Reason.NOT_INDEXABLE, f"{self.describe()} cannot be indexed", "index a sequence")

    def set_item(self, emitter: E, index: Value, value: Value) -> None:
        raise TraceError(Reason.SET_ITEM, f"items of {self.describe()} cannot be assigned", "make a new value")

    def items(self, emitter: E) -> tuple[Value, ...]:
        """The elements, for `len`, `in` and unpacking."""
        raise TraceError(Reason.TYPE, f"{self.describe()} is not a sequence", "use a tuple or a list here")

    def operate(self, emitter: E, op: str, *operands: Value) -> Value:
        """The result of an operator that has this value among its operands, or `NotImplemented`.

        `op` is a key of `constants.OPERATORS`, or "in" if this value is the container.
        """
        return NotImplemented

    def truth(self) -> Scalar:
        """What it is as a condition."""
        return True

    def is_none(self, emitter: E) -> Scalar:
        return False

    def take_apart(self) -> dict[str, Value]:
        """The fields that a join merges. It keeps the others, such as a name for messages, from the first value."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}

    def rebuild(self, fields: dict[str, Value]) -> Self:
        return dataclasses.replace(self, **fields)

    def shown(self, emitter: E) -> object:
        """What a debugger shows for it now: a value of `ir.Scopes`. It may emit what computes that."""
        return ir.Absent(self.describe())

    def members(self) -> tuple[Value, ...]:
        """The parts that count towards the limit on a value's size."""
        return ()


@dataclasses.dataclass
class Slot:
    """What one join keeps for one `Joinable` value, each time that it merges it."""

    name: str
    variable: Callable[[ir.DType], ir.Var]
    """Gives the join's variable of a dtype."""
    buffer: ir.Buffer | None = None


@dataclasses.dataclass(frozen=True)
class Joinable(RuntimeValue[E]):
    """A value that a join does not take apart, because it may have to copy memory."""

    def join(self, emitter: E, parts: Sequence[Self], slot: Slot, is_guess: bool) -> Self:
        """One value that stands for `parts`, which differ and begin with this one. It may raise `MismatchError`.

        With `is_guess`, the other parts come from an earlier trace of a loop, and only show that the value changes.
        """
        raise NotImplementedError

    @classmethod
    def enter(cls, emitter: E, moves: Sequence[tuple[Self, Self]]) -> dict[ir.Var, ir.Expr]:
        """On one way into a join, give each joined value its part, all at once. Return the variables left to assign."""
        raise NotImplementedError


class MismatchError(Exception):
    """`merge_values` was given values that do not share one structure."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values

    def found(self, describe: Callable[[Value], str]) -> str:
        """The values that differ, in words."""
        kinds = list(dict.fromkeys(map(describe, self._values)))
        return " or ".join(kinds) if len(kinds) > 1 else f"{kinds[0]} in forms that differ"


def is_scalar(value: Value) -> bool:
    return isinstance(value, ir.Expr | int | float)


def is_constant(value: Value) -> bool:
    """Whether plain Python can compute with a value."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    return not isinstance(value, ir.Expr | RuntimeValue)


def describe(value: Value) -> str:
    """A value in words, for messages."""
    if isinstance(value, RuntimeValue):
        return value.describe()
    if isinstance(value, ir.Expr):
        return f"a run-time {value.dtype} scalar"
    if isinstance(value, tuple):
        return repr(list(value)) if len(value) <= 8 and is_constant(value) else f"a sequence of {len(value)}"
    text = repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"an object of type {type(value).__name__}"


def same(first: Value, second: Value) -> bool:
    """Whether two values can stand for each other. 1, 1.0 and True cannot, nor can 0.0 and -0.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, float):
        return repr(first) == repr(second)
    return (first == second) is True


def merge_values(values: Sequence[Value], leaf: Callable[[Sequence[Any], Path], Value], path: Path = ()) -> Value:
    """One value with the structure that `values` share. `leaf` gets the scalars, places or `Joinable`s in it."""
    first = values[0]
    is_whole = any(all(isinstance(value, kind) for value in values) for kind in (Place, Joinable))
    if is_whole or all(map(is_scalar, values)):
        return leaf(values, path)
    if all(type(value) is type(first) for value in values):
        if isinstance(first, frozenset):
            return first.union(*values)
        if isinstance(first, tuple) and all(len(value) == len(first) for value in values):
            return tuple(merge_values(parts, leaf, (*path, at)) for at, parts in enumerate(zip(*values, strict=True)))
        if isinstance(first, RuntimeValue):
            apart = [value.take_apart() for value in values]
            try:
                fields = {name: merge_values([each[name] for each in apart], leaf, (*path, name)) for name in apart[0]}
            except MismatchError:
                raise MismatchError(values) from None
            return first.rebuild(fields)
    if all(same(first, value) for value in values):
        return first
    raise MismatchError(values)


def as_value(value: object) -> Value:
    """An object from outside as a value: lists become tuples, and the numbers of other libraries Python's."""
    if isinstance(value, list | tuple):
        checked_size(value)
    return _converted(value)


def _converted(value: object) -> Value:
    if type(value) in (list, tuple):
        assert isinstance(value, list | tuple)
        return tuple(map(_converted, value))
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


def checked_size(value: Value) -> int:
    """The elements at all levels of a value that is within the limits."""
    return limits.ELEMENTS.measure(value, limits.VALUE_DEPTH, _parts)


def _parts(value: Value) -> Collection[Value] | None:
    if isinstance(value, RuntimeValue):
        return [tuple(value.members())]
    return value.args if isinstance(value, ir.Apply) else None
