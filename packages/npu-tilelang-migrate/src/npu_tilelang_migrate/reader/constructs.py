"""What `T.*` functions give the reader, for it to make parameters, loops and blocks from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m


@dataclass(frozen=True)
class TensorType:
    """`T.Tensor(shape, dtype)`."""

    shape: tuple[m.Scalar, ...]
    dtype: m.DType
    strides: tuple[m.Scalar, ...] | None = None


@dataclass(frozen=True)
class TensorArgument:
    """A tensor that a kernel in the eager style is called with."""

    shape: tuple[int, ...]
    dtype: m.DType
    strides: tuple[int, ...]

    def seen_as(self, dtype: m.DType) -> TensorArgument:
        """In the elements of a parameter. Torch counts 4-bit elements in the bytes or words that hold them."""
        count = self.dtype.bytes * 8 // dtype.bits
        if dtype.bits >= 8 or not self.shape:
            return self
        strides = (*(stride * count for stride in self.strides[:-1]), self.strides[-1])
        return TensorArgument((*self.shape[:-1], self.shape[-1] * count), dtype, strides)


@dataclass(frozen=True)
class Reference:
    """An element that a bare name reads and assigns: a `T.alloc_var`, or a macro's `T.Ref`."""

    element: m.Load


@dataclass(frozen=True)
class OutOfScope:
    """What a name stands for after a run-time loop or branch, at `line`, that has bound it to another value."""

    line: int


@dataclass(frozen=True)
class Iteration:
    """What a `for` runs over. Each range is a start, a stop and a step."""

    kind: str
    ranges: tuple[tuple[m.Scalar, m.Scalar, m.Scalar], ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    targets: Callable[..., Any] | None = None
    """Maps the counters to the values of the loop's names, where those are not the counters themselves."""
    assigned: m.Var | None = None
    """The value of a name if this is assigned to it and not looped over, as in `tx = T.thread_binding(...)`."""
    guard: Callable[..., m.Expr] | None = None
    """Maps the counters to the condition under which the body runs."""


@dataclass(frozen=True)
class Grid:
    """`T.Kernel(...)`, which binds `count` variables."""

    extents: tuple[m.Scalar, ...]
    count: int
    options: Mapping[str, Any]


@dataclass(frozen=True)
class WithBlock:
    """What any other `with` enters."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Attribute:
    """What a `with` enters that only tells the calls in its block something, as `T.attr` does."""

    key: str
    value: Any


def as_shape(shape: Any) -> tuple[m.Scalar, ...]:
    axes = shape if isinstance(shape, Sequence) else [shape]
    limits.AXES.check(len(axes))
    sizes = list(map(m.scalar, axes))
    limits.SIZE_BITS.check(max(((m.static(size) or 0).bit_length() for size in sizes), default=0))
    return tuple(size if (known := m.static(size)) is None else known for size in sizes)


def as_dtype(dtype: Any) -> m.DType:
    """A dtype that cannot be known without running the file is `handle`."""
    return m.DType("handle" if isinstance(dtype, m.Unknown) else dtype)
