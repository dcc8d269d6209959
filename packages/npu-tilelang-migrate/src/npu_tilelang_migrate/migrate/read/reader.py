"""Reads a kernel with its compile-time branches kept, and refuses what it cannot see through."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import layouts
from npu_tilelang_migrate.dialects.gpu.structure import annotate_restrict_buffers
from npu_tilelang_migrate.dialects.shared import scalars, structure
from npu_tilelang_migrate.host.guard import BudgetExhausted
from npu_tilelang_migrate.host.values import Function
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.layouts import placement_of
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.migrate.read.values import StaticValues
from npu_tilelang_migrate.migrate.rules import rules
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_python, is_static
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.reader.names import Name, resolve
from npu_tilelang_migrate.reader.source import Macro, Source

_FLAGS = ("transpose_A", "transpose_B", "reverse", "clear")
_CHOICES = ("dim", "reduce_type")
_CHANGE_WHAT_FOLLOWS = ("append", "extend", "thread_return", "annotate_safe_value")
_MISSING = object()


@dataclass(eq=False)
class _Joined:
    """A name that the arms of a compile-time branch bind differently. Its value is joined only if it is used."""

    join: Callable[[], Any]

    @functools.cached_property
    def value(self) -> Any:
        return self.join()


class SymbolicReader(StaticValues):
    """Reads a kernel for all values of its factory's arguments.

    With `forks`, each compile-time branch makes variants of the port instead of staying in it.
    """

    def __init__(self, site: Site, decided: Mapping[str, bool], forks: bool = False) -> None:
        super().__init__(site, decided)
        self._forks, self._rules = forks, rules()
        self.inlined: list[Source] = []

    def read(self) -> m.Kernel:
        try:
            kernel = self.kernel(None)
        except BudgetExhausted:
            raise Refusal("the kernel does too much work at compile time", location=self.site.location) from None
        for holder in (*kernel.params, *reversed(list(m.walk(kernel.body)))):
            parts = [holder, *(buffer.shape for buffer in m.find(holder, m.Buffer))]
            unknown = next(m.find(parts, m.Unknown), None)
            if unknown is not None or any(buffer.dtype == "handle" for buffer in m.find(holder, m.Buffer)):
                raise Refusal(
                    f"`{'a dtype' if unknown is None else unknown}` cannot be worked out without running the file",
                    hint="assign it to a variable before the `T.prim_func`",
                    location=getattr(holder, "location", None) or self.site.location,
                )
        return kernel

    def place(self, node: ast.expr | None) -> Any:
        found = self._evaluate(node)
        is_ruled = isinstance(found, Name) and any(rule.name == found.path for rule in self._rules)
        return resolve(found.path, self.dialect) if isinstance(found, Name) and found.path and not is_ruled else found

    def _look_up(self, name: str) -> Any:
        found = super()._look_up(name)
        return found.value if isinstance(found, _Joined) else found

    def _named(self, target: ast.expr, value: Any) -> Any:
        return value if is_static(value) else super()._named(target, value)

    def _statement(self, node: ast.stmt) -> None:
        self.budget.spend()
        match node:
            case ast.Expr(ast.Call(function)) if self._is_hint(function):
                pass
            case ast.Expr(ast.Call(function) as call) if self.value(function) is layouts.annotate_layout:
                self._read_layouts(call)
            case ast.Expr(ast.Call(function)) if self.value(function) is annotate_restrict_buffers:
                hint = "take this out if the tensors never overlap, or pass the whole tensor once, with offsets"
                raise Refusal("this says that tensors may overlap, and a port reorders their accesses", hint=hint)
            case ast.Expr(ast.Call(function) as call) if isinstance(self.value(function), m.Expr):
                raise _unknown_call(ast.unparse(function))
            case ast.Assert(test) if is_python(holds := self.value(test)) and isinstance(holds, m.Expr):
                if not self.depth:
                    self.assume(python(holds))
            case _:
                super()._statement(node)

    def _is_hint(self, function: ast.expr) -> bool:
        """Whether a call is a hint whose arguments need not be read. Those of `T.evaluate` have effects."""
        return self.value(function) is structure.hint and self._evaluate(function) != Name("evaluate")

    def _read_layouts(self, call: ast.Call) -> None:
        """A layout on the chip changes no result and may come from a library, so only those of tensors are read."""
        for given in (*call.args, *(keyword.value for keyword in call.keywords)):
            for buffer, layout in self._entries(given):
                if not isinstance(buffer, m.Buffer):
                    hint = "write the dict out in the call, with buffers as its keys"
                    raise Refusal("it cannot be worked out which buffers get a layout here", hint=hint)
                if buffer.scope == "global":
                    layout = self.value(layout) if isinstance(layout, ast.expr) else layout
                    placement = placement_of(buffer, layout, self._assume_of_sizes)
                    self.emit(m.Call("annotate_layout", layouts.PLACE, {"placement": placement}))

    def _assume_of_sizes(self, condition: m.Scalar) -> None:
        if condition is not True:
            self.assume(python(condition))

    def _entries(self, node: ast.expr) -> list[tuple[Any, Any]]:
        """The keys of a dict, each with its value or with the syntax of that."""
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return [
                entry
                for key, value in pairs
                for entry in (self._entries(value) if key is None else [(self.value(key), value)])
            ]
        return list(found.items()) if isinstance(found := self.value(node), Mapping) else [(found, None)]

    def _call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None) -> Any:
        for rule in self._rules if isinstance(function, Name) else ():
            if rule.name == function.path and (made := rule.rewrite(Name(""), *args, **kwargs)) is not NotImplemented:
                return made
        if isinstance(function, Function):
            function = Macro(Source(function.node, function.file.name, function.scope, function.defaults))
        if isinstance(function, Macro):
            self.inlined.append(function.source)
        if isinstance(function, Meta) and len(args) == 1 and self.holds_dtype(function):
            return m.cast(args[0], function)
        if isinstance(function, m.Expr):
            raise _unknown_call(str(function))
        if function is structure.symbolic:
            names = args[0].replace(",", " ").split()
            made = tuple(m.Var(f'T.symbolic("{name}")', m.INT32, m.Role.SYMBOL) for name in names)
            return made if len(made) > 1 else made[0]
        if function in (scalars.max_value, scalars.min_value):
            args = [self.exact(m.DType(args[0]))]
        if function is range:
            args = [self.known(arg) for arg in args]
        return super()._call(function, args, kwargs, node)

    def emit(self, statement: m.Statement) -> None:
        if isinstance(statement, m.Call):
            arguments: Any = statement.arguments
            for name, value in arguments.items():
                if name in (*_FLAGS, *_CHOICES) and isinstance(value, m.Expr) and is_python(value):
                    arguments[name] = self.decide(value) if name in _FLAGS else self.known(value)
        super().emit(statement)

    def _subscript(self, owner: Any, index: Any) -> Any:
        return super()._subscript(owner, index if isinstance(owner, m.Buffer | Name) else self.known(index))

    def _branch(self, condition: Any, body: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        if not isinstance(condition, m.Expr) or not is_python(condition):
            super()._branch(condition, body, otherwise)
            return
        parts = [part for statement in (*body, *otherwise) for part in ast.walk(statement)]
        leaves = any(isinstance(part, ast.Return | ast.Raise | ast.Break | ast.Continue) for part in parts)
        changes = any(isinstance(part, ast.Attribute) and part.attr in _CHANGE_WHAT_FOLLOWS for part in parts)
        if self._forks or leaves or changes or self.launch is None or python(condition) in self.decided:
            self.run(body if self.decide(condition) else otherwise)
            return
        arms = [self._arm(statements) for statements in (body, otherwise)]
        self.emit(m.If(condition, arms[0][0], arms[1][0]))  # type: ignore[arg-type]
        for name in dict.fromkeys(name for _, bound in arms for name in bound):
            before = next((held[name] for held in self.scope.maps[:-1] if name in held), _MISSING)
            values = [bound.get(name, before) for _, bound in arms]
            given = [value for value in values if value is not _MISSING]
            if len(given) == 1 and not m.is_scalar(given[0]):
                self.scope[name] = given[0]
            else:
                blocks = [block for block, _ in arms]
                self.scope[name] = _Joined(functools.partial(self._join, name, condition, values, blocks))

    def _arm(self, statements: Sequence[ast.stmt]) -> tuple[list[m.Statement], dict[str, Any]]:
        with self._nested():
            self.run(statements)
            return self.body, dict(self.scope.maps[0])

    def _join(self, name: str, condition: m.Expr, values: list[Any], arms: list[list[m.Statement]]) -> Any:
        values = [value.value if isinstance(value, _Joined) else value for value in values]
        if all(map(is_static, values)):
            return m.apply("if_then_else", condition, *values)
        if not all(map(m.is_scalar, values)) or not m.dtype_of(*values).is_float:
            return values[not self.decide(condition)]
        element = m.Load(m.Buffer(name, (1,), m.dtype_of(*values), "let"), (0,))
        for arm, value in zip(arms, values, strict=True):
            arm.append(m.Store(element, value, location=self.location))
        return element


def _unknown_call(function: str) -> Refusal:
    return Refusal(
        f"what `{function}` does is not known without running the file",
        hint="write its work into the kernel, or as a `T.macro` in this file or one beside it. "
        "If it is a dtype, annotate it as `T.dtype`",
    )
