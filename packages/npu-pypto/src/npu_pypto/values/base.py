"""The kinds of value that a kernel handles.

A value is a Python object (known at compile time), an `ir.Expr` (a run-time scalar), a tuple of values,
or a `Bundle`. Values never change: what can change lives in a `Place` that a bundle refers to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from npu_core import ir
from npu_pypto.errors import MergeError, ParserTypeError, UndefinedVariableError
from npu_pypto.values.datatypes import spell

if TYPE_CHECKING:
    from npu_pypto.tracing.emitter import Emitter

Value: TypeAlias = Any
Scalar: TypeAlias = ir.Expr | int | float
Path: TypeAlias = tuple[str | int, ...]


class Place:
    """Where a scalar that can change is kept."""

    def read(self, emitter: Emitter) -> ir.Expr:
        raise NotImplementedError

    def write(self, emitter: Emitter, value: ir.Expr) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Bundle:
    """A structured value. Subclasses say what Python's operators do with it."""

    noun: ClassVar[str] = "a value"

    def describe(self) -> str:
        return self.noun

    def attribute(self, emitter: Emitter, name: str) -> Value:
        raise UndefinedVariableError(f"{self.describe()} has no attribute `{name}`", hint="check the spelling")

    def set_attribute(self, emitter: Emitter, name: str, value: Value) -> None:
        raise ParserTypeError(
            f"`{name}` of {self.describe()} cannot be assigned", hint="keep values that change in a pl.struct"
        )

    def item(self, emitter: Emitter, index: Value) -> Value:
        raise ParserTypeError(f"{self.describe()} cannot be indexed", hint="index a tile, a tensor or a sequence")

    def set_item(self, emitter: Emitter, index: Value, value: Value) -> None:
        raise ParserTypeError(
            f"items of {self.describe()} cannot be assigned", hint="assign to a tile, a tensor or a list in a pl.struct"
        )

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        """The elements, for `len`, `in` and unpacking."""
        raise ParserTypeError(f"{self.describe()} is not a sequence", hint="use a tuple or a list here")

    def members(self) -> tuple[Value, ...]:
        """What it holds any number of, and so what makes it large."""
        return ()

    def plus(self, emitter: Emitter, other: Value) -> Value:
        raise ParserTypeError(
            f"`+` does not work on {self.describe()}", hint="compute on tiles with instructions such as pl.add"
        )

    def truth(self) -> Scalar:
        """What it is as a condition."""
        return True

    def is_none(self, emitter: Emitter) -> Scalar:
        return False


def is_scalar(value: Value) -> bool:
    return isinstance(value, ir.Expr | int | float)


def is_constant(value: Value) -> bool:
    """Whether plain Python can compute with a value."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    return not isinstance(value, ir.Expr | Bundle)


def describe(value: Value) -> str:
    """A value in words, for messages."""
    if isinstance(value, Bundle):
        return value.describe()
    if isinstance(value, ir.Expr):
        return f"a run-time {spell(value.dtype)} scalar"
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


def blend(values: Sequence[Value], leaf: Callable[[Sequence[Any], Path], Value], path: Path = ()) -> Value:
    """One value with the structure that `values` share. `leaf` is given the scalars or places at each position."""
    first = values[0]
    if all(map(is_scalar, values)) or all(isinstance(value, Place) for value in values):
        return leaf(values, path)
    if all(type(value) is type(first) for value in values):
        if isinstance(first, frozenset):
            return first.union(*values)
        if isinstance(first, tuple) and all(len(value) == len(first) for value in values):
            return tuple(blend(parts, leaf, (*path, at)) for at, parts in enumerate(zip(*values, strict=True)))
        if isinstance(first, Bundle):
            try:
                return replace(
                    first,
                    **{
                        field.name: blend([getattr(value, field.name) for value in values], leaf, (*path, field.name))
                        for field in fields(first)
                        if field.compare
                    },
                )
            except MergeError:
                raise _mismatch(values) from None
    if all(same(first, value) for value in values):
        return first
    raise _mismatch(values)


def _mismatch(values: Sequence[Value]) -> MergeError:
    found = list(dict.fromkeys(map(describe, values)))
    return MergeError(
        " or ".join(found) if len(found) > 1 else f"{found[0]} in forms that differ",
        hint="values that are chosen at run time need one type, and tiles the same number of mutex ids",
    )
