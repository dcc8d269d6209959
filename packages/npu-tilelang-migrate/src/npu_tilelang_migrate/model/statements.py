"""Statements and kernels. Macros are inlined, and branches that are decided at compile time are gone."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from npu_core.diagnostics import Location
from npu_tilelang_migrate.model.buffers import Buffer, Load, Memory, Slice
from npu_tilelang_migrate.model.expressions import Expr, Op, Scalar, Unknown, Var

if TYPE_CHECKING:
    from npu_tilelang_migrate.reader.names import Instruction

N = TypeVar("N")


BREAKPOINT = "breakpoint()"
"""The name of the empty `Scope` that a call of `breakpoint()` becomes."""


@dataclass(frozen=True, eq=False)
class Scopes:
    """What the names of each function in a chain of macro calls stand for, innermost first. Only debuggers look."""

    frames: tuple[Mapping[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Statement:
    location: Location | None = field(default=None, kw_only=True)
    node: ast.AST | None = field(default=None, kw_only=True, repr=False)
    """The source that it was read from."""
    scopes: Scopes | None = field(default=None, kw_only=True, repr=False)


Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Let(Statement):
    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """`A[i, j] = value`. `+=` and its kin are written out. A variable of `T.alloc_var` is a buffer of one element."""

    target: Load
    value: Scalar


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """A `T.*` instruction. `arguments` has every parameter by name, defaults too."""

    name: str
    """The name as it was written, such as `vadd` or `tile.add`."""
    instruction: Instruction
    arguments: Mapping[str, Any]
    local_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each parameter, the kernel's own variables that its argument was written with."""

    @property
    def main_name(self) -> str:
        """The name, or for one of npuir's aliases such as `npuir_add`, the name that it stands for."""
        return self.instruction.name if self.name.startswith("npuir_") else self.name

    @property
    def is_self_copy(self) -> bool:
        """Whether it is `T.copy(x, x)` of a whole buffer on the chip."""
        source, target, size = map(self.arguments.get, ("src", "dst", "size"))
        is_local = isinstance(source, Buffer) and source.scope != "global"
        return self.name == "copy" and is_local and source is target and not size

    def operands(self) -> tuple[tuple[Any, ...], tuple[Memory, ...]]:
        """The sources and the results among the arguments, as the instruction declares them."""
        given = dict(self.arguments)
        written: list[Any] = []
        match self.instruction.writes:
            case str(parameter):
                result = given.pop(parameter)
                result = next(iter(given.values()), None) if result is None else result
                written = list(result) if isinstance(result, tuple) else [result]
            case (parameter, str(other)):
                written = [given.pop(parameter), given.pop(other)]
            case (parameter, int(position)) if len(values := given[parameter]) >= -position:
                given[parameter], written = values[:position], [values[position]]
        return tuple(given.values()), tuple(value for value in written if isinstance(value, Memory))


@dataclass(frozen=True, eq=False)
class Axis:
    var: Var
    start: Scalar
    stop: Scalar
    step: Scalar = 1


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """A nest of loops, outermost axis first."""

    kind: str
    """`serial`, `unroll`, `vectorized`, `Parallel`, `Pipelined`, `thread_binding` or a dialect's own."""
    axes: tuple[Axis, ...]
    body: Block
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class While(Statement):
    condition: Scalar
    body: Block


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expr
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True, eq=False)
class Jump(Statement):
    kind: str
    """`break`, `continue` or `return`."""


@dataclass(frozen=True, eq=False)
class Scope(Statement):
    """A `with` block other than the launch, such as `T.Scope("Cube")`."""

    name: str
    arguments: Mapping[str, Any]
    body: Block


@dataclass(frozen=True, eq=False)
class Launch(Statement):
    """`with T.Kernel(...)`. `vars` has one for each axis of the grid; an NPU grid of one axis adds the subblock."""

    grid: tuple[Scalar, ...]
    vars: tuple[Var, ...]
    body: Block
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords, such as `threads` and `is_npu`."""
    local_names: tuple[str, ...] = ()
    """The kernel's own variables that the grid was written with."""


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    dialect: str
    params: tuple[Buffer | Var, ...]
    """What the caller passes, or `out_idx` stands for."""
    body: Block
    """`Launch`es, and the `Let`s and `Allocate`s of the host around them."""
    allocated: tuple[Buffer, ...] = ()
    """Tensors that the launch makes: those of `T.empty` and `T.alloc_global`."""
    returns: Buffer | tuple[Buffer, ...] | None = None
    location: Location | None = None
    node: ast.FunctionDef | None = field(default=None, repr=False)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of `T.func_attr`."""

    @property
    def launches(self) -> list[Launch]:
        return [statement for statement in self.body if isinstance(statement, Launch)]


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of a block, nested ones too, in the order of the text."""
    return find(block, Statement)


def head(statement: Statement) -> list[Any]:
    """What a statement holds, apart from the statements inside it."""
    return [value for name, value in vars(statement).items() if name not in ("body", "otherwise")]


def inside(statement: Statement) -> Block:
    """The statements that one holds directly, those of both arms of a branch."""
    return (*getattr(statement, "body", ()), *getattr(statement, "otherwise", ()))


def contains(tree: object, kind: type) -> bool:
    return next(find(tree, kind), None) is not None


def first_unknown(tree: object) -> Unknown | None:
    return next(find(tree, Unknown), None)


def is_known(tree: object) -> bool:
    """Whether a value holds nothing unknown."""
    return not contains(tree, Unknown)


def find(tree: object, kind: type[N]) -> Iterator[N]:
    """Every node of one kind in statements, expressions and collections of them, parents first.

    It enters neither the shape of a buffer nor the value of a variable.
    """
    pending, ways = [tree], _TO_STATEMENTS if issubclass(kind, Statement) else _TO_ALL
    while pending:
        if isinstance(item := pending.pop(), kind):
            yield item
        if (parts := ways[type(item)]) is not None:
            pending += parts(item)


_Parts: TypeAlias = Callable[[Any], Iterable[Any]] | None
"""What gives the parts of a node, last first. A leaf has None."""


class _PartsByClass(dict[type, _Parts]):
    """One look-up costs less than a test for each class of node."""

    def __init__(self, choose: Callable[[type], _Parts]) -> None:
        self._choose = choose

    def __missing__(self, kind: type) -> _Parts:
        return self.setdefault(kind, self._choose(kind))


def _statements_of(kind: type) -> _Parts:
    """No expression holds a statement, so a search for statements passes over nearly all nodes."""
    if issubclass(kind, Statement):
        return (lambda node: inside(node)[::-1]) if "body" in kind.__dataclass_fields__ else None
    return _parts_of(kind) if issubclass(kind, tuple | list | dict) else None


def _parts_of(kind: type) -> _Parts:
    if issubclass(kind, tuple | list):
        return reversed
    if issubclass(kind, dict):
        return lambda mapping: reversed(mapping.values())
    if issubclass(kind, Op):
        return lambda op: op.args[::-1]
    if issubclass(kind, Load):
        return lambda load: (*load.starts[::-1], load.buffer)
    return (lambda node: [*vars(node).values()][::-1]) if issubclass(kind, Statement | Axis | Slice) else None


_TO_ALL, _TO_STATEMENTS = _PartsByClass(_parts_of), _PartsByClass(_statements_of)
