"""Finds arguments with which a kernel's factories build it, at sizes that the simulator runs quickly.

It calls the real factories, so all that they compute and assert counts. A call ends as soon as the kernel has been
read, which takes milliseconds, so many arguments can be tried.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import random
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.calls import kernel_behind
from npu_tilelang_migrate.migrate.verify.candidates import Candidates
from npu_tilelang_migrate.migrate.verify.modules import describe
from npu_tilelang_migrate.migrate.verify.plan import COMPILE, HostCall
from npu_tilelang_migrate.migrate.verify.tensors import Signature, UnknownSize
from npu_tilelang_migrate.reader.source import PrimFunc
from npu_tilelang_migrate.runtime.compiled import JITKernel

_TRIES = 60
_MAX_FACTORIES = 6
_SMALL_ELEMENTS = 1 << 19
_MAX_ELEMENTS = 1 << 23
_LONGEST_RAGGED = 300


class NotBuilt(Exception):
    """The message says why. `line` is where the kernel's own file raised, if it did."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True)
class Built:
    calls: list[HostCall]
    """Those of the factories. For the eager style, the one that has the compile-time arguments."""
    values: dict[str, Any]
    """All arguments and run-time sizes, by name."""
    signature: Signature
    is_eager: bool

    def calls_with(self, args: Sequence[Any]) -> list[HostCall]:
        """The calls of a case that launches the kernel with these arguments."""
        if not self.is_eager:
            return [*self.calls, ("", list(args), {})]
        named = dict(zip((param.name for param in self.signature.parameters), args, strict=True))
        return [*self.calls[:-1], ("", (), named | dict(self.calls[-1][2]))]


class _WasRead(BaseException):
    def __init__(self, kernel: m.Kernel, made: Sequence[int]) -> None:
        self.kernel, self.made = kernel, made


