"""The nodes of an AscIR graph. They hold no names from the user's program or from Inductor."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass

import sympy

from npu_core.diagnostics import Location
from npu_core.ir import Const, DType, const

DYNAMIC_HINT = 128
"""The size that is assumed of every dynamic axis. The first call's would tie the kernel's speed to that call."""


@dataclass(frozen=True)
class Axis:
    symbol: sympy.Symbol
    size: sympy.Expr
    hint: int
    """A static axis's size, or else `DYNAMIC_HINT`."""
    reduced: bool = False

    @property
    def is_static(self) -> bool:
        return bool(self.size.is_Integer)


@dataclass(frozen=True)
class Operand:
    """A tensor in GM, seen as `extent` elements in a row."""

    name: str
    dtype: DType
    extent: sympy.Expr


@dataclass(frozen=True)
class Scalar:
    """A number that each launch passes. Sizes are among them, and index expressions use their symbols."""

    symbol: sympy.Symbol
    dtype: DType


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A value at each point of the axes, or a store. `op` is an elementwise instruction or one of:

    - `constant`, and `scalar` (whose `index` is the scalar's symbol);
    - `index`: the value of `index`;
    - `load` and `store`: the element of `operand` at `index` plus any computed `address`, where `mask` holds.
      A store whose `combine` is `sum` adds atomically;
    - `bounded`: its first argument, a position in a dimension of size `index`. The kernel stops where its second holds;
    - `check`: stands among the stores for a `bounded` whose value nothing needs;
    - `reduce`: its argument, combined over the reduced axes by `combine`. With `dot`, the matrix product of two loads;
    - `scan`: its argument, combined from the start of the one reduced axis up to here by the instruction `combine`;
    - `cast` and `bitcast`.
    """

    op: str
    dtype: DType
    args: tuple[Node, ...] = ()
    constant: Const | None = None
    operand: Operand | None = None
    index: sympy.Expr | None = None
    address: Node | None = None
    mask: Node | None = None
    combine: str = ""
    location: Location | None = None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.args, *(node for node in (self.address, self.mask) if node is not None))

    @functools.cached_property
    def symbols(self) -> frozenset[sympy.Symbol]:
        """The axes and scalars that the node is worked out from."""
        indices = (node.index for node in in_order([self]) if node.index is not None)
        return frozenset(symbol for index in indices for symbol in index.free_symbols)

    @property
    def identity(self) -> Const:
        """What a reduction or a scan starts from."""
        lowest, highest = (-math.inf, math.inf) if self.dtype.is_float else self.dtype.limits
        starts = {"sum": 0, "add": 0, "prod": 1, "mul": 1, "max": lowest, "logaddexp": lowest, "min": highest}
        return const(starts[self.combine], self.dtype)

    def depends_on(self, axis: Axis) -> bool:
        return axis.symbol in self.symbols

    @property
    def is_plain(self) -> bool:
        """Whether an access has neither a computed address nor a mask."""
        return self.address is None and self.mask is None


@dataclass(frozen=True)
class Graph:
    """A kernel. Its parameters are the operands, then the scalars. Every load comes before every store."""

    axes: tuple[Axis, ...]
    operands: tuple[Operand, ...]
    scalars: tuple[Scalar, ...]
    stores: tuple[Node, ...]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return in_order(self.stores)

    @property
    def accesses(self) -> list[Node]:
        return [node for node in self.nodes if node.operand is not None]

    @property
    def busiest_accesses(self) -> list[Node]:
        """The most accesses that one point needs. Where a mask chooses between values, as in `cat`, only one counts."""
        masks = {access.mask for access in self.accesses}
        needs: dict[Node, set[Node]] = {}
        for node in self.nodes:
            parts = [needs[other] for other in node.inputs]
            if node.op == "select" and node.args[0] in masks:
                parts = [parts[0], max(parts[1:], key=len)]
            needs[node] = set().union(*parts, [node] if node.operand else [])
        return [node for node in self.accesses if any(node in needs[store] for store in self.stores)]

    @property
    def kept_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.reduced)

    @property
    def reduced_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.reduced)


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, each after its inputs. The inputs of `known` nodes are left out."""
    done: dict[Node, None] = {}
    pending = list(roots)[::-1]
    while pending:
        node = pending[-1]
        missing = [] if node in known else [other for other in node.inputs if other not in done]
        if missing:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)
