"""The text of a ported kernel's body."""

from __future__ import annotations

import ast
import itertools
import keyword
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.buffers import allocations
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, SymbolicFloat, is_python
from npu_tilelang_migrate.migrate.symbolic.printer import Printer, fresh_name
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.launches import CORE
from npu_tilelang_migrate.migrate.variants import Variant
from npu_tilelang_migrate.migrate.write.comments import Comments
from npu_tilelang_migrate.migrate.write.text import indented


def body_lines(variant: Variant, language: str, comments: Comments) -> list[str]:
    """The lines of a ported kernel's body. `language` is the file's name for `tilelang.language`."""
    return _Writer(variant, language, comments).launch()


def origin_of(variant: Variant, written: ast.FunctionDef, line: int) -> m.Buffer | m.Statement | None:
    """What was written at a line of the function that `body_lines` went into.

    Its launch has one statement for each buffer that no loop allocates, and then one for each of the variant's.
    """
    origins: list[m.Buffer | m.Statement] = [*_outer_buffers(variant.body), *m.walk(variant.body)]
    launch = written.body[-1]
    count = sum(isinstance(node, ast.stmt) and launch.lineno < node.lineno <= line for node in ast.walk(launch))
    return origins[count - 1] if 0 < count <= len(origins) else None


def _outer_buffers(body: m.Block) -> list[m.Buffer]:
    inner = {statement.buffer for statement in m.find(body, m.Allocate)}
    return [buffer for buffer in allocations(body) if buffer not in inner]


class _Writer:
    def __init__(self, variant: Variant, language: str, comments: Comments) -> None:
        self._variant, self._T, self._comments, self._print = variant, language, comments, Printer(language)
        self._buffers = allocations(variant.body)
        seen = [variant.body, variant.blocks, variant.original.params, [buffer.shape for buffer in self._buffers]]
        texts = [meta.text for meta in m.find(seen, Meta)]
        typed: list[m.Buffer | m.Expr] = [*m.find(seen, m.Buffer), *m.find(seen, m.Expr)]
        texts += [value.dtype.variable for value in typed if isinstance(value.dtype, SymbolicFloat)]
        outer = [var.name for var in m.find(seen, m.Var) if var.role in (m.Role.SYMBOL, m.Role.PARAMETER)]
        used = (node for text in (*texts, *outer, language) for node in ast.walk(ast.parse(text)))
        self._taken = {node.id for node in used if isinstance(node, ast.Name)}
        self._taken |= {"_", "bool", "float", "abs", *(param.name for param in variant.original.params)}
        self._names: dict[int, m.Var] = {}

    def _fresh(self, stem: str) -> str:
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) and stem != "_" else "index"
        return fresh_name(stem, self._taken)

    def _bind(self, var: m.Var) -> str:
        self._names[id(var)] = m.Var(self._fresh(var.name), var.dtype)
        return self._names[id(var)].name

    def _text(self, value: object) -> str:
        return self._print(nodes.rewrite(value, lambda node: self._names.get(id(node), node)))

    def launch(self) -> list[str]:
        variant, core = self._variant, self._bind(CORE)
        launch = variant.original.launches[0]
        lines = self._comments.up_to(launch.location)
        lines.append(f"with {self._T}.Kernel({self._text(variant.blocks)}, is_npu=True) as ({core}, _):")
        leading = list(itertools.takewhile(lambda statement: isinstance(statement, m.Allocate), launch.body))
        inner = self._comments.up_to(leading[-1].location) if leading else []
        for buffer in sorted(self._buffers, key=lambda buffer: buffer.location is None):
            buffer.name = self._fresh(buffer.name)
        inner += map(self._allocation, _outer_buffers(variant.body))
        body = list(self._block(variant.body)) or ["pass"]
        if inner:
            inner.append("")
        return lines + indented([*inner, *body, *self._comments.rest()])

    def _allocation(self, buffer: m.Buffer) -> str:
        return f"{buffer.name} = {self._T}.alloc_{buffer.scope}({self._text(buffer.shape)}, {self._text(buffer.dtype)})"

    def _block(self, block: m.Block) -> Iterator[str]:
        """The lines of a block. Its names go out of scope with it, so that the next block can use them again."""
        outer = set(self._taken)
        for statement in block:
            yield from self._comments.up_to(statement.location)
            yield from self._statement(statement)
        self._taken = outer

    def _statement(self, statement: m.Statement) -> Iterator[str]:
        match statement:
            case PortCall(name, args=args, options=options):
                if statement.is_self_copy:
                    yield "# This moves nothing. Without it, npuir loses the write when the block ends."
                given = [*map(self._text, args), *(f"{key}={self._text(value)}" for key, value in options.items())]
                yield f"{self._T}.{name}({', '.join(given)})"
            case m.Allocate(buffer):
                yield self._allocation(buffer)
            case m.Let(var, value):
                text = self._text(value)
                yield f"{self._bind(var)} = {text}"
            case m.Store(target, value):
                yield f"{self._text(target)} = {self._text(value)}"
            case Serial(counter, body, stages, extent):
                over = (
                    f"serial({self._text(extent)})"
                    if stages == 1
                    else f"Pipelined({self._text(extent)}, num_stages={stages})"
                )
                name = self._bind(counter)
                yield f"for {name} in {self._T}.{over}:"
                yield from indented(list(self._block(body)))
                self._taken.discard(name)
            case m.If(condition, body, otherwise):
                yield from self._branch(condition, body, otherwise)

    def _branch(self, condition: m.Expr, body: m.Block, otherwise: m.Block) -> Iterator[str]:
        if not body:
            condition, body, otherwise = m.apply("logical_not", condition), otherwise, ()
        is_loose = is_python(condition) and any(part.dtype != m.BOOL for part in _truths(condition))
        yield f"if bool({self._text(condition)}):" if is_loose else f"if {self._text(condition)}:"
        yield from indented(list(self._block(body)))
        rest = list(self._block(otherwise))
        if len(otherwise) == 1 and isinstance(otherwise[0], m.If) and rest[0].startswith("if "):
            yield from (f"el{rest[0]}", *rest[1:])
        elif rest:
            yield from ("else:", *indented(rest))


def _truths(condition: m.Expr) -> Iterator[m.Expr]:
    """What Python may give as the value of a condition."""
    if isinstance(condition, m.Op) and condition.op in ("logical_and", "logical_or"):
        yield from (part for arg in condition.args if isinstance(arg, m.Expr) for part in _truths(arg))
    else:
        yield condition
