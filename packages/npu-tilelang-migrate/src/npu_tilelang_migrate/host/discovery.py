"""Goes through a whole file: its top level as a script, then each function that nothing called."""

from __future__ import annotations

import ast
import collections
import contextlib
import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host.files import SourceFile
from npu_tilelang_migrate.host.flow import ControlExit
from npu_tilelang_migrate.host.guard import Budget, BudgetExhausted
from npu_tilelang_migrate.host.host import Host, functions_in, holds_kernel, launchers, launches
from npu_tilelang_migrate.host.kernels import Build
from npu_tilelang_migrate.host.tensors import Tensor
from npu_tilelang_migrate.host.values import Function, Variables
from npu_tilelang_migrate.reader.source import last_name, names_in

_STEPS_OF_A_FILE = 150_000
_STEPS_OF_A_CALL = 30_000
_MAX_CASES = 32
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Module:
    file: SourceFile
    builds: tuple[Build, ...]
    """The builds of the file's own kernels, in the order of the text."""
    unreached: tuple[ast.FunctionDef, ...]
    """Functions with a `T.Kernel` that were not seen to become a kernel or a macro."""
    variables: Mapping[str, Any]
    """The globals."""
    environment: Mapping[str, Any]
    """What it puts in `os.environ`."""
    siblings: list[SourceFile]
    """The files whose imports were followed. Reading a kernel can add to them."""
    scaled: tuple[Tensor, ...] = ()
    """The tensors that host code multiplies or shifts by a number, whether or not they were seen to reach a kernel."""


def parse_arguments(pairs: Iterable[str]) -> dict[str, Any]:
    """The values of `--arg NAME=VALUE`. One that is no Python literal, such as `float16`, is a string."""
    values = {}
    for pair in pairs:
        name, _, text = map(str.strip, pair.partition("="))
        if not name.isidentifier() or not text:
            raise ValueError(f"{pair!r} is not of the form NAME=VALUE")
        try:
            values[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            if not text.isidentifier():
                raise ValueError(f"the value of {name} must be a Python literal or a word, not {text!r}") from None
            values[name] = text
    return values


def load(file: SourceFile, arguments: Mapping[str, Any] | None = None) -> Module:
    """`arguments` replace the factories' parameters of those names, and fill in `T.const` and unknown variables."""
    host, variables = Host(file, arguments or {}), Variables(__name__="__main__")
    left = _STEPS_OF_A_FILE
    with host.inside(file, host.scope.new_child(variables)):
        for statement in file.tree.body:
            host.budget = Budget(max(min(left, _STEPS_OF_A_CALL), 200))
            left -= host.budget.steps
            try:
                with contextlib.suppress(ControlExit):
                    host.run([statement])
            except BudgetExhausted:
                host.forget(statement)
            left += max(host.budget.steps, 0)
        for function, case in _roots(host, file):
            host.budget = Budget(_STEPS_OF_A_CALL if left > 0 else 2000 if holds_kernel(function.node) else 0)
            left -= host.budget.steps
            with contextlib.suppress(BudgetExhausted):
                host.call(function, (), case)
            left += max(host.budget.steps, 0)
    host.budget = Budget(_STEPS_OF_A_FILE)  # The functions that kernels call use this.
    own = [build for build in host.builds.values() if build.source.file == file.name]
    builds = tuple(sorted(own, key=lambda build: build.source.node.lineno))
    seen = {build.source.node for build in builds}
    unreached = tuple(node for node in _kernels(file.tree) if node not in seen)
    return Module(
        file, builds, unreached, variables, host.environment, host.importer.files, tuple(host.tensors.values())
    )


def _kernels(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    """The functions that have a launch, or that call a macro beside them which has one."""
    own, functions = set(launchers(tree)), list(functions_in(tree))
    macros = {node.name for node in functions if node not in own and launches(node)}
    for node in functions:
        calls_one = "prim_func" in map(last_name, node.decorator_list) and not macros.isdisjoint(names_in(node))
        if calls_one or (node in own and node.decorator_list):
            yield node


def _roots(host: Host, file: SourceFile) -> Iterator[tuple[Function, dict[str, Any]]]:
    """The calls to try. Callers come before what they call, because they know its arguments."""
    called = {node.id for node in file.nodes if isinstance(node, ast.Name)}
    waiting: list[tuple[tuple[bool, ...], int, Function]] = []
    holders: collections.deque[Function] = collections.deque()
    built: set[ast.FunctionDef] = set()
    functions_seen = builds_seen = 0
    while True:
        for order, function in enumerate(_added(host.functions, functions_seen), functions_seen):
            if function.file is file:
                rank = holds_kernel(function.node), function.node.name in called, function.parent is not None
                heapq.heappush(waiting, (rank, order, function))
                holders += [function] if rank[0] else []
        built.update(build.source.node for build in _added(host.builds, builds_seen))
        functions_seen, builds_seen = len(host.functions), len(host.builds)
        if waiting:
            function = heapq.heappop(waiting)[-1]
            if function.node not in host.entered:
                host.entered.add(function.node)
                for parts in itertools.islice(itertools.product(*function.cases), _MAX_CASES):
                    yield function, {name: value for part in parts for name, value in part.items()}
        elif not holders:
            return
        elif not built.issuperset(_kernels((function := holders.popleft()).node)):
            # The known arguments all lead past a kernel. Unknown ones take every branch, to further factories too.
            yield host.latest[function.node], {name: m.Unknown(name) for name in function.defaults}


def _added(table: dict[Any, _T], seen: int) -> list[_T]:
    """The values that have been added since a table had `seen` of them, without going through the others."""
    return list(itertools.islice(reversed(table.values()), len(table) - seen))[::-1]
