"""The edits that put a ported kernel in the place of its original."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.migrate.symbolic.meta import is_python
from npu_tilelang_migrate.migrate.symbolic.printer import assertion, python
from npu_tilelang_migrate.migrate.variants import Choice, Ported, Variant, variants
from npu_tilelang_migrate.migrate.write import held_dtypes, strides
from npu_tilelang_migrate.migrate.write.body import body_lines
from npu_tilelang_migrate.migrate.write.comments import Comments
from npu_tilelang_migrate.migrate.write.text import (
    edited,
    first_line,
    header_end,
    header_lines,
    indented,
    last_line,
    replacing,
)

_CONDITIONAL = ("if_then_else", "select", "logical_and", "logical_or")


def definitions(ported: Ported, define: Callable[[Variant], list[str]]) -> list[str]:
    """Each variant's `T.prim_func` under its conditions, after what its factory works out for it."""
    if isinstance(ported, Variant):
        return [*ported.preparation, "", *define(ported)] if ported.preparation else define(ported)
    assert isinstance(ported, Choice)
    arms = ported.taken, ported.otherwise
    usable = [bool(variants(arm)) for arm in arms]
    if all(usable):
        taken, otherwise = (indented(definitions(arm, define)) for arm in arms)
        return [f"if {ported.condition}:", *taken, "", "else:", *otherwise]
    condition = ported.condition if usable[0] else f"not ({ported.condition})"
    check = assertion(condition, f"only the case {condition} is ported")
    return [check, *definitions(arms[usable[1]], define)]


def _own_macros(site: Site, ported: Ported) -> list[ast.FunctionDef]:
    """The macros in a kernel's factories that it has taken in, and that nothing else uses."""
    inlined = {source.node for variant in variants(ported) for source in variant.inlined}
    nested = [part for factory in site.builds[0].factories[:1] for part in ast.walk(factory) if part in inlined]
    macros = [part for part in nested if isinstance(part, ast.FunctionDef) and part.decorator_list]
    gone = {inner for node in (site.node, *macros) for inner in ast.walk(node)}
    rest = (part for factory in site.builds[0].factories[:1] for part in ast.walk(factory) if part not in gone)
    used = {part.id for part in rest if isinstance(part, ast.Name)}
    outermost = [
        macro
        for macro in macros
        if not any(macro in ast.walk(other) for other in (site.node, *macros) if other is not macro)
    ]
    return [] if any(macro.name in used for macro in macros) else outermost


def _header(site: Site, edits: tuple[Edit, ...]) -> list[str]:
    """The decorators, the signature and the docstring, after the edits to the annotations."""
    file, node = site.file, site.node
    if edits:
        file = edited(file, edits)
        node = next(one for one in file.nodes if isinstance(one, ast.FunctionDef) and one.lineno == node.lineno)
    return header_lines(file, node, first_line(node))


def factory_edits(site: Site, ported: Ported, language: str) -> Iterator[Edit]:
    file, node, macros = site.file, site.node, _own_macros(site, ported)
    end = header_end(file, node)
    ranges = [
        range(end + 1, last_line(file, node) + 1),
        *(range(first_line(one), last_line(file, one) + 1) for one in macros),
    ]

    originals = [variant.original for variant in variants(ported)]
    header = functools.cache(functools.partial(_header, site))  # It parses the file, and most variants share one.

    def define(variant: Variant) -> list[str]:
        body = body_lines(variant, language, Comments(file, ranges))
        attribute = held_dtypes.attribute_lines(variant.original, originals, language)
        annotations = tuple(strides.annotation_edits(node, variant.original, language))
        return header(annotations) + indented([*attribute, *body])

    yield replacing(file, node, definitions(ported, define))
    yield from strides.wrapper_edits(site, originals)
    for macro in macros:
        last = last_line(file, macro)
        yield Edit((first_line(macro), 0), (last + 1 + (not file.lines[last].strip()), 0), "")


def refusal_edit(site_node: ast.FunctionDef, file: SourceFile, refusal: Refusal, is_eager: bool) -> Edit:
    """The original stays for a person to port, behind an error that says why it must not run."""
    message = python(f"not ported to the NPU: {refusal.diagnostic.message}")
    if is_eager or not site_node.col_offset:
        line, indent = header_end(file, site_node) + 1, site_node.body[0].col_offset
    else:
        line, indent = first_line(site_node), site_node.col_offset
    return Edit((line, 0), (line, 0), f"{' ' * indent}raise NotImplementedError({message})\n")


def _always_used(block: m.Block) -> set[str]:
    """The buffers that a block names whatever its compile-time branches decide."""
    found = set[str]()
    for statement in block:
        if isinstance(statement, m.If) and is_python(statement.condition):
            found |= _always_used(statement.body) & _always_used(statement.otherwise)
        elif not any(is_python(op.args[0]) for op in m.find(m.head(statement), m.Op) if op.op in _CONDITIONAL):
            found |= {buffer.storage.name for buffer in m.find(m.head(statement), m.Buffer)}
            found |= _always_used(m.inside(statement))
    return found


def contiguous_edits(site: Site, kernels: list[m.Kernel]) -> Iterator[Edit]:
    """A tensor that the kernel writes is left alone, since the result would go to the copy.

    So is one that some flag leaves unused, for which callers pass None.
    """
    kernel, written = kernels[0], {buffer.name for one in kernels for buffer in written_by(one.body)}
    inputs = set.intersection(*(_always_used(one.body) for one in kernels)) - written
    for build in site.builds:
        given = build.inputs(kernel)
        for use in (use for use in build.uses if use.location.file == site.file.name):
            if len(use.node.args) == len(given) and not any(isinstance(arg, ast.Starred) for arg in use.node.args):
                for param, arg in zip(given, use.node.args, strict=True):
                    is_plain = isinstance(arg, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
                    is_input = isinstance(param, m.Buffer) and param.name in inputs
                    if is_plain and is_input and not ast.unparse(arg).endswith((".contiguous()", "None")):
                        yield Edit.after(arg, ".contiguous()")