class Builder:
    """`given` are the values of `--arg`, and `literals` those of the project's call sites."""

    def __init__(
        self,
        module: types.ModuleType,
        kernel: KernelPort,
        definition: ast.AST,
        given: Mapping[str, Any],
        literals: Mapping[str, Sequence[Any]],
    ) -> None:
        self._module, self._kernel, self._given = module, kernel, given
        self._candidates = Candidates(definition, literals)
        self._choices: dict[str, list[Any]] = {}
        """The candidates of each parameter that has been met."""
        self._guessed: set[str] = set()

    def search(self, known: Mapping[str, Any], seed: int = 0) -> Built:
        """With `known` values where they serve, and guesses for the rest. Each seed but 0 gives other guesses."""
        draw, start = random.Random(seed), {**known, **self._given}
        if seed:
            start |= {name: draw.choice(self._choices[name][:3]) for name in sorted(self._guessed - {*self._given})}
        trial, errors = start, list[NotBuilt]()
        for _ in range(_TRIES):
            try:
                return self._scaled_down(self.build(trial))
            except NotBuilt as error:
                if all(error.line != earlier.line for earlier in errors):  # These values got further.
                    start = trial
                    errors.append(error)
            free = self._choices.keys() - self._given.keys()
            behind = free & self._candidates.behind(errors[-1].line)
            flags = {
                name for name in behind if type(self._choices[name][0]) is bool
            }  # Their defaults may lead past it.
            if not (suspects := sorted(behind & self._guessed | flags or behind or free)):
                break
            changed = [name for name in suspects if draw.random() < 0.5] or [draw.choice(suspects)]
            trial = start | {name: draw.choice(self._choices[name]) for name in changed}
        raise errors[0]  # The later ones may come from wild guesses.

    def ragged(self, even: Built) -> list[Built]:
        """With sizes that no block divides: all of them, then one at a time for kernels that assert some."""
        lengths = self.lengths(even)
        odd = {
            name: (min(size, _LONGEST_RAGGED) - 2 * n - 2) | 1
            for n, (name, size) in enumerate(lengths.items())
            if size > 16
        }
        symbols = {name: size for name, size in odd.items() if name in even.signature.symbols}
        changes = [odd, symbols, *({name: size} for name, size in odd.items())]
        return self.variations(even, [change for n, change in enumerate(changes) if change not in changes[:n]], 3)

    def other_flags(self, even: Built) -> list[Built]:
        """With the opposite of each flag that was guessed, and another of each word."""
        flags = {name: self._choices[name] for name in self._guessed if type(even.values.get(name)) in (bool, str)}
        others = {name: found[-1] for name, found in sorted(flags.items()) if found[-1] != even.values[name]}
        return self.variations(even, [others, *({name: value} for name, value in others.items())], 1)

    def variations(self, even: Built, changes: Sequence[dict[str, Any]], most: int) -> list[Built]:
        found: list[Built] = []
        for change in filter(None, changes):
            with contextlib.suppress(NotBuilt):
                found += [self.build(even.values | change)] if len(found) < most else []
        return found

    def lengths(self, built: Built) -> dict[str, int]:
        names = {*self._kernel.lengths, *self._kernel.calling.constants, *built.signature.symbols}
        return {name: size for name, size in built.values.items() if name in names and type(size) is int}

    def _scaled_down(self, built: Built) -> Built:
        """Halves the longest size that can be halved, until the tensors are small."""
        fixed: set[str] = set()
        while built.signature.elements > _SMALL_ELEMENTS:
            lengths = {name: size for name, size in self.lengths(built).items() if size > 8 and name not in fixed}
            if not lengths:
                break
            longest = max(lengths, key=lambda name: lengths[name])
            try:
                smaller = self.build(built.values | {longest: min(lengths[longest] // 2, 1024)})
            except NotBuilt:
                smaller = built
            if smaller.signature.elements < built.signature.elements:
                built = smaller
            else:
                fixed.add(longest)
        if built.signature.elements > _MAX_ELEMENTS:
            raise NotBuilt(f"its tensors have {built.signature.elements:,} elements, and no argument makes them fewer")
        return built

    def build(self, chosen: Mapping[str, Any]) -> Built:
        """With these values, and the first candidate of each parameter that has neither a value nor a default."""

        def stop(_: JITKernel, kernel: m.Kernel, request: object, *positions: Any, **__: Any) -> None:
            lists = ([one] if isinstance(one, int) else one or [] for one in positions)
            raise _WasRead(kernel, [position % len(kernel.params) for one in lists for position in one])

        used, calls = dict(chosen), list[HostCall]()
        try:
            with mock.patch.object(JITKernel, "__init__", stop):
                self._call_factories(used, calls)
        except _WasRead as read:
            kernel, made = read.kernel, read.made
        except Exception as error:
            raise NotBuilt(f"the original fails: {describe(error)}", self._line_of(error)) from None
        if kernel.node is None or kernel.node.lineno != self._kernel.location.line:
            raise NotBuilt("no arguments were found that lead to it", self._kernel.location.line)
        try:
            signature = Signature.of(kernel, made, used)
        except UnknownSize as error:
            raise NotBuilt(str(error)) from None
        built = Built(calls, used | signature.symbols, signature, self._kernel.calling.tensors is not None)
        return replace(built, calls=values.packed(calls))

    def _call_factories(self, used: dict[str, Any], calls: list[HostCall]) -> None:
        """Goes from the public name to the kernel, and notes the calls. It ends with an exception in any case."""
        target, calling = vars(self._module)[self._kernel.entry], self._kernel.calling
        if calling.method:
            if not isinstance(inspect.getattr_static(target, calling.method), staticmethod | classmethod):
                calls.append(("", (), arguments := self._arguments(target, used)))
                target = target(**arguments)
            target = getattr(target, calling.method)
        for depth in range(_MAX_FACTORIES):
            if isinstance(target, PrimFunc):
                calls.append((COMPILE, (), {"out_idx": calling.out_idx or None}))
                importlib.import_module("tilelang").compile(target, calling.out_idx or None)
            if isinstance(kernel := kernel_behind(target), JITKernel):  # It was built before, and cached.
                params = enumerate(kernel.model.params)
                raise _WasRead(kernel.model, [at for at, one in params if all(one is not x for x in kernel.inputs)])
            if not callable(target):
                break
            is_eager = calling.tensors is not None and hasattr(target, "compile")
            arguments = self._arguments(target, used, (calling.tensors or ()) if is_eager else ())
            calls.append((calling.method if depth == 0 else "", (), arguments))
            constants = {name: self._value(name, int, used) for name in calling.constants if is_eager}
            target = target.compile(**arguments, **constants) if is_eager else target(**arguments)
        raise TypeError(f"`{self._kernel.name}` returns no kernel")

    def _arguments(self, function: Any, used: dict[str, Any], tensors: Sequence[str] = ()) -> dict[str, Any]:
        found = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name in tensors:
                continue
            if name in used or parameter.default is parameter.empty:
                found[name] = self._value(name, parameter.annotation, used)
            elif type(parameter.default) in (int, bool):  # It may have to be made smaller, or to lead to this kernel.
                used[name] = parameter.default
                found[name] = self._value(name, type(parameter.default), used)
        return found

    def _value(self, name: str, annotation: Any, used: dict[str, Any]) -> Any:
        if name not in used and (outer := name.removesuffix("_arg")) in used:
            return used[outer]  # An inner factory is passed again what its outer one was, under a name of its own.
        if name not in self._choices:
            is_length = name in self._kernel.lengths or name in self._kernel.calling.constants
            self._choices[name] = self._candidates.of(name, annotation, is_length)
        if name not in used:
            self._guessed.add(name)
            used[name] = self._choices[name][0]
        return used[name]

    def _line_of(self, error: Exception) -> int:
        place = getattr(getattr(error, "diagnostic", None), "location", None)
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(one.file, one.line) for one in reversed(list(place.chain()))] if place else []
        return next((line or 0 for file, line in reversed(places) if file == self._module.__file__), 0)
