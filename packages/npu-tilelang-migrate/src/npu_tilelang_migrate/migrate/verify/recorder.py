"""Notes how tests call the functions and classes that hold ported kernels."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
import os
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify import calls, endings, values
from npu_tilelang_migrate.migrate.verify.endings import EndOfTest
from npu_tilelang_migrate.migrate.verify.plan import COMPILE, Case, HostCall, Project
from npu_tilelang_migrate.migrate.verify.shelf import Shelf
from npu_tilelang_migrate.reader.source import PrimFunc
from npu_tilelang_migrate.runtime.compiled import JITKernel

_MAX_ELEMENTS = 1 << 21
"""The limit on the tensors of one launch. A test that goes past this is ended, and its sizes are scaled down."""
_DATA_PER_LAUNCH = 16
"""A test is ended before it has drawn this many times as many random numbers, which is what takes it long."""
_IDLE_LAUNCHES = 8
"""A test that loops over settings, or times a kernel, is ended after this many launches that bring no new case."""


class _TooLarge(EndOfTest):
    pass


@dataclass(frozen=True)
class _Chain:
    """The calls that have led from a public name to some object."""

    file: str
    entry: str
    calls: tuple[HostCall, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def then(self, method: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Chain:
        named = dict(kwargs)
        with contextlib.suppress(TypeError, ValueError):
            named |= inspect.signature(function).bind_partial(*args).arguments
        settings = {name: value for name, value in named.items() if not values.tensors_in(value)}
        return replace(self, calls=(*self.calls, (method, args, kwargs)), arguments={**self.arguments, **settings})


class Recorder:
    def __init__(self, project: Project, folder: Path) -> None:
        self._folder, self._limit = folder, 8 if project.are_tests_named else 4
        self._max_elements = _MAX_ELEMENTS if project.inputs is None else math.inf
        self._entries: dict[str, dict[str, list[KernelPort]]] = {}
        for plan in project.plans.values():
            for kernel in plan.kernels:
                self._entries.setdefault(os.path.realpath(plan.source), {}).setdefault(kernel.entry, []).append(kernel)
        self._followed: dict[int, tuple[Any, _Chain]] = {}
        """The objects that no proxy can stand for. Each is held, so that its id stays its own."""
        self._watched: dict[int, Any] = {}
        self._open: set[tuple[str, str]] = set()
        self._origin = ""
        self._idle, self._patience = 0, _IDLE_LAUNCHES * (8 if project.are_tests_named else 1)
        self.kept = 0
        """How many cases and sizes have been kept so far."""
        self.launched: list[JITKernel] = []
        """Every launch so far."""

    @contextlib.contextmanager
    def one_test(self) -> Iterator[None]:
        self._idle = 0
        with endings.limits(self._max_elements * _DATA_PER_LAUNCH):
            yield

    def watch(self, module: types.ModuleType) -> None:
        """Put proxies in the place of a module's entries, as far as it has defined them."""
        file = _real_path(str(module.__file__))
        for entry in self._entries.get(file, {}).keys() & vars(module).keys():
            if id(found := vars(module)[entry]) not in self._watched:
                if isinstance(found, type):
                    self._watch_class(found, _Chain(file, entry))
                else:
                    found = vars(module)[entry] = self._follow(found, _Chain(file, entry))
                self._watched[id(found)] = found

    @contextlib.contextmanager
    def recording(self, origin: str) -> Iterator[None]:
        tilelang: Any = importlib.import_module("tilelang")
        compile, launch, self._origin = tilelang.compile, JITKernel.__call__, origin

        def compiling(func: Any = None, out_idx: Any = None, *args: Any, **kwargs: Any) -> Any:
            kernel = compile(func, out_idx, *args, **kwargs)
            if (chain := self._chain_of(func)) is None:
                return kernel
            return self._follow(kernel, replace(chain, calls=(*chain.calls, (COMPILE, (), {"out_idx": out_idx}))))

        def launching(kernel: JITKernel, *args: Any, **kwargs: Any) -> Any:
            def run(*args: Any, **kwargs: Any) -> Any:
                self.launched.append(kernel)
                self._idle += 1
                if values.elements_in([args, kwargs]) > self._max_elements:
                    raise _TooLarge
                if self._idle > self._patience:
                    raise EndOfTest
                return launch(kernel, *args, **kwargs)

            chain = self._chain_of(kernel)
            return run(*args, **kwargs) if chain is None else self.call(chain, "", run, args, kwargs)

        with mock.patch.object(tilelang, "compile", compiling), mock.patch.object(JITKernel, "__call__", launching):
            yield

    def call(self, chain: _Chain, method: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make a call for a test. One that launches a kernel of its entry is a case. Any other is followed further."""
        if (key := (chain.file, chain.entry)) in self._open:
            return function(*args, **kwargs)
        chain = chain.then(method, function, args, kwargs)
        if not values.tensors_in([args, kwargs]):
            return self._follow(function(*args, **kwargs), chain)
        outline = repr(values.map_tensors(chain.calls, lambda tensor: (tensor.shape, tensor.stride(), tensor.dtype)))
        case, earlier = self._snapshot(chain, outline), len(self.launched)
        self._open.add(key)
        try:
            result = function(*args, **kwargs)
        except _TooLarge:
            for shelf in self._shelves(chain, self.launched[earlier:]):
                with contextlib.suppress(Exception):
                    self.kept += shelf.add_too_large(values.packed(dict(chain.arguments)))
            raise
        finally:
            self._open.remove(key)
        for shelf in self._shelves(chain, launched := self.launched[earlier:]):
            if case is not None and shelf.has_room_for(outline, self._limit):
                shelf.add_seen(case, outline)
                self.kept, self._idle = self.kept + 1, 0
        return result if launched else self._follow(result, chain)

    def _snapshot(self, chain: _Chain, outline: str) -> Case | None:
        """The case with its tensors as they are before the launch, if some kernel may want it."""
        shelves = (Shelf(self._folder, kernel) for kernel in self._entries[chain.file][chain.entry])
        is_wanted = any(shelf.has_room_for(outline, self._limit) for shelf in shelves)
        if not is_wanted or values.elements_in(chain.calls) > self._max_elements:
            return None
        try:
            steps, arguments = values.packed([list(chain.calls), dict(chain.arguments)])
        except Exception:  # Pickle raises several kinds.
            return None
        steps = values.copied(steps, "cpu")
        values.map_tensors(steps, values.mark_poison)
        return Case(chain.entry, steps, self._origin, arguments=arguments)

    def _shelves(self, chain: _Chain, launched: Sequence[JITKernel]) -> list[Shelf]:
        places = {calls.place_of(kernel.model) for kernel in launched}
        kernels = self._entries[chain.file][chain.entry]
        return [Shelf(self._folder, kernel) for kernel in kernels if (chain.file, kernel.location.line) in places]

    def _chain_of(self, made: object) -> _Chain | None:
        return self._followed[id(made)][1] if id(made) in self._followed else None

    def _follow(self, made: Any, chain: _Chain) -> Any:
        if isinstance(kernel := calls.kernel_behind(made), JITKernel | PrimFunc):
            self._followed[id(kernel)] = kernel, chain
            return made
        return _Proxy(self, made, chain) if callable(made) else made

    def _watch_class(self, owner: type, start: _Chain) -> None:
        """A class stays itself, for its subclasses and for `isinstance`. Its methods are wrapped."""

        def constructor(function: Callable[..., Any]) -> Callable[..., Any]:
            def construct(instance: Any, *args: Any, **kwargs: Any) -> None:
                function(instance, *args, **kwargs)
                self._followed[id(instance)] = instance, start.then("", owner, args, kwargs)

            return construct

        def method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
            def called(instance: Any, *args: Any, **kwargs: Any) -> Any:
                bound, chain = functools.partial(function, instance), self._chain_of(instance)
                return bound(*args, **kwargs) if chain is None else self.call(chain, name, bound, args, kwargs)

            return functools.wraps(function)(called)

        for name, member in list(vars(owner).items()):
            if isinstance(member, staticmethod):
                proxy = _Proxy(self, member.__func__, start, name)
                setattr(owner, name, staticmethod(proxy))
            elif callable(member) and hasattr(member, "__get__") and (name == "__call__" or name[:2] != "__"):
                setattr(owner, name, method(name, member))
        setattr(owner, "__init__", functools.wraps(owner.__init__)(constructor(owner.__init__)))  # type: ignore[misc]  # noqa: B010


class _Proxy:
    """Stands for a function, or for a function that it has returned."""

    def __init__(self, recorder: Recorder, target: Any, chain: _Chain, method: str = "") -> None:
        self._recorder, self.__wrapped__, self._chain, self._method = recorder, target, chain, method

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return _Proxy(self._recorder, found, self._chain, name) if name == "compile" else found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.call(self._chain, self._method, self.__wrapped__, args, kwargs)


_real_path = functools.cache(os.path.realpath)
