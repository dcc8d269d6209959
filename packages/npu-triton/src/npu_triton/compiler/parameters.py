"""How the arguments of a launch specialise a kernel, and which of them it takes at run time."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from npu_core import ir
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import binary
from npu_triton.conversion import cast
from npu_triton.values import Emitter, Tensor


@dataclass(frozen=True)
class Constant:
    """An argument that is compiled in."""

    key: Hashable
    value: Any = field(compare=False)


class Several(NamedTuple):
    """A tuple of arguments."""

    kinds: tuple[Kind, ...]
    make: Any = tuple
    """Its class."""


@dataclass(frozen=True)
class Inside:
    """A pointer that may lead either way in a storage. It is passed as all of that, and then its offset."""

    pointer: dtypes.pointer_type


Kind: TypeAlias = Constant | dtypes.dtype | Several | Inside
"""What a kernel is built for. A tensor is its `pointer_type`, and is passed with the bytes that it reaches."""


def declare(out: Emitter, name: str, kind: Kind) -> Value:
    """Add the IR's parameters for an argument, and give what the kernel sees."""
    if isinstance(kind, Constant):
        return kind.value
    if isinstance(kind, Inside):
        return binary(out, "add", declare(out, name, kind.pointer), declare(out, f"{name}_offset", dtypes.int64))
    if isinstance(kind, Several):
        parts: Iterator[Value] = (declare(out, f"{name}_{place}", one) for place, one in enumerate(kind.kinds))
        return tuple(parts) if kind.make is tuple else kind.make(*parts)
    if isinstance(kind, dtypes.pointer_type):
        held = kind.element_ty.held_as or ir.DType.I64  # A float64 tensor is refused where the kernel touches it.
        index = out.add_argument(name, held)
        return Tensor(kind, NdArray.scalar(ir.ZERO), NdArray.scalar(ir.const(index, ir.DType.I32)), frozenset({index}))
    # The launcher is quickest with 64-bit scalars.
    passed = ir.DType.F32 if kind.is_floating() else ir.DType.U64 if kind.is_uint64() else ir.INDEX
    return cast(out, out.builder.scalar(name, passed), kind)


def signature(kinds: Mapping[str, Kind]) -> str:
    """For `Options.signature`: the user's shapes and integers, and the grid. The sizes of storages are left out."""
    positions = itertools.count()

    def words(name: str, kind: Kind) -> Iterator[str]:
        if isinstance(kind, Constant):
            yield from [f"{name}={kind.value}"] if isinstance(kind.value, int) else []
        elif isinstance(kind, Inside):
            yield from words(name, Several((kind.pointer, dtypes.int64)))
        elif isinstance(kind, Several):
            yield from (word for place, one in enumerate(kind.kinds) for word in words(f"{name}[{place}]", one))
        elif isinstance(kind, dtypes.pointer_type):
            yield field_at(next(positions))
            next(positions)
        else:
            position = next(positions)
            yield from [] if kind.is_floating() else [field_at(position)]

    field_at = "{{{}}}".format
    arguments = [word for name, kind in kinds.items() for word in words(name, kind)]
    return ", ".join([*arguments, f"grid [{', '.join(map(field_at, itertools.islice(positions, 3)))}]"])
