"""The instructions of a port, and the buffers that they work on."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from npu_core.diagnostics import Location
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.reader.names import Instruction, vocabulary

ALIGNMENT = 32
"""The chip pads the rows of a buffer to this many bytes, and a copy starts at a multiple of it."""


_DEAD_MARK = Instruction(lambda lowering, buffer: None, writes="buffer")


@dataclass(frozen=True, eq=False, kw_only=True)
class PortCall(m.Call):
    """A call of an npuir instruction in a port. Its `arguments` are only those that the port writes out."""

    positional: int
    """How many of the arguments are written without their keyword."""
    overwrites: bool
    """Whether nothing that the result's buffer held is needed afterwards."""
    in_place: bool
    """Whether the result may take the buffer of a source."""

    @classmethod
    def of(
        cls,
        name: str,
        *args: Any,
        overwrites: bool = True,
        in_place: bool = False,
        location: Location | None = None,
        **options: Any,
    ) -> PortCall:
        """`T.name(*args, **options)`. A call without a name is not written: it marks a buffer's values as dead."""
        instruction = vocabulary("npuir")[name] if name else _DEAD_MARK
        arguments = dict(zip(instruction.signature.parameters, args, strict=False)) | options
        return cls(
            name,
            instruction,
            arguments,
            positional=len(args),
            overwrites=overwrites,
            in_place=in_place,
            location=location,
        )

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self.arguments.values())[: self.positional]

    @property
    def options(self) -> dict[str, Any]:
        return dict(list(self.arguments.items())[self.positional :])

    @property
    def destination(self) -> m.Memory:
        assert isinstance(self.instruction.writes, str)
        destination: m.Memory = self.arguments[self.instruction.writes]
        return destination

    @property
    def result(self) -> m.Buffer:
        return self.destination.buffer

    @property
    def sources(self) -> dict[str, Any]:
        """Every argument but the destination, by its parameter."""
        return {name: value for name, value in self.arguments.items() if name != self.instruction.writes}

    @property
    def is_move(self) -> bool:
        """Whether it copies all of a buffer to another like it."""
        if self.name != "copy" or not self.overwrites or self.options:
            return False
        a, b = self.args
        return all(isinstance(side, m.Buffer) and side.scope == "shared" for side in (a, b)) and kind(a) == kind(b)


def kind(buffer: m.Buffer) -> object:
    """A key that is equal for buffers that can replace each other."""
    return buffer.dtype, buffer.scope, *map(polynomial, buffer.shape)


def is_large(buffer: m.Buffer) -> bool:
    """Whether it is more than a column."""
    return m.static(buffer.shape[-1]) != 1


def has_sizes(buffer: m.Buffer, sizes: Collection[m.Scalar]) -> bool:
    """Whether each axis of more than one element has one of these very sizes."""
    return all(m.static(size) == 1 or any(size is other for other in sizes) for size in buffer.shape)


class TileFrame(NamedTuple):
    """The lanes along the rows and the columns of a tile. None stands for an axis of one element."""

    row: Counter | None = None
    col: Counter | None = None

    @property
    def lanes(self) -> list[Counter]:
        return [lane for lane in self if lane is not None]

    def only(self, lanes: Any) -> TileFrame:
        return TileFrame(*(own if any(own is lane for lane in lanes) else None for own in self))

    def turned(self) -> TileFrame:
        return TileFrame(self.col, self.row)

    def matches(self, other: TileFrame) -> bool:
        return self.row is other.row and self.col is other.col


@dataclass(frozen=True, eq=False)
class TileValue(m.Expr):
    """A value for each element of a frame, in a whole buffer."""

    buffer: m.Buffer
    frame: TileFrame

    @property
    def dtype(self) -> m.DType:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def element(self) -> m.Load:
        """The same as an element of its buffer."""
        return m.Load(self.buffer, tuple(0 if lane is None else lane for lane in self.frame)[-self.buffer.rank :])
