"""What the user's names stand for at one line of a kernel. It is the IR's debug information.

A name's value is one of the following. Any other object is a compile-time constant, and stands for itself.

| Value | A debugger shows |
|---|---|
| `Expr` | a number |
| `Tile`, `Tensor`, `Register`, or a `View` of a buffer along all its axes | a tensor |
| `tuple`, `Fields` | a tuple, or an object with attributes, of such values |
| `Address`, `OneOf`, `Absent` | what these classes say |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from npu_core.ir.expr import ZERO, Const, Expr
from npu_core.ir.memory import Pointer, Tensor, Tile, View


@dataclass(frozen=True)
class Fields:
    """A record, such as a struct."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Address:
    """A place `offset` bytes into an argument. It is shown as the elements from there on."""

    pointer: Pointer
    offset: Expr = ZERO


@dataclass(frozen=True)
class OneOf:
    """A value that is chosen at run time: `options[index]`."""

    index: Expr
    options: Mapping[int, object]


@dataclass(frozen=True)
class Absent:
    """A value that cannot be shown, with the reason."""

    reason: str

    def __repr__(self) -> str:
        return f"<{self.reason}>"


@dataclass(frozen=True, eq=False)
class Scopes:
    """The names of each function in a location's chain of calls, innermost first.

    Passes do not look inside, so naming a tile neither keeps it alive nor calls for sync.
    """

    frames: tuple[Mapping[str, object], ...]

    def scalars(self) -> tuple[Expr, ...]:
        """The run-time scalars that the values are made of. They are the operands of the `breakpoint`, in order."""
        values = (part for value in self.values() for part in _scalars_of(value))
        return tuple(dict.fromkeys(value for value in values if not isinstance(value, Const)))

    def values(self) -> Iterator[object]:
        """Every value, those inside others too."""
        pending = [value for names in self.frames for value in names.values()]
        for value in pending:
            yield value
            if isinstance(value, tuple):
                pending += value
            elif isinstance(value, Fields | OneOf):
                pending += (value.values if isinstance(value, Fields) else value.options).values()


def _scalars_of(value: object) -> tuple[Expr, ...]:
    match value:
        case Expr():
            return (value,)
        case Tile():
            return value.address, value.rows, value.cols, value.row, value.col, value.pitch or ZERO
        case Tensor():
            return *value.shape, *value.strides, value.offset
        case View():
            return *value.offsets, *value.shape
        case Address(offset=scalar) | OneOf(index=scalar):
            return (scalar,)
    return ()
