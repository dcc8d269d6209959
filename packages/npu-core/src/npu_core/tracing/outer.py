"""Watches what a function reads from outside itself, so that a kernel built from it is not used after a change.

The function's text spells access paths, such as `config.sizes["rows"]`. Each step of a path is read again at every
call. The value that a path ends in is watched whole, through the user's own functions, classes, objects and containers.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from npu_core.base.logs import log
from npu_core.diagnostics import Location
from npu_core.plugins import is_built_in
from npu_core.tracing import objects, texts
from npu_core.tracing.keys import is_instance, value_key
from npu_core.tracing.names import AccessStep, access_paths, imported_names
from npu_core.tracing.objects import MISSING, attempt
from npu_core.tracing.source import find_definition

_SCALARS = (int, float, complex, str, bytes, type(None))
_ONLY_WRITE = frozenset({"append", "extend", "add"})
_LAYOUT = frozenset({"shape", "size", "dtype", "device", "ndim", "dim", "numel", "stride", "element_size"})
_SMALL_TENSOR = 256
"""Up to so many elements, a tensor on the host is compared by value."""
_CACHED_FUNCTION = type(functools.cache(print))


@dataclass(eq=False)
class _Read:
    name: str
    """As the user wrote it, such as `config.scale`."""
    fetch: Callable[[], Any]
    value: Any
    is_contents: bool
    """Whether `fetch` gives a new tuple of a container's items."""

    def holds(self, now: Any) -> bool:
        if not self.is_contents:
            return is_unchanged(now, self.value)
        return len(now) == len(self.value) and (
            all(map(operator.is_, now, self.value)) or is_unchanged(now, self.value)
        )


_written_by_builds: weakref.WeakValueDictionary[object, _Read] = weakref.WeakValueDictionary()
"""Builds that all change one thing, such as a counter, share its read. Else each would make the others stale."""


