"""Finds arguments with which a kernel's factories build it.

It calls the real factories, so all that they compute and assert counts. A call ends as soon as the kernel has been
read, which takes milliseconds, so many arguments can be tried.
"""

from __future__ import annotations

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
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.calls import kernel_behind
from npu_tilelang_migrate.migrate.verify.candidates import Candidates
from npu_tilelang_migrate.migrate.verify.modules import describe
from npu_tilelang_migrate.migrate.verify.plan import COMPILE, VARIABLES, HostCall
from npu_tilelang_migrate.migrate.verify.tensors import Signature, UnknownSize
from npu_tilelang_migrate.reader.source import PrimFunc
from npu_tilelang_migrate.runtime.compiled import JITKernel

_TRIES = 100
_MAX_FACTORIES = 6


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
    """`given` are the values of `--arg`, and `literals` those of the project's call sites.

    With `is_port`, the module is that of the kernel's port.
    """

    def __init__(
        self,
        module: types.ModuleType,
        kernel: KernelPort,
        given: Mapping[str, Any],
        literals: Mapping[str, Sequence[Any]],
        is_port: bool = False,
    ) -> None:
        self._lines = kernel.lines if is_port else [range(kernel.location.line, kernel.location.line + 1)]
        self._module, self.kernel, self._given = module, kernel, given
        self._candidates = Candidates(SourceFile.open(str(module.__file__)), kernel.entry, literals)
        self._choices: dict[str, list[Any]] = {}
        """The candidates of each parameter that has been met."""
        self._guessed: set[str] = set()

    def search(self, known: Mapping[str, Any], seed: int = 0) -> Built:
        """With `known` values where they serve, and guesses for the rest. Each seed but 0 gives other guesses."""
        draw, start = random.Random(seed), {**known, **self._given}
        if seed:
            start |= {name: draw.choice(self._choices[name][:3]) for name in sorted(self._guessed - {*self._given})}
        trial, first, errors = start, start, list[NotBuilt]()
        for tried in range(_TRIES):
            try:
                return self._nearest(self.build(trial), trial, first)
            except NotBuilt as error:
                if all(error.line != earlier.line for earlier in errors):  # These values may have got further.
                    start = trial
                errors.append(error)
            free = self._choices.keys() - self._given.keys()
            behind = free & self._candidates.behind(errors[-1].line)
            # The default of a flag may lead past the kernel.
            flags = {name for name in behind if type(self._choices[name][0]) is bool}
            # Where the line lies in a helper, or its names have not helped, the cause may be any guess.
            wider = free & self._guessed if not behind or tried > _TRIES // 2 else set()
            if not (suspects := sorted(behind & self._guessed | flags | wider or behind or free)):
                break
            changed = [name for name in suspects if draw.random() < min(0.5, 2 / len(suspects))] or [
                draw.choice(suspects)
            ]
            likeliest = 4 + tried // 4  # The last candidates, such as a length of 1, check little.
            trial = start | {name: draw.choice(self._choices[name][:likeliest]) for name in changed}
        raise errors[0]  # The later ones may come from wild guesses.

    def _nearest(self, built: Built, drawn: Mapping[str, Any], first: Mapping[str, Any]) -> Built:
        """Takes back each change of the search that was not needed, since the first values are the likeliest."""
        for name in [name for name in drawn if name in first or name in self._guessed]:
            if drawn[name] is not (value := first[name] if name in first else self._choices[name][0]):
                built = self.changed(built, {name: value}) or built
        return built

    def guesses(self, built: Built) -> dict[str, list[Any]]:
        """The candidates of each argument that nothing gave."""
        return {name: self._choices[name] for name in sorted(self._guessed) if name in built.values}

    def lengths(self, built: Built) -> dict[str, int]:
        names = {*self.kernel.lengths, *self.kernel.calling.constants, *built.signature.symbols}
        return {name: size for name, size in built.values.items() if name in names and type(size) is int}

    def changed(self, built: Built, change: Mapping[str, Any]) -> Built | None:
        """With other values for some arguments, if the factories take those."""
        try:
            return self.build({**built.values, **change})
        except NotBuilt:
            return None

    def fixed_lengths(self) -> dict[str, int]:
        """The variables of the file that the shapes depend on."""
        found = {name: vars(self._module).get(name) for name in self.kernel.lengths if name not in self._choices}
        return {name: size for name, size in found.items() if type(size) is int}

    def build(self, chosen: Mapping[str, Any]) -> Built:
        """With these values, and the first candidate of each parameter that has neither a value nor a default."""

        def stop(_: JITKernel, kernel: m.Kernel, request: object, *positions: Any, **__: Any) -> None:
            lists = ([one] if isinstance(one, int) else one or [] for one in positions)
            raise _WasRead(kernel, [position % len(kernel.params) for one in lists for position in one])

        used, variables = dict(chosen), chosen.get(VARIABLES, {})
        calls: list[HostCall] = [(VARIABLES, (), variables)] if variables else []
        try:
            with mock.patch.object(JITKernel, "__init__", stop), mock.patch.dict(vars(self._module), variables):
                self._call_factories(used, calls)
        except _WasRead as read:
            kernel, made = read.kernel, read.made
        except Exception as error:
            raise NotBuilt(f"the original fails: {describe(error)}", self._line_of(error)) from None
        if kernel.node is None or not any(kernel.node.lineno in lines for lines in self._lines):
            raise NotBuilt("no arguments were found that lead to it", self._lines[0].start)
        try:
            signature = Signature.of(kernel, made, used)
        except UnknownSize as error:
            raise NotBuilt(str(error)) from None
        if not signature.blocks:
            place = kernel.launches[0].location
            raise NotBuilt("its grid has no block with the sizes that were tried", place.line if place else 0)
        built = Built(calls, used | signature.symbols, signature, self.kernel.calling.tensors is not None)
        return replace(built, calls=values.packed(calls))

    def _call_factories(self, used: dict[str, Any], calls: list[HostCall]) -> None:
        """Goes from the public name to the kernel, and notes the calls. It ends with an exception in any case."""
        target, calling = vars(self._module)[self.kernel.entry], self.kernel.calling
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
        raise TypeError(f"`{self.kernel.name}` returns no kernel")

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
            is_length = name in self.kernel.lengths or name in self.kernel.calling.constants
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
