"""What the names around a kernel stand for, whatever its factories are called with."""

from __future__ import annotations

import ast
import bisect
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host.values import Class, External, Function, Namespace
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.eager import callee
from npu_tilelang_migrate.migrate.symbolic.algebra import is_index
from npu_tilelang_migrate.migrate.symbolic.meta import is_python
from npu_tilelang_migrate.reader.expressions import unpack
from npu_tilelang_migrate.reader.names import Name
from npu_tilelang_migrate.reader.source import Macro, Source, names_in

if TYPE_CHECKING:
    from npu_tilelang_migrate.migrate.read.values import StaticValues

_Scope = ast.FunctionDef | ast.Module
_ANNOTATED = {"int": m.INT32, "float": m.FLOAT32, "bool": m.BOOL}


class Names(Mapping[str, Any]):
    """The names around a kernel. A parameter is a `Meta`, as is a variable whose definition cannot be followed."""

    def __init__(self, reader: StaticValues) -> None:
        self._reader, self._site = reader, reader.site
        self._scopes: list[_Scope] = [*reversed(self._site.factories), self._site.file.tree]
        self._seen = self._site.examples[0].variables
        self._found: dict[str, Any] = {}
        self._derived: list[m.Var] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __contains__(self, name: object) -> bool:
        return name in self._seen or (isinstance(name, str) and bool(self._bindings(name)))

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name not in self._found:
            self._found[name] = m.Unknown(name)  # A definition can name itself.
            self._found[name] = self._resolve(name)
        return self._found[name]

    def _scope_of(self, name: str, scopes: Sequence[_Scope] | None = None) -> _Scope | None:
        return next(
            (scope for scope in scopes or self._scopes if name in _bindings_in(scope, self._site.function)), None
        )

    def _bindings(self, name: str) -> list[ast.AST]:
        home = self._scope_of(name)
        return [] if home is None else _bindings_in(home, self._site.function)[name]

    def _resolve(self, name: str) -> Any:
        bindings, seen = self._bindings(name), self._seen.get(name)
        only = bindings[0] if len(bindings) == 1 else None
        if isinstance(only, ast.FunctionDef):
            is_global = self._scope_of(name) is self._site.file.tree
            return Macro(Source(only, self._site.file.name, _Globals(self) if is_global else self))
        is_imported = all(isinstance(binding, ast.Import | ast.ImportFrom) for binding in bindings)
        if is_imported and (not m.is_scalar(seen) or isinstance(seen, External)):
            return seen
        if (
            isinstance(seen, Name | Namespace)
            and not isinstance(only, ast.arg)
            and self._scope_of(name) is self._scopes[-1]
        ):
            return seen
        definition = self._definition(name, only, seen) if isinstance(only, ast.Assign | ast.AnnAssign) else None
        if isinstance(definition, m.Var) and definition.role is m.Role.SYMBOL:
            return m.Var(name, definition.dtype, m.Role.SYMBOL) if "(" in definition.name else definition
        if definition is not None and not is_python(definition):
            return definition
        if definition is None and self._comes_from_symbols(name):
            return self._derived_sizes(name, seen)
        return self._meta(name, only, definition, seen)

    def _comes_from_symbols(self, name: str) -> bool:
        """Whether a variable may be worked out from sizes that only a launch gives."""
        seen = self._seen.get(name)
        values = [seen] if m.is_known(seen) else [seen, *map(self._seen.get, self.roots(name))]
        return any(var.role is m.Role.SYMBOL for var in m.find(values, m.Var))

    def _is_shape(self, name: str) -> bool:
        """Whether a sequence holds run-time sizes that depend on arguments which the file does not give."""
        return self._comes_from_symbols(name) and not m.is_known(self._seen[name])

    def _derived_sizes(self, name: str, seen: Any) -> m.Var | tuple[m.Var, ...]:
        """The port names such a size as the original does, so it need not know how the factory works it out."""
        is_shape = isinstance(seen, list | tuple)
        texts = [f"{name}[{axis}]" for axis in range(len(seen))] if is_shape else [name]
        made = tuple(m.Var(text, m.INT32, m.Role.SYMBOL) for text in texts)
        self._derived += made
        return made if is_shape else made[0]

    def check_derived_sizes(self, kernel: m.Kernel) -> None:
        """The passes take a symbol to be positive, which is sure only of the size of a tensor or of the grid."""
        shapes = [*(param.shape for param in m.find(kernel.params, m.Buffer)), *(one.grid for one in kernel.launches)]
        sizes = {size.name for shape in shapes for size in shape if isinstance(size, m.Var)}
        used = {var.name for var in m.find((shapes, kernel.body), m.Var)}
        for var in self._derived:
            if var.name in used - sizes:
                raise Refusal(f"`{var}` is a run-time value that cannot be followed", hint="assign it once")

    def may_be_unbound(self, name: str) -> bool:
        """Whether a factory assigns a variable in only some of its branches."""
        home = self._scope_of(name)
        if not isinstance(home, ast.FunctionDef):
            return False
        bindings = self._bindings(name)
        is_argument = any(isinstance(binding, ast.arg) for binding in bindings)
        return not is_argument and not _always_binds(home.body, bindings, self._site.function.lineno)

    def is_bound_once(self, name: str) -> bool:
        return len(self._bindings(name)) <= 1

    def class_of(self, name: str) -> Class | None:
        """The class of the project's own that an argument is annotated with."""
        match self._bindings(name):
            case [ast.arg(annotation=ast.Name() | ast.Attribute() as annotation)]:
                found = self._site.examples[0].value(ast.unparse(annotation))
                return found if isinstance(found, Class) else None
        return None

    def _meta(self, name: str, binding: ast.AST | None, definition: Any, seen: Any) -> Any:
        reader, roots = self._reader, self.roots(name)
        if isinstance(seen, list | tuple) and all(m.is_scalar(item) for item in seen):
            reader.assume(f"len({name}) == {len(seen)}")
            return tuple(reader.meta(f"{name}[{position}]", roots) for position in range(len(seen)))
        meta = reader.meta(name, roots)
        annotation = getattr(binding, "annotation", None)
        if not meta.has_known_dtype and isinstance(annotation, ast.Name) and annotation.id in _ANNOTATED:
            meta.dtype, meta.has_known_dtype = _ANNOTATED[annotation.id], True
        if definition is not None:
            meta.dtype = meta.dtype if meta.has_known_dtype else m.dtype_of(definition)
            meta.definition = definition if is_index(definition) and is_index(meta) else None
            meta.formula = definition if m.dtype_of(definition).is_float else None
        return meta

    def is_annotated_as_dtype(self, name: str) -> bool:
        """Whether a name has an annotation such as `T.dtype` or `torch.dtype`."""
        annotations = (getattr(binding, "annotation", None) for binding in self._bindings(name))
        return any(isinstance(annotation, ast.Attribute) and annotation.attr == "dtype" for annotation in annotations)

    def roots(self, name: str) -> frozenset[str]:
        found, pending = set(), [name]
        while pending:
            if (current := pending.pop()) not in found:
                found.add(current)
                values = (getattr(binding, "value", None) for binding in self._bindings(current))
                pending += [used for value in values if value is not None for used in names_in(value)]
        return frozenset(used for used in found if m.is_scalar(self._seen.get(used, 0)) and used in self)

    def _definition(self, name: str, binding: ast.Assign | ast.AnnAssign, seen: Any) -> Any:
        """What a variable was assigned, if the names in that still have their values at the kernel."""
        value, home = binding.value, self._scope_of(name)
        if value is None or home is None:
            return None
        outwards = self._scopes[self._scopes.index(home) :]
        for used in names_in(value):
            later = (other for other in self._bindings(used) if getattr(other, "lineno", 0) >= binding.lineno)
            if self._scope_of(used) is not self._scope_of(used, outwards) or (
                self._scope_of(used) is home and any(later)
            ):
                return None
        calls = [call for call in ast.walk(value) if isinstance(call, ast.Call)]
        makes_code = isinstance(seen, Macro | Function) or (isinstance(seen, list | tuple) and not self._is_shape(name))
        is_plain = all(callee(call) in ("ceildiv", "cdiv", "dynamic", "symbolic", "min", "max") for call in calls)
        is_traced = isinstance(seen, m.Const | m.Op | m.Var)
        if isinstance(value, ast.BoolOp) or not (is_plain or makes_code or is_traced):
            return None
        target = binding.targets[0] if isinstance(binding, ast.Assign) else binding.target
        try:
            pairs = unpack(target, self._reader.outside(value))
            found = next(part for leaf, part in pairs if ast.unparse(leaf) == name)
        except (NpuError, TypeError, ValueError, StopIteration):
            return None
        return None if m.contains(found, m.Unknown) else found