class OuterReads:
    """The values that `function` and its helpers can read from outside, as they are when this is made.

    `fixed` holds names whose binding cannot change for `function`, such as its arguments, and `fixed_globals` the same
    for all functions of its module. What such a name refers to is still watched, and so is all that `others` holds.
    """

    def __init__(
        self,
        function: object,
        fixed: Mapping[str, Any] | None = None,
        fixed_globals: Mapping[str, Any] | None = None,
        others: Mapping[str, Any] | None = None,
    ) -> None:
        self._function, self._fixed, self._others = function, fixed or {}, others or {}
        self._module, self._fixed_globals = getattr(function, "__globals__", None), fixed_globals or {}
        self.fixed_names: set[str] = set()
        """Those of `fixed` and `fixed_globals` that are read."""
        self._take_snapshot()
        self._index()

    def changed(self) -> str | None:
        """The name of something that has changed, if anything has. Every launch asks this."""
        are_identical = all(map(operator.is_, map(operator.call, self._fetches), self._values))
        for read in self._compared if are_identical else self._reads.values():
            if not read.holds(read.fetch()):
                return read.name
        return None

    def ignore_own_changes(self) -> None:
        """Call this after a build. What the function itself has changed, such as a memo, is watched from here on."""
        before = self._reads
        written = {key for key, read in before.items() if not read.holds(read.fetch())}
        if not written and not self._has_imports:
            return
        self._take_snapshot()
        for key in written & self._reads.keys():
            read, shared = self._reads[key], _written_by_builds.get(key)
            if shared is not None and shared.holds(before[key].value):
                shared.value, self._reads[key] = read.value, shared
            else:
                _written_by_builds[key] = read
        self._index()

    def _take_snapshot(self) -> None:
        self._reads: dict[object, _Read] = {}
        self._visited: dict[object, object] = {}
        self._pending: list[tuple[str, object]] = list(self._others.items())
        self._has_imports = False
        """Whether a function imports a module itself, which may not be there before the build."""
        if isinstance(self._function, FunctionType):
            self._visited[id(self._function)] = self._function
            self._follow_function(self._function, self._fixed)
        else:
            self._pending += [("the function", self._function), *self._fixed.items()]
        while self._pending:
            name, value = self._pending.pop()
            if not isinstance(value, _SCALARS) and id(value) not in self._visited:
                self._visited[id(value)] = value
                self._follow_value(name, value)

    def _index(self) -> None:
        """Most reads give the very same object again, and are checked in one pass."""
        single = [read for read in self._reads.values() if not read.is_contents]
        self._fetches, self._values = [read.fetch for read in single], [read.value for read in single]
        self._compared = [read for read in self._reads.values() if read.is_contents]

    def _watch(
        self, name: str, owner: object, part: object, fetch: Callable[[], Any], is_contents: bool = False
    ) -> Any:
        self._visited.setdefault(-id(owner), owner)  # This keeps its `id` from being used again.
        return self._reads.setdefault((id(owner), part), _Read(name, fetch, fetch(), is_contents)).value

    def _watch_contents(self, name: str, owner: object, part: str, fetch: Callable[[], tuple[Any, ...]]) -> None:
        items = self._watch(name, owner, ("all", part), fetch, is_contents=True)
        self._pending += ((name, item) for item in items if not isinstance(item, _SCALARS))

    def _follow_function(self, function: FunctionType, fixed: Mapping[str, Any]) -> None:
        name, module = function.__name__, function.__globals__
        code = self._watch(name, function, "__code__", functools.partial(getattr, function, "__code__"))
        if function.__defaults__:
            defaults = self._watch(name, function, "__defaults__", functools.partial(getattr, function, "__defaults__"))
            self._pending.append((name, defaults))
        self._pending += (function.__kwdefaults__ or {}).items()
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        codes = list(texts.nested_code(code))
        mentioned = {name for part in codes for name in part.co_names}
        inner = {name for part in codes for name in (*part.co_varnames, *part.co_cellvars)}
        local = (inner - mentioned) | {*code.co_varnames, *code.co_cellvars}
        listed = inspect.getargs(code)
        parameters = {*listed.args, listed.varargs, listed.varkw}
        definition = find_definition(function)
        has_text_annotations = any(isinstance(kind, str) for kind in function.__annotations__.values())
        paths = (
            access_paths(definition.node, has_text_annotations)
            if definition
            else [(name, ()) for name in (*mentioned, *cells, *fixed)]
        )
        imported = imported_names(definition.node, module.get("__package__")) if definition else {}

        def look_up(root: str) -> Any:
            if root in fixed and (root in cells or root in parameters or root not in local):
                if fixed is self._fixed:
                    self.fixed_names.add(root)
                return fixed[root]
            if root in cells:
                return self._watch(root, cells[root], "", functools.partial(objects.cell_contents, cells[root]))
            if root in local:
                return MISSING
            if module is self._module and root in self._fixed_globals:
                self.fixed_names.add(root)
                return self._fixed_globals[root]
            if root in module:
                return self._watch(root, module, root, functools.partial(module.get, root, MISSING))
            return getattr(function, "__builtins__").get(root, MISSING)  # noqa: B009 - mypy's cache drops this name.

        def find_callee(root: str, *attributes: str) -> Any:
            value = MISSING if root in inner else look_up(root)
            for attribute in attributes:
                value = vars(value).get(attribute) if isinstance(value, ModuleType) else MISSING
            return value

        for root, steps in paths:
            if root in imported:
                origin, *taken = imported[root]
                self._has_imports = True
                start, steps = sys.modules.get(origin), (*(AccessStep("attribute", name) for name in taken), *steps)
            else:
                start = look_up(root)
            self._follow_path(root, start, steps, find_callee)

    def _follow_path(self, name: str, value: Any, steps: Sequence[AccessStep], find_callee: Callable[..., Any]) -> None:
        """Watch `name.a[0]` alone, and not the rest of `name`, for as long as each step can be taken again."""
        for step in steps:
            if value is MISSING or step.kind == "identity":
                return
            if step.kind == "argument":
                if self._follow_argument(name, value, find_callee(*step.key[0]), step.key[1]):
                    return
                break
            if step.kind == "item" and step.key[0] in ("get", "setdefault") and not isinstance(value, Mapping):
                self._follow_path(name, value, [AccessStep("attribute", step.key[0])], find_callee)
                return
            if step.kind == "attribute" and self._follow_member(name, value, step.key):
                return
            text, fetch = _reader(value, step)
            # A step that makes a new object each time, such as `tensor.data`, would always look changed.
            if fetch is None or not is_unchanged(fetch(), fetch()):
                break
            if step.kind == "call":
                self._pending.append((name, value))
            name += text
            value = self._watch(name, value, step, fetch)
        self._pending.append((name, value))

    def _follow_member(self, name: str, owner: Any, attribute: str) -> bool:
        """Watch what an attribute reads of its object, if it is computed and that can be told."""
        if isinstance(owner, ModuleType):
            return not objects.are_users_globals(vars(owner))
        if attribute in _LAYOUT and _is_array(owner):
            self._watch_layout(name, owner)
            return True
        if attribute in _ONLY_WRITE and isinstance(owner, list | set | deque):
            return objects.has_stock_methods(owner, attribute)
        member = inspect.getattr_static(owner, attribute, MISSING)
        method = member.fget if isinstance(member, property) else member
        if not isinstance(method, FunctionType) or not objects.are_users_globals(method.__globals__):
            return False
        if isinstance(owner, type) or _is_stored(owner, attribute):
            return False
        if not method.__code__.co_argcount or "super" in method.__code__.co_names:
            return False
        fetch = functools.partial(getattr, type(owner), attribute, MISSING)
        self._watch(f"{name}.{attribute}", type(owner), attribute, fetch)
        self._follow_call(method, method.__code__.co_varnames[0], owner)
        return True

    def _follow_argument(self, name: str, value: Any, callee: object, place: int | str) -> bool:
        """Watch what `callee` reads of its argument, if that can be told."""
        if isinstance(value, _SCALARS) or (callee is isinstance and place == 0):
            return True
        if callee is len and objects.has_stock_methods(value, "__len__"):
            self._watch(f"len({name})", value, len, functools.partial(attempt, len, value))
            return True
        if not isinstance(callee, FunctionType) or not objects.are_users_globals(callee.__globals__):
            return False
        code = callee.__code__
        places: dict[int | str, str] = dict(enumerate(code.co_varnames[: code.co_argcount]))
        places |= {name: name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
        if place not in places or {"locals", "vars", "eval"} & {*code.co_names}:
            return False
        self._follow_call(callee, places[place], value)
        return True

    def _follow_call(self, function: FunctionType, parameter: str, value: object) -> None:
        if (key := (id(function), parameter, id(value))) not in self._visited:
            self._visited[key] = function, value
            self._follow_function(function, {parameter: value})

    def _watch_layout(self, name: str, array: Any) -> None:
        self._watch(name, array, ("all", "layout"), lambda: (attempt(_layout, array),), is_contents=True)

    def _follow_value(self, name: str, value: Any) -> None:
        """Watch all that can be read of `value`."""
        if isinstance(value, FunctionType) and objects.are_users_globals(value.__globals__):
            self._follow_function(value, {})
        elif isinstance(value, tuple | frozenset):
            self._pending += ((name, item) for item in value)
        elif isinstance(value, list | set | deque | bytearray):
            self._watch_contents(name, value, "items", functools.partial(tuple, value))
        elif isinstance(value, dict | MappingProxyType):
            self._watch_contents(name, value, "items", lambda: (*value, *value.values()))
        elif _is_array(value):
            self._watch_layout(name, value)
            self._watch_contents(name, value, "items", lambda: (attempt(_elements, value),))
        elif isinstance(value, functools.partial):
            self._pending += ((name, part) for part in (value.func, value.args, value.keywords))
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._pending += ((name, getattr(value, part, None)) for part in ("__self__", "__func__"))
        elif isinstance(value, property | functools.cached_property):
            self._pending.append((name, value.fget if isinstance(value, property) else value.func))
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append((name, value.__func__))
        elif not isinstance(value, ModuleType):  # A decorator may stand around the user's function.
            self._pending.append((name, inspect.getattr_static(value, "__wrapped__", None)))
        if objects.has_users_attributes(value):
            fetch = functools.partial(objects.attribute_values, value, objects.slot_names(type(value)))
            self._watch_contents(name, value, "attributes", fetch)
            self._pending += ((name, kind) for kind in (value.__bases__ if isinstance(value, type) else [type(value)]))


def _reader(value: Any, step: AccessStep) -> tuple[str, Callable[[], Any] | None]:
    """A step's text, and a function that takes it, unless that could have an effect or miss a change."""
    if step.kind == "call":
        is_cached = isinstance(value, _CACHED_FUNCTION) and _takes_no_arguments(value)
        return "()", functools.partial(objects.cached_result, value) if is_cached else None
    if step.kind == "item":
        method, key = step.key
        is_sequence = isinstance(value, Sequence) or is_instance(value, "numpy", "ndarray")
        has_items = isinstance(value, Mapping) or (is_sequence and method == "__getitem__")
        is_known = has_items and objects.has_stock_methods(value, method, "__getitem__", "__contains__", "__missing__")
        return f"[{key!r}]", functools.partial(attempt, objects.item, value, key) if is_known else None
    member = inspect.getattr_static(value, step.key, MISSING)
    is_method = hasattr(type(member), "__get__") and not inspect.isdatadescriptor(member)
    if is_built_in(type(value).__module__) or (
        is_method and (isinstance(value, type) or not _is_stored(value, step.key))
    ):
        return "", None
    return f".{step.key}", functools.partial(attempt, getattr, value, step.key)


def _takes_no_arguments(function: Callable[..., Any]) -> bool:
    signature = attempt(inspect.signature, function)
    return signature is not MISSING and not signature.parameters


def _is_stored(owner: object, attribute: str) -> bool:
    return attribute in getattr(owner, "__dict__", ())


def _is_array(value: object) -> bool:
    return is_instance(value, "numpy", "ndarray") or is_instance(value, "torch", "Tensor")


def _layout(array: Any) -> tuple[object, ...]:
    if is_instance(array, "numpy", "ndarray"):
        return array.shape, array.strides, array.dtype.str
    return array.shape, attempt(array.stride), array.dtype, str(array.device)


def _elements(array: Any) -> object:
    """To read a tensor on a device would wait for its queue, so torch's count of in-place writes stands for it."""
    if is_instance(array, "numpy", "ndarray"):
        return array.tobytes()
    is_small = array.device.type == "cpu" and array.numel() <= _SMALL_TENSOR
    return repr(array.tolist()) if is_small else array._version


def warn_of_rebuild(kernel: str, name: str, location: Location | None, vendor: str) -> None:
    log.warning(
        f"{location}: `{name}` has changed, so kernel `{kernel}` was built again. {vendor} does not notice such a"
        " change, and goes on running the old kernel. There, pass what changes as an argument, or define the kernel"
        " again."
    )


def is_unchanged(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if type(now) is not type(before):
        return False
    if type(now) is tuple or is_instance(now, "torch", "Size"):
        return len(now) == len(before) and all(map(is_unchanged, now, before))
    return (isinstance(now, _SCALARS) or is_instance(now, "numpy", "number")) and value_key(now) == value_key(before)
