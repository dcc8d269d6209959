"""The form in which an instruction is declared."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from npu_core.chips import Arch, Chip, Pipe, Space
from npu_core.ir import Apply, Attribute, DType, Expr, Threads, VectorFunction, cast

if TYPE_CHECKING:
    from npu_core.ops.binding import Bound


class Access(enum.StrEnum):
    """What an instruction does to an operand. The simulator's `npu::Use` lists the same names."""

    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    """Read, then written. Writing only a part of the window counts as this too."""
    ATOMIC = "atomic"
    """Added to, in one step that other cores cannot split."""
    SCRATCH = "scratch"
    """Left undefined."""
    VALUE = "value"
    """A scalar, never memory."""


class Footprint(enum.Enum):
    """Which window of an operand is touched, given the valid shape of the instruction's `domain` operand."""

    SAME = enum.auto()
    TRANSPOSED = enum.auto()
    REDUCED = enum.auto()
    """One element along the attribute `axis`."""
    OWN = enum.auto()
    """The operand's own valid shape."""
    ADDRESSED = enum.auto()
    """Bytes at offsets from the tile's start, which may leave it. The meaning checks and announces each access."""


class Spread(enum.StrEnum):
    """Which results an undefined source element spoils. The simulator's `npu::Spread` lists the same names."""

    ELEMENT = "element"
    """The one at its place, or all that it is broadcast to."""
    TRANSPOSE = "transpose"
    REDUCE = "reduce"
    """The one that its row or column is reduced to."""
    SELECT = "select"
    """As ELEMENT, but a source counts only where the mask picks it."""
    MATMUL = "matmul"
    """Its row for the left factor, its column for the right one."""
    ROW = "row"
    """All of its row, or all rows if the two differ in their number."""
    GATHER = "gather"
    """Those that take it. The sources are the table, and then indices of elements or offsets of 32-byte blocks."""
    SCATTER = "scatter"
    """The one that it is sent to. The sources are the values, and then their indices."""
    TAKE = "take"
    """Those that take it. The sources are a table with one row, or one for each row, and then indices of columns."""
    SCAN = "scan"
    """The one at its place, and all that follow it along the attribute `axis`."""
    ALL = "all"
    NONE = "none"


@dataclass(frozen=True)
class Port:
    """One operand of an instruction."""

    name: str
    access: Access | Callable[[Mapping[str, Attribute]], Access] = Access.READ
    """It may depend on the attributes."""
    footprint: Footprint = Footprint.SAME
    dtype: DType | Literal["main", "integer", "any"] = "main"
    """All `main` operands have one dtype, which `Instruction.dtypes` must list."""
    spaces: frozenset[Space] = frozenset({Space.UB})
    scalar: bool = False
    """Whether a scalar may stand for the tile."""
    broadcast: bool = False
    """Whether a row or a column may."""
    optional: bool = False
    variadic: bool = False
    """Whether this last port takes all the remaining operands."""
    register: bool = False
    """Whether it takes a register, in place of memory."""
    fractals: bool = False
    """Whether it takes a window of an NZ tensor."""


@dataclass(frozen=True)
class Option:
    """An attribute: a compile-time argument. Without a default it is required."""

    default: Attribute | None = None
    choices: tuple[Attribute, ...] = ()


SWITCH = Option(False, (False, True))
AXIS = Option(None, (0, 1))

Code: TypeAlias = "str | Callable[[Bound], str]"
"""C++ in which `$port` stands for an operand, `$T` for the main dtype and `$T_port` for an operand's."""

Spelling: TypeAlias = "str | Callable[[Bound, Chip], str | None]"
"""An instruction on one device target: a template with the words of `Code`, or a function that picks one for a call.

For a call that it cannot write, the function returns None or raises `NoSpellingError` with the reason.
"""


@dataclass(frozen=True)
class Lanes:
    """An elementwise meaning: a C++ expression over host vectors, which is then rounded to the result's dtype.

    Floats arrive as f32 lanes, narrow integers as i32 lanes and masks as i32 lanes of 0 or -1. `$row`
    and `$col` are the lanes' coordinates. The simulator fuses such instructions with their neighbours.
    """

    code: Code


@dataclass(frozen=True)
class Fold:
    """A reduction along the attribute `axis`, by a C++ class with `identity` and `combine`."""

    combiner: str


@dataclass(frozen=True)
class Copy:
    """The bits of `src` become those of `dst`. `unless` gives other code where the options call for it."""

    unless: Callable[[Bound], str | None] = lambda bound: None
    transposed: bool = False


@dataclass(frozen=True)
class Native:
    """Any other meaning: a C++ statement, or an expression if the instruction has a result.

    Memory operands are `npu::Window`s whose bounds have been checked, a missing one is `nullptr` and
    attributes are literals. `core` is the running `npu::Core` and `$site` is this statement.
    A register is an `npu::Register` of `<npu/registers.h>`.
    """

    code: Code
    definition: str = ""
    """C++ that `code` needs at file scope."""


class Ordering(enum.Enum):
    """What an instruction has to do with the order of others."""

    NONE = enum.auto()
    PIPES = enum.auto()
    """It orders pipes of one core, and touches no data."""
    CORES = enum.auto()
    """Other cores may run, and may write this core's memories, before it ends."""


@dataclass(frozen=True)
class Instruction:
    """All that is known of one instruction. Verifier, passes, targets, sanitizer, docs and tests read it."""

    name: str
    doc: str
    ports: tuple[Port, ...]
    pipe: Pipe | Callable[[Bound], Pipe] = Pipe.V
    dtypes: Mapping[Arch, frozenset[DType]] | None = None
    """The main dtypes on each generation of chips that has the instruction. None means any, on all."""
    options: Mapping[str, Option] = field(default_factory=dict)
    domain: str = "dst"
    """The port whose valid shape the footprints follow."""
    has_result: bool = False
    spread: Spread = Spread.ELEMENT
    ordering: Ordering = Ordering.NONE
    regions: tuple[type[VectorFunction | Threads], ...] = ()
    """The regions of a placed kernel in which alone it stands. Others stand there only if they take just scalars."""
    meaning: Lanes | Fold | Copy | Native | None = None
    header: Path | None = None
    """A C++ file that the meaning needs."""
    expand: Callable[..., Expr] | None = None
    """For a function that no chip has: the same in other elementwise instructions. It has no `meaning`."""
    reference: Callable[..., Any] | None = None
    """The result in torch, from the sources in order and the attributes as keywords."""
    spelling: Mapping[str, Spelling] = field(default_factory=dict)
    """How each device target writes it, by the target's name."""
    spelling_headers: Mapping[str, Path] = field(default_factory=dict)
    """A file that the spelling needs, by the target's name."""
    check: Callable[[Bound, Chip], None] | None = None
    """Further rules. It raises `InvalidKernelError` or `UnsupportedError`."""

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.meaning, Lanes) or self.expand is not None

    def accepts(self, dtype: DType, chip: Chip) -> bool:
        return self.dtypes is None or dtype in self.dtypes.get(chip.arch, ())

    def of_scalars(self, node: Apply) -> Expr:
        """The expansion for the scalar unit. Expansions are written for f32, so narrower floats go through that."""
        assert self.expand is not None
        return cast(self.expand(*(cast(a, DType.F32) if a.dtype.is_float else a for a in node.args)), node.dtype)
