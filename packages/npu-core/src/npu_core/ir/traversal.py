"""Walking and rewriting nodes."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from npu_core.chips import Unit
from npu_core.ir.expr import Apply, Expr, Node, Var, apply
from npu_core.ir.expr import cast as convert
from npu_core.ir.statements import (
    Assign,
    Atomic,
    Barrier,
    Block,
    Call,
    For,
    If,
    Kernel,
    Parallel,
    Section,
    Statement,
    Threads,
    VectorFunction,
    While,
)

_WithBody = For | While | Section | Parallel | Threads | Barrier | VectorFunction
N = TypeVar("N", bound=Node)
S = TypeVar("S", bound=Statement)
Tree = TypeVar("Tree", bound=Node | tuple[Any, ...])


_LEAF_TYPES = re.compile(
    r"(str|int|bool|float|None|DType|Space|Layout|Level|Unit|Location|Scopes|Attribute|tuple|\W)+|Literal.*"
)


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    """The fields of a class that can hold nodes."""
    fields = dataclasses.fields(kind) if issubclass(kind, Node) else ()
    return tuple(field.name for field in fields if not _LEAF_TYPES.fullmatch(str(field.type)))


def find(tree: Node | tuple[Any, ...] | None, kind: type[N]) -> Iterator[N]:
    """Every node of one kind in `tree`, itself included, parents first."""
    pending: list[Any] = [tree]
    while pending:
        item = pending.pop()
        exact: Any = type(item)
        if exact is tuple:
            pending += item[::-1]
            continue
        if isinstance(item, kind):
            yield item
        for name in _field_names(exact)[::-1]:
            pending.append(getattr(item, name))


def rewrite(tree: Tree, change: Callable[[Node], Node]) -> Tree:
    """Rebuild `tree` with `change` applied to each node, children first. Expressions are folded again."""

    def visit(item: Any) -> Any:
        if isinstance(item, tuple):
            rebuilt = tuple(map(visit, item))
            return item if all(new is old for new, old in zip(rebuilt, item, strict=True)) else rebuilt
        if not isinstance(item, Node):
            return item
        fields = {name: getattr(item, name) for name in _field_names(cast(Any, type(item)))}
        changed = {name: new for name, old in fields.items() if (new := visit(old)) is not old}
        if changed and isinstance(item, Apply) and item.op != "bitcast":
            args = changed["args"]
            return change(convert(args[0], item.dtype) if item.op == "cast" else apply(item.op, *args))
        return change(dataclasses.replace(cast(Any, item), **changed) if changed else item)

    return cast(Tree, visit(tree))


def substitute(tree: Tree, values: Mapping[Var, Expr]) -> Tree:
    return rewrite(tree, lambda node: values.get(node, node) if isinstance(node, Var) else node)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, _WithBody) else ()


def with_blocks(statement: Statement, blocks: Sequence[Block]) -> Statement:
    """The statement with other blocks directly inside it."""
    if isinstance(statement, If):
        return dataclasses.replace(statement, body=blocks[0], otherwise=blocks[1])
    if isinstance(statement, _WithBody):
        return dataclasses.replace(statement, body=blocks[0])
    return statement


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    return with_blocks(statement, [change(block) for block in blocks_of(statement)])


def without_blocks(statement: Statement) -> Statement:
    """The statement's own part: a loop with an empty body, or a branch with empty arms."""
    return with_blocks(statement, ((), ()))


def replace_statements(block: Block, kind: type[S], change: Callable[[S], Sequence[Statement]]) -> Block:
    """`block` with each outermost statement of one kind replaced by the statements that `change` gives for it."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, kind):
            result += change(statement)
        else:
            result.append(map_blocks(statement, functools.partial(replace_statements, kind=kind, change=change)))
    return tuple(result)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of a block, nested ones too, in the order of the text."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def calls(block: Block) -> Iterator[Call]:
    return (statement for statement in walk(block) if isinstance(statement, Call))


def assigned(block: Block) -> set[Var]:
    """The variables that running `block` may change."""
    found: set[Var] = set()
    for statement in walk(block):
        match statement:
            case Assign(target=var) | For(var=var) | Call(result=Var() as var):
                found.add(var)
            case Atomic(result=Var() as var) | Threads(var=var):
                found.add(var)
            case Parallel(axes=axes):
                found.update(axis.var for axis in axes)
    return found


def variables_read(statement: Statement) -> set[Var]:
    """The variables that a statement reads itself, leaving out the blocks inside it."""
    head = without_blocks(statement)
    mentions = list(find(head, Var))
    for target in assigned((head,)):
        mentions.remove(target)
    return set(mentions)


def read_before_assigned(block: Block, defined: set[Var]) -> set[Var]:
    """The variables that `block` may read before it assigns them. What it surely assigns joins `defined`."""
    found: set[Var] = set()
    for statement in block:
        found |= variables_read(statement) - defined
        targets = assigned((without_blocks(statement),))
        after = [defined | targets for _ in blocks_of(statement)]
        for inner, known in zip(blocks_of(statement), after, strict=True):
            found |= read_before_assigned(inner, known)
        if isinstance(statement, If):
            defined |= after[0] & after[1]
        elif not after:
            defined |= targets
    return found


def units(kernel: Kernel) -> frozenset[Unit]:
    """The kinds of core that a kernel runs on."""
    found = frozenset(statement.unit for statement in walk(kernel.body) if isinstance(statement, Section))
    return found or frozenset({Unit.VECTOR})