def _always_binds(body: list[ast.stmt], bindings: list[ast.AST], line: int) -> bool:
    """Whether every way through a block to the kernel at `line` passes one of the bindings."""
    for statement in body:
        if statement in bindings or isinstance(statement, ast.Raise):
            return True
        arms = [statement.body, statement.orelse] if isinstance(statement, ast.If) else _arms(statement)[:1]
        around = [arm for arm in arms if arm and arm[0].lineno <= line <= (arm[-1].end_lineno or 0)]
        if arms and all(_always_binds(arm, bindings, line) for arm in around or arms):
            return True
    return False


class _Globals(Mapping[str, Any]):
    """The names of a function at the top of the file. Where a factory hides one, its value stands for it."""

    def __init__(self, names: Names) -> None:
        self._names = names

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __getitem__(self, name: str) -> Any:
        names = self._names
        tree = names._site.file.tree
        is_parameter = any(argument.arg == name for argument in names._site.function.args.args)
        if names._scope_of(name) in (tree, None) and not is_parameter:
            return names[name]
        bindings = _bindings_in(tree, names._site.function).get(name, [])
        if len(bindings) == 1 and isinstance(value := getattr(bindings[0], "value", None), ast.Constant):
            return value.value
        if not bindings:
            raise KeyError(name)
        return m.Unknown(name)


