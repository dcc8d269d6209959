"""Buffers, and the parts of them that a kernel names."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from npu_core.diagnostics import Location
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.expressions import (
    DType,
    Expr,
    Op,
    Scalar,
    Unknown,
    Var,
    Vector,
    apply,
    key_of,
    scalar,
    static,
)
from npu_tilelang_migrate.model.polynomials import Polynomial


@dataclass(eq=False)
class Buffer:
    """A tensor in GM or an allocation on the chip. Buffers compare by identity."""

    name: str
    shape: tuple[Scalar, ...]
    dtype: DType
    scope: str = "global"
    """`global`, or what follows `alloc_`: `shared`, `fragment`, `local`, `var`, `ub`, `L1`, `L0A`, `L0B`, `L0C`."""
    strides: tuple[Scalar, ...] | None = None
    """They are None for a row-major buffer without gaps."""
    alias_of: Buffer | None = None
    """The buffer whose bytes this one sees with another shape or dtype."""
    location: Location | None = None
    node: ast.AST | None = field(default=None, repr=False)

    def __getitem__(self, index: Any) -> Load | Slice:
        items = list(index) if isinstance(index, tuple | list) else [index]
        for position in [position for position, item in enumerate(items) if item is Ellipsis][:1]:
            items[position : position + 1] = [slice(None)] * (self.rank - len(items) + 1)
        if len(items) != self.rank == 1 and isinstance(self.shape[0], Unknown):  # It may stand for a whole shape.
            return self.shape[0]  # type: ignore[return-value]
        if len(items) != self.rank:
            raise TileLangError(f"`{self.name}` has {self.rank} axes, but {len(items)} indices", kind="WRONG_SHAPE")
        if not any(isinstance(item, slice) for item in items):
            return Load(self, tuple(map(scalar, items)))
        starts, extents = zip(*map(_span, items, self.shape), strict=True)
        return Slice(self, starts, extents, tuple(isinstance(item, slice) for item in items))

    def __iter__(self) -> Any:
        raise TileLangError(f"the buffer `{self.name}` cannot be unpacked or looped over", hint="index it")

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def buffer(self) -> Buffer:
        return self

    @property
    def data(self) -> Buffer:
        """TVM's pointer to a buffer's bytes, from which `T.Tensor` makes a view."""
        return self

    @property
    def storage(self) -> Buffer:
        """The buffer that owns its bytes."""
        return self.alias_of or self

    @property
    def starts(self) -> tuple[Scalar, ...]:
        return (0,) * self.rank


class VectorBuffer(Buffer):
    """An allocation of a type such as `bfloat16x2`. The lanes are a last axis, which the kernel does not index."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__((*(index if isinstance(index, tuple | list) else [index]), slice(None)))
        if not isinstance(found, Slice) or any(found.sliced[:-1]):
            return found
        return Vector(tuple(Load(self, (*found.starts[:-1], lane)) for lane in range(static(self.shape[-1]) or 0)))


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """`A[i, j]`: one element or, given to an instruction, the corner at which a window starts."""

    buffer: Buffer
    starts: tuple[Scalar, ...]

    def __post_init__(self) -> None:
        self.measure(self.starts)

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype

    def key(self) -> object:
        return id(self.buffer), *map(key_of, self.starts)

    def __str__(self) -> str:
        return f"{self.buffer.name}[{', '.join(map(str, self.starts))}]"


@dataclass(frozen=True, eq=False)
class Slice:
    """`A[i, a:b]`: a start and an extent for each axis. An axis that is not `sliced` has the extent 1."""

    buffer: Buffer
    starts: tuple[Scalar, ...]
    shape: tuple[Scalar, ...]
    sliced: tuple[bool, ...]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def __str__(self) -> str:
        return f"{self.buffer.name}[…]"


@dataclass(frozen=True)
class Operand:
    """The elements that an operand stands for in one call. An element that is a corner gets its shape from the call."""

    buffer: Buffer
    starts: tuple[Scalar, ...]
    shape: tuple[Scalar, ...]

    @property
    def axes(self) -> list[int]:
        """The axes along which it can have more than one element."""
        return [axis for axis, size in enumerate(self.shape) if static(size) != 1]

    @property
    def extents(self) -> list[Scalar]:
        return [self.shape[axis] for axis in self.axes]

    @property
    def is_global(self) -> bool:
        return self.buffer.scope == "global"

    def __str__(self) -> str:
        return f"`{self.buffer}` [{', '.join(map(str, self.shape))}]"


Memory: TypeAlias = Buffer | Load | Slice
"""What an instruction takes. Each has `buffer`, `starts` and `dtype`."""


def _span(item: Any, size: Scalar) -> tuple[Scalar, Scalar]:
    if not isinstance(item, slice):
        return scalar(item), 1
    if item.step is not None and static(item.step) != 1:
        raise TileLangError("a slice of a buffer cannot have a step")
    start = 0 if item.start is None else scalar(item.start)
    return start, difference(size if item.stop is None else scalar(item.stop), start)


def difference(a: Scalar, b: Scalar) -> Scalar:
    """`a - b` with like terms cancelled, so that `(i + 1) * 64 - i * 64` is 64."""
    seen: dict[Var, Polynomial] = {}
    terms = _linear_form(a, seen) - _linear_form(b, seen)
    total: Scalar = sum(factor for factor, atoms in terms if not atoms)
    for factor, atoms in terms:
        if atoms:
            scaled = atoms[0] if factor == 1 else apply("mul", atoms[0], factor)
            total = scaled if static(total) == 0 else apply("add", total, scaled)
    return total


def _linear_form(value: Scalar, seen: dict[Var, Polynomial]) -> Polynomial:
    """A value as a sum of terms with constant factors. A product of two variables stays one term."""
    if (known := static(value)) is not None:
        return Polynomial.of(known)
    # What a variable was bound to counts only if it reads no memory, which may have changed since.
    if isinstance(value, Var) and isinstance(value.value, Op) and _is_linear(value.value):
        if value not in seen:
            seen[value] = _linear_form(value.value, seen)
        return seen[value]
    if isinstance(value, Op) and (
        value.op in ("add", "sub") or (value.op == "mul" and any(static(arg) is not None for arg in value.args))
    ):
        left, right = (_linear_form(arg, seen) for arg in value.args)
        return left + right if value.op == "add" else left - right if value.op == "sub" else left * right
    if isinstance(value, Expr):
        return Polynomial.of(value)
    raise TileLangError(f"{value} is not an integer, and cannot bound a slice")


def _is_linear(value: Scalar) -> bool:
    if isinstance(value, Op):
        return value.op in ("add", "sub", "mul") and all(map(_is_linear, value.args))
    return not isinstance(value, Load | float)
