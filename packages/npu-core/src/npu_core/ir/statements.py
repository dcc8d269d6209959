"""Statements and kernels."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import TypeAlias

from npu_core.chips import Pipe, Unit
from npu_core.diagnostics import Location
from npu_core.ir.expr import ONE, Expr, Node, Var
from npu_core.ir.memory import Buffer, Indexable, Operand, Pointer, Tensor
from npu_core.ir.scopes import Scopes

Attribute: TypeAlias = bool | int | float | str


class Level(enum.StrEnum):
    LOGICAL = "logical"
    """Buffers, views and regions, with no addresses or sync."""
    PLACED = "placed"
    """Tiles with addresses, and explicit sync."""
    REFERENCE = "reference"
    """Logical, and never placed: only the simulator runs it, free of the chip's sizes, dtypes and sync.

    Elements are read and written anywhere, and each access is checked. `select`, `and` and `or` read only
    what decides them. A `Parallel` region is a nest of plain loops, which may hold any statement.
    """


@dataclass(frozen=True, slots=True)
class Statement(Node):
    location: Location | None = field(default=None, kw_only=True, compare=False)


Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class Assign(Statement):
    """Set a variable. In a region each element has its own, which does not outlive the region."""

    target: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Call(Statement):
    """Run an instruction of the instruction table. None stands for an optional operand that is left out."""

    op: str
    operands: tuple[Operand | None, ...] = ()
    attributes: tuple[tuple[str, Attribute], ...] = ()
    result: Var | None = None
    scopes: Scopes | None = field(default=None, kw_only=True, compare=False, repr=False)
    """For a `breakpoint`, the user's names. The text form leaves them out."""


@dataclass(frozen=True, slots=True)
class For(Statement):
    """Python's `for var in range(start, stop, step)`. The bounds are read once.

    With `stages` above one, transfers of one iteration may overlap the work of the one before.
    """

    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    stages: int = 1
    private: tuple[str, ...] = ()
    """The names of buffers that each iteration finds undefined, even if it writes only a part of them."""


@dataclass(frozen=True, slots=True)
class While(Statement):
    condition: Expr
    body: Block


@dataclass(frozen=True, slots=True)
class If(Statement):
    condition: Expr
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True, slots=True)
class Break(Statement):
    pass


@dataclass(frozen=True, slots=True)
class Continue(Statement):
    pass


@dataclass(frozen=True, slots=True)
class Return(Statement):
    """End this core."""


@dataclass(frozen=True, slots=True)
class Section(Statement):
    """Code for one kind of core. Code outside sections runs on all; without sections, cores are vector cores."""

    unit: Unit
    body: Block


@dataclass(frozen=True, slots=True)
class Axis(Node):
    """An axis of a region: `var` runs from 0 to `extent`, which is never negative or above `capacity`."""

    var: Var
    extent: Expr
    capacity: int


@dataclass(frozen=True, slots=True)
class Parallel(Statement):
    """A region of per-element code, made of `Assign`, `Store` and `Reduce`. Elements do not depend on each other."""

    axes: tuple[Axis, ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Store(Statement):
    """Write one element, unless `mask` is false. Outside a region, only arrays can be written this way.

    With `atomic`, the value is added to what a GM tensor holds.
    """

    base: Indexable
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    atomic: bool = False


@dataclass(frozen=True, slots=True)
class Reduce(Statement):
    """In a region, combine `value` over those of the last two axes that `indices` do not use.

    `op` is `sum`, `prod`, `max` or `min`. With `accumulate`, what the element held joins in.
    """

    base: Tensor | Buffer
    indices: tuple[Expr, ...]
    value: Expr
    op: str
    accumulate: bool = False


@dataclass(frozen=True, slots=True)
class Atomic(Statement):
    """Combine `value` into one element, in one step that other cores cannot split. Reference level only.

    `op` is `add`, `max`, `min`, `and`, `or` or `xor`. `result` gets what the element held, or zero if `mask` is false.
    """

    op: str
    base: Tensor | Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    result: Var | None = None


@dataclass(frozen=True, slots=True)
class Threads(Statement):
    """A region that `count` threads run, in any order from one `Barrier` to the next.

    `var` is the thread's number. Each thread has its own copy of the `private` buffers, and of the variables
    that threads assign, which start at zero and do not outlive the region. In a placed kernel this is the 950's
    SIMT unit: it has no barriers or buffers, and reaches memory through instructions that are declared for it.
    """

    var: Var
    count: int
    body: Block
    private: tuple[Buffer, ...] = ()


@dataclass(frozen=True, slots=True)
class Barrier(Statement):
    """All threads of the region meet, `body` runs once for them all, and they go on.

    It is a fault if only some come here, or if they disagree on a variable that `body` reads.
    """

    body: Block = ()


@dataclass(frozen=True, slots=True)
class VectorFunction(Statement):
    """A region of the 950's vector unit, whose instructions work on `Register`s. Placed level only."""

    body: Block


@dataclass(frozen=True, slots=True)
class Workspace(Node):
    """GM that the launch provides, undefined at the start. The host works out its `size` in bytes."""

    pointer: Pointer
    size: Expr


@dataclass(frozen=True, slots=True)
class UserSync:
    """The part of a logical kernel's sync that its author writes, and that passes therefore leave out.

    Passes still order all other memory, and the instructions that one line of the author's expands to.
    """

    groups: tuple[tuple[str, ...], ...]
    """The names of the pointers and buffers whose uses the author orders across pipes.

    The author knows that the members of one group may share bytes, and orders them against each other too.
    """
    within_pipes: frozenset[Pipe] = frozenset()
    """The pipes on which the author also writes the barriers between their uses."""
    scalar_flags: bool = True
    """Whether the author also orders the scalar pipe against V, MTE2 and MTE3."""


@dataclass(frozen=True, slots=True)
class Kernel(Node):
    """A program for `block_dim` blocks.

    The host runs `tiling` before each launch. `block_dim`, the workspaces and the body can read its
    variables, which like the parameters are constant from then on.
    """

    name: str
    level: Level
    params: tuple[Pointer | Var, ...]
    body: Block
    block_dim: Expr = ONE
    tiling: tuple[Assign, ...] = ()
    workspaces: tuple[Workspace, ...] = ()
    location: Location | None = field(default=None, compare=False)
    user_sync: UserSync | None = None

    @property
    def scalar_params(self) -> tuple[Var, ...]:
        return tuple(param for param in self.params if isinstance(param, Var))

    @property
    def pointers(self) -> tuple[Pointer, ...]:
        """The pointer parameters, and then the workspaces."""
        params = (param for param in self.params if isinstance(param, Pointer))
        return (*params, *(workspace.pointer for workspace in self.workspaces))