@functools.lru_cache(maxsize=64)
def _bindings_in(scope: _Scope, kernel: ast.FunctionDef) -> dict[str, list[ast.AST]]:
    """The statements that bind each name of a scope, less those in a branch that leads past the kernel."""
    return _bindings_along(scope, tuple(_arms_around(scope.body, kernel.lineno)))


def _arms(statement: ast.stmt) -> list[list[ast.stmt]]:
    arms = [getattr(statement, part, []) for part in ("body", "orelse", "finalbody")]
    arms += [part.body for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))]
    return [] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else [arm for arm in arms if arm]


def _arms_around(body: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """The first statement of each arm that holds a line. Kernels in the same arms share their bindings."""
    at = bisect.bisect_left(body, line, key=lambda statement: statement.end_lineno or 0)
    for arm in _arms(body[at]) if at < len(body) else ():
        if arm[0].lineno <= line <= (arm[-1].end_lineno or 0):
            yield arm[0]
            yield from _arms_around(arm, line)


@functools.lru_cache(maxsize=64)
def _bindings_along(scope: _Scope, way: tuple[ast.stmt, ...]) -> dict[str, list[ast.AST]]:
    found: dict[str, list[ast.AST]] = {}
    if isinstance(scope, ast.FunctionDef):
        for argument in ast.walk(scope.args):
            if isinstance(argument, ast.arg):
                found[argument.arg] = [argument]
    pending: list[ast.stmt] = list(scope.body)
    while pending:
        statement = pending.pop()
        names: list[str] = []
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names = [statement.name]
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names = [(alias.asname or alias.name).partition(".")[0] for alias in statement.names]
        else:
            arms = _arms(statement)
            taken = [arm for arm in arms if arm[0] in way]
            pending += [inner for arm in (isinstance(statement, ast.If) and taken) or arms for inner in arm]
            heads = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem))
            names = [name for head in heads for name in names_in(head, ast.Store)]
        for name in names:
            found.setdefault(name, []).append(statement)
    return found
