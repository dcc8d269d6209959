"""The form that the passes work on: maps over tiles, in loops and branches.

A lane is a `Counter` whose values are all worked on at once. It becomes an axis of a tile.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from npu_core.diagnostics import Diagnostic
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.algebra import conjuncts, simplified
from npu_tilelang_migrate.migrate.symbolic.injectivity import undetermined
from npu_tilelang_migrate.migrate.symbolic.meta import Counter

N = TypeVar("N")

REDUCTIONS = {"sum": "add", "max": "max", "min": "min"}
"""For each reduction, the operation that combines two values."""
PRIVATE = ("let", "var", "local")
"""The scopes of the buffers that are private to a thread."""
EXCHANGE = "exchange"
"""The scope of the buffers through which the threads of a warp hand each other values."""
UNMASKED = ("let", EXCHANGE)
"""The scopes in which idle lanes may write too, since nothing that counts reads what they leave."""


class TileIndex(Counter):
    """An axis of the grid that the migrator adds, to count the tiles that it has cut an axis into."""


@dataclass(frozen=True, eq=False)
class Map(m.Statement):
    """`target = value` for all values of the lanes where the mask holds.

    All reads come before any write, except that lanes which update the same element do so one after the other.
    """

    target: m.Load
    value: m.Scalar
    lanes: tuple[Counter, ...] = ()
    mask: tuple[m.Scalar, ...] = ()
    op: str = ""
    """`atomic`, `gemm` or a reduction, which join the lanes that the target lacks; or `cumsum` along the last."""
    clear: m.Scalar = False
    """Whether a reduction or a GEMM drops what the target held."""
    reverse: bool = False
    keeps_nan: bool = False
    """Whether NaN wins in a reduction to an extreme."""

    @property
    def joined(self) -> list[Counter]:
        """The lanes whose elements meet."""
        if self.op == "cumsum":
            return [self.lanes[-1]]
        return [lane for lane in self.lanes if not mentions(self.target, lane)]

    @property
    def colliding(self) -> list[Counter]:
        """The lanes that the target has, but of which two values may name one element, as in `total[i // 8]`."""
        own = [lane for lane in self.lanes if mentions(self.target, lane)]
        return undetermined(self.target.starts, own)

    @property
    def overwrites(self) -> bool:
        """Whether it leaves nothing of what the elements that it names held."""
        return not self.mask and (self.op in ("", "cumsum") or self.clear is True)


@dataclass(frozen=True, eq=False)
class For(m.Statement):
    counter: Counter
    body: m.Block
    stages: int = 1


@dataclass(eq=False)
class MapProgram:
    """One launch. The passes change it in place."""

    grid: list[Counter]
    body: m.Block
    threads: list[Counter] = field(default_factory=list)
    assumptions: list[m.Scalar] = field(default_factory=list)
    """What must hold of the factory's arguments."""
    changes: list[str] = field(default_factory=list)
    """What the passes did, in sentences for the report."""
    notes: list[Diagnostic] = field(default_factory=list)


def lane(name: str, extent: m.Scalar) -> Counter:
    return Counter(name, m.INT32, m.Role.THREAD, extent=extent)


def is_lane(var: object) -> bool:
    return isinstance(var, Counter) and var.role is m.Role.THREAD


def is_global(memory: m.Buffer | m.Load) -> bool:
    return memory.buffer.scope == "global"


def unique(items: Any) -> list[Any]:
    """The items in order, without those that are the same object as an earlier one."""
    return list({id(item): item for item in items}.values())


def among(item: object, items: Any) -> bool:
    return any(item is other for other in items)


def mentions(tree: object, var: m.Var) -> bool:
    return among(var, m.find(tree, m.Var))


def lanes_in(tree: object) -> list[Counter]:
    return unique(filter(is_lane, m.find(tree, Counter)))


def maps(tree: object) -> list[Map]:
    return list(m.find(tree, Map))


@functools.lru_cache(maxsize=4096)  # The passes ask again for each lane and each buffer.
def _loads_of(step: Map) -> tuple[m.Load, ...]:
    loads = tuple(m.find((step.value, step.mask, step.target.starts, step.clear), m.Load))
    return (*loads, step.target) if step.op not in ("", "cumsum", "atomic") and step.clear is not True else loads


def reads(tree: object) -> Iterator[m.Load]:
    """The elements that are read, those that a reduction adds to among them."""
    if isinstance(tree, Map):
        yield from _loads_of(tree)
    elif isinstance(tree, For):
        yield from reads((tree.counter.extent, tree.body))
    elif isinstance(tree, m.If):
        yield from reads((tree.condition, tree.body, tree.otherwise))
    elif isinstance(tree, tuple | list):
        for part in tree:
            yield from reads(part)
    else:
        yield from m.find(tree, m.Load)


