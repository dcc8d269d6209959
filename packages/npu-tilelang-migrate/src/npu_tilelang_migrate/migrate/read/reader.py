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
from npu_tilelang_migrate.reader.calls import Returned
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
    """Reads a kernel for all values of its factory's arguments."""

    def __init__(self, site: Site, decided: Mapping[str, bool], forks: bool = False) -> None:
        super().__init__(site, decided, forks)
        self._rules = rules()
        self.inlined: list[Source] = []
        self._kept: list[m.Expr] = []
        """The conditions of the open compile-time branches that stay in the port."""
        self._macro_arms = 0
        """How many of the open blocks of a macro are arms of compile-time branches, from which it may return."""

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
        self.dtypes.specialise_integers(kernel)
        self.dtypes.specialise_moved(kernel)
        self.names.check_derived_sizes(kernel)
        return kernel

    def _kernel(self, arguments: Mapping[str, Any] | None) -> m.Kernel:
        self.dtypes.check_assertions()
        return super()._kernel(arguments)

    def _names(self) -> dict[str, Any]:
        """No debugger shows this kernel. To look up names that it never reads would make variants for them."""
        return {}

    def place(self, node: ast.expr | None) -> Any:
        found = self._evaluate(node)
        is_ruled = isinstance(found, Name) and any(rule.name == found.path for rule in self._rules)
        return resolve(found.path, self.dialect) if isinstance(found, Name) and found.path and not is_ruled else found

    def _look_up(self, name: str) -> Any:
        found = super()._look_up(name)
        if self._kept and isinstance(found, Meta) and found.text == name and self.names.may_be_unbound(name):
            self.decide(self._kept[-1])  # The port sizes its buffers for both arms, so this one needs a variant.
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
                if not self._kept and not self._macro_arms:  # In a compile-time branch it holds only for some cases.
                    self.dtypes.specialise_asserted(python(holds))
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
        if isinstance(function, Meta) and len(args) == 1 and self.dtypes.is_held_by(function):
            return m.cast(args[0], function)
        if isinstance(function, m.Expr):
            raise _unknown_call(str(function))
        if function is structure.symbolic:
            names = args[0].replace(",", " ").split()
            made = tuple(m.Var(f'T.symbolic("{name}")', m.INT32, m.Role.SYMBOL) for name in names)
            return made if len(made) > 1 else made[0]
        if function in (scalars.max_value, scalars.min_value):
            args = [self.exact(m.DType(args[0]))]
        if function is scalars.reinterpret or (isinstance(function, Name) and function.path == "reinterpret"):
            return self.dtypes.with_exact_widths(scalars.reinterpret(*args, **kwargs))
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
        if self.forks or leaves or changes or self.launch is None or self.is_decided(condition):
            self.run(body if self.decide(condition) else otherwise)
            return
        self._kept.append(condition)
        try:
            arms = [self._arm(statements) for statements in (body, otherwise)]
        finally:
            self._kept.pop()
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

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """In a macro, a compile-time branch that returns stays in the port too, with all that follows it as an arm."""
        is_in_macro = self.caller is not None and self.launch is not None and self.depth == self._macro_arms
        at = next((at for at, statement in enumerate(statements) if _may_return(statement)), None)
        if at is None or self.forks or not is_in_macro:
            super().run(statements)
            return
        super().run(statements[:at])
        branch, rest = statements[at], statements[at + 1 :]
        assert isinstance(branch, ast.If)
        with self.reading(branch):
            condition = self.value(branch.test)
        arms = [*branch.body, *rest], [*branch.orelse, *rest]
        if not isinstance(condition, m.Expr):
            self.run(arms[not condition])
        elif not is_python(condition):
            super().run(statements[at:])
        elif self.is_decided(condition):
            self.run(arms[not self.decide(condition)])
        else:
            blocks, values = zip(*map(self._returning_arm, arms), strict=True)
            self.emit(m.If(condition, *blocks))
            raise Returned(self._join_results(condition, values, blocks))

    def _returning_arm(self, statements: Sequence[ast.stmt]) -> tuple[list[m.Statement], Any]:
        with self._nested():
            outer, self._macro_arms = self._macro_arms, self.depth
            try:
                self.run(statements)
            except Returned as returned:
                return self.body, returned.value
            finally:
                self._macro_arms = outer
            return self.body, None

    def _return(self, value: ast.expr | None) -> None:
        if self.caller is not None and self.depth == self._macro_arms:
            raise Returned(self.value(value))
        super()._return(value)

    def _expand(self, source: Source, given: Mapping[str, Any], from_locals: set[str]) -> Any:
        outer, self._macro_arms = self._macro_arms, 0
        try:
            return super()._expand(source, given, from_locals)
        finally:
            self._macro_arms = outer

    def _join_results(self, condition: m.Expr, values: Sequence[Any], arms: Sequence[list[m.Statement]]) -> Any:
        if all(value is None for value in values):
            return None
        if all(isinstance(value, tuple) for value in values) and len(values[0]) == len(values[1]):
            return tuple(self._join_results(condition, pair, arms) for pair in zip(*values, strict=True))
        is_alike = all(map(m.is_scalar, values)) and m.dtype_of(values[0]) == m.dtype_of(values[1])
        if not is_alike:
            self.decide(condition)  # It is not decided, so this makes the two variants.
        return self._join("result", condition, list(values), list(arms))

    def _arm(self, statements: Sequence[ast.stmt]) -> tuple[list[m.Statement], dict[str, Any]]:
        with self._nested():
            self.run(statements)
            return self.body, dict(self.scope.maps[0])

    def _join(self, name: str, condition: m.Expr, values: list[Any], arms: list[list[m.Statement]]) -> Any:
        values = [value.value if isinstance(value, _Joined) else value for value in values]
        if all(map(is_static, values)):
            return m.apply("if_then_else", condition, *values)
        # An index or a test says more to the passes as an expression than in a buffer, so it gets variants.
        if not all(map(m.is_scalar, values)) or m.dtype_of(*values) in (m.INT32, m.INT64, m.BOOL):
            return values[not self.decide(condition)]
        element = m.Load(m.Buffer(name, (1,), m.dtype_of(*values), "let"), (0,))
        for arm, value in zip(arms, values, strict=True):
            arm.append(m.Store(element, value, location=self.location))
        return element


def _may_return(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and any(isinstance(part, ast.Return) for part in ast.walk(statement))


def _unknown_call(function: str) -> Refusal:
    return Refusal(
        f"what `{function}` does is not known without running the file",
        hint="write its work into the kernel, or as a `T.macro` in this file or one beside it. "
        "If it is a dtype, annotate it as `T.dtype`",
    )
