"""Finds the places where a script gives a name its value."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast


@dataclass(frozen=True)
class Site:
    name: str
    value: ast.expr
    is_assignment: bool = False
    shared_in: ast.stmt | None = None
    """The assignment, if other names get their values from the same expression, as in `M = N = 128`."""

    @property
    def line(self) -> int:
        return self.value.lineno

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(node, ast.Name) for node in ast.walk(self.value))


def all_sites(tree: ast.Module) -> list[Site]:
    """Every site, but those that derive a name from itself, as `block=block` and `block = min(block, n)` do."""
    nodes = list(ast.walk(tree))
    functions = {node.name: node.args for node in nodes if isinstance(node, ast.FunctionDef)}
    # Before Python 3.12, the positions of nodes inside an f-string are not reliable.
    in_strings = {inner for node in nodes if isinstance(node, ast.JoinedStr) for inner in ast.walk(node)}
    found = (site for node in nodes if node not in in_strings for site in _sites_in(node, functions))
    sites = [site for site in found if site.name not in _variables(site.value)]
    return sorted(sites, key=lambda site: (site.line, site.value.col_offset))


def sites_to_edit(namesakes: list[Site]) -> list[Site]:
    """Which sites of one name stand for the parameter.

    Where the script spells a value out, a computed variable of that name is another thing, and `args.block` or
    `config["block"]` only passes that value on. A computed argument is still edited, since it would hide a default.
    """
    if not any(site.is_constant for site in namesakes):
        return namesakes
    return [site for site in namesakes if site.is_constant or not (site.is_assignment or _looks_itself_up(site))]


def _sites_in(node: ast.AST, functions: dict[str, ast.arguments]) -> Iterator[Site]:
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _assigned(target, value, node, is_shared=len(targets) > 1)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value, node, is_shared=False)
        case ast.arguments():
            positional = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            for parameter, default in (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
                if default is not None:
                    yield Site(parameter.arg, default)
        case ast.Dict():
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield Site(key.value, value)
        case ast.Call(func=ast.Attribute(attr="add_argument")):
            yield from _option_defaults(node)
        case ast.Call():
            yield from (Site(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)
            yield from _positional_arguments(node, functions)


def _assigned(target: ast.expr, value: ast.expr, statement: ast.stmt, is_shared: bool) -> Iterator[Site]:
    match target:
        case ast.Name(id=name):
            yield Site(name, value, is_assignment=True, shared_in=statement if is_shared else None)
        case ast.Attribute(attr=name) if not is_shared:
            yield Site(name, value, is_assignment=True)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
            if len(values) != len(targets) or any(isinstance(one, ast.Starred) for one in (*targets, *values)):
                values, is_shared = [value] * len(targets), True
            for inner, part in zip(targets, values, strict=True):
                yield from _assigned(inner, part, statement, is_shared)


def _option_defaults(call: ast.Call) -> Iterator[Site]:
    """The default of an option of argparse, under the name of the option's attribute."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    spellings = [keywords["dest"]] if "dest" in keywords else call.args
    names = [cast(str, node.value) for node in spellings if isinstance(node, ast.Constant)]
    if names and "default" in keywords:
        yield Site(max(names, key=len).lstrip("-").replace("-", "_"), keywords["default"])


def _positional_arguments(call: ast.Call, functions: dict[str, ast.arguments]) -> Iterator[Site]:
    """The arguments of a call of one of the script's functions, or of a launch such as `kernel[grid](x, 128)`."""
    called = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    if isinstance(called, ast.Name) and (signature := functions.get(called.id)):
        for parameter, value in zip(signature.posonlyargs + signature.args, call.args, strict=False):
            if isinstance(value, ast.Starred):
                return
            yield Site(parameter.arg, value)


def _variables(value: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}


def _looks_itself_up(site: Site) -> bool:
    return any(
        (isinstance(node, ast.Attribute) and node.attr == site.name)
        or (isinstance(node, ast.Constant) and node.value == site.name)
        for node in ast.walk(site.value)
    )