def accesses(tree: object) -> list[m.Load]:
    return [*reads(tree), *(step.target for step in maps(tree))]


def read_in(tree: object) -> set[m.Buffer]:
    return {load.buffer for load in reads(tree)}


def written_in(tree: object) -> set[m.Buffer]:
    return {step.target.buffer for step in maps(tree)}


def rewrite(tree: N, change: Callable[[Any], Any]) -> N:
    """Give every statement, expression and buffer to `change`, its parts first."""

    def visit(node: Any) -> Any:
        if isinstance(node, m.Op):
            args = tuple(map(visit, node.args))
            return change(node if all(map(operator.is_, args, node.args)) else m.Op(node.op, args, node.dtype))
        if isinstance(node, m.Load):
            buffer, starts = change(node.buffer), tuple(map(visit, node.starts))
            is_same = buffer is node.buffer and all(map(operator.is_, starts, node.starts))
            return change(node if is_same else m.Load(buffer, starts))
        if isinstance(node, (m.Expr, m.Buffer)):
            return change(node)
        if isinstance(node, (tuple, list)):
            return type(node)(map(visit, node))
        if isinstance(node, (m.Statement, m.Slice)):
            parts = {name: visit(part) for name, part in vars(node).items() if name not in ("location", "node")}
            return change(dataclasses.replace(node, **parts))
        return {key: visit(part) for key, part in node.items()} if isinstance(node, dict) else node

    made: N = visit(tree)
    return made


def substituted(tree: N, values: Mapping[Any, Any]) -> N:
    """Replace variables or buffers in a tree."""
    by_identity = {id(old): new for old, new in values.items()}
    return rewrite(tree, lambda node: by_identity.get(id(node), node))


def written_out(tree: N) -> N:
    """Replace each variable in a tree by its value."""
    return rewrite(
        tree, lambda node: written_out(node.value) if isinstance(node, m.Var) and node.value is not None else node
    )


def replaced(tree: N, old: m.Scalar, new: m.Scalar) -> N:
    """Replace by `new` every expression that is written like `old`."""
    return rewrite(tree, lambda node: new if m.same(node, old) else node)


def each_statement(block: m.Block, change: Callable[[m.Statement], m.Statement | m.Block]) -> m.Block:
    """Replace each statement by one or several, inner ones first."""
    made: list[m.Statement] = []
    for statement in block:
        found = change(with_blocks(statement, lambda inner: each_statement(inner, change)))
        made += found if isinstance(found, tuple) else [found]
    return tuple(made)


def without(block: m.Block, statements: Collection[m.Statement]) -> m.Block:
    return each_statement(block, lambda statement: () if statement in statements else statement)


def with_blocks(statement: m.Statement, change: Callable[[m.Block], m.Block]) -> m.Statement:
    if isinstance(statement, m.If):
        return dataclasses.replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    return dataclasses.replace(statement, body=change(statement.body)) if isinstance(statement, For) else statement


def normalised(block: m.Block) -> m.Block:
    """Simplify the expressions, and remove the statements that are sure not to run."""

    def tidy(statement: m.Statement) -> m.Statement | m.Block:
        if isinstance(statement, m.If):
            test = simplified(statement.condition)
            if not isinstance(test, m.Expr):
                return statement.body if test else statement.otherwise
            return dataclasses.replace(statement, condition=test) if statement.body or statement.otherwise else ()
        if isinstance(statement, Map):
            mask = tuple(dict.fromkeys(part for test in statement.mask for part in conjuncts(simplified(test))))
            if not all(isinstance(test, m.Expr) for test in mask):
                return ()
            target, lanes = simplified(statement.target), tuple(unique(filter(is_lane, statement.lanes)))
            assert isinstance(target, m.Load)
            return dataclasses.replace(
                statement, target=target, value=simplified(statement.value), mask=mask, lanes=lanes
            )
        return () if isinstance(statement, For) and not statement.body else statement

    return each_statement(block, tidy)


def unused_lets(*trees: object) -> set[m.Statement]:
    uses = collections.Counter(map(id, m.find(trees, m.Var)))
    return {let for let in m.find(trees, m.Let) if uses[id(let.var)] == 1}


def without_dead_code(block: m.Block) -> m.Block:
    """Remove the buffers and variables that nothing reads."""
    while True:
        dead, read = unused_lets(block, [loop.counter.extent for loop in m.find(block, For)]), read_in(block)
        dead |= {step for step in maps(block) if not is_global(step.target) and step.target.buffer not in read}
        if not dead:
            return block
        block = normalised(without(block, dead))
