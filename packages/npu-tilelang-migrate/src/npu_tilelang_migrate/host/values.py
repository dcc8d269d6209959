"""What stands for modules, functions and compiled kernels while host code is followed."""

from __future__ import annotations

import ast
import math
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.names import TIR_NAMES, Name

if TYPE_CHECKING:
    from npu_tilelang_migrate.host.files import SourceFile
    from npu_tilelang_migrate.host.host import Host

_TORCH_DTYPE = re.compile(r"torch\.(bool|u?int\d+|b?float\d+\w*|half|float|double|int|long)")
_CONSTANTS: dict[str, Any] = {f"math.{name}": getattr(math, name) for name in ("e", "pi", "inf", "nan", "tau")}


@dataclass(frozen=True)
class TorchDType:
    dtype: m.DType

    def __str__(self) -> str:
        return f"torch.{self.dtype}"


class External(m.Unknown):
    """Something of a library, of which only the dotted name is known."""

    def member(self, name: str) -> Any:
        return external(f"{self.name}.{name}")


@dataclass(frozen=True, eq=False)
class OneOf(m.Unknown):
    """An unknown that is one of several values, as far as the branches that gave it were followed."""

    options: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Class(m.Unknown):
    """A class of the user's. Its instances are unknown."""

    members: Mapping[str, Any] = field(default_factory=dict)
    """What its body and those of its bases bind."""


def external(path: str) -> Any:
    if f"{path}.".startswith("tilelang.language."):
        return Name(path.removeprefix("tilelang.language").lstrip("."))
    module, _, name = path.removeprefix("tilelang.").rpartition(".")
    if module in ("tvm.tir", "tvm.tirx") and name in TIR_NAMES:
        return TIR_NAMES[name]
    if _TORCH_DTYPE.fullmatch(path):
        return TorchDType(m.DType(path))
    return _CONSTANTS[path] if path in _CONSTANTS else External(path)


class Namespace:
    """Something whose attributes are answered without looking into a Python object."""

    def member(self, name: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Deferred:
    """An import, which is followed when its name is first used."""

    get: Callable[[], Any]


class Variables(dict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, Deferred):
            self[name] = m.Unknown(name)  # Imports can go in a circle.
            value = self[name] = value.get()
        return value


@dataclass(eq=False, repr=False)
class Function:
    """A `def` of the user's. Calling it follows its body."""

    host: Host
    node: ast.FunctionDef
    file: SourceFile
    scope: ChainMap[str, Any]
    defaults: Mapping[str, Any]
    parent: Function | None = None
    jit: Mapping[str, Any] | None = None
    """The options of its `tilelang.jit`."""
    jit_node: ast.expr | None = None
    cases: list[list[dict[str, Any]]] = field(default_factory=list)
    """For each decorator that supplies arguments (pytest's, the autotuner's), the sets that it supplies."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.host.call(self, args, kwargs)


def fingerprint(value: Any) -> object:
    """A key that is equal for compile-time values that make the same kernel."""
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, dict):
        return tuple(map(fingerprint, value.items()))
    if isinstance(value, m.Unknown):
        return (m.Unknown, fingerprint(value.options)) if isinstance(value, OneOf) else m.Unknown
    if isinstance(value, m.Expr | TorchDType | str | int | float | Name | None):
        return type(value), str(value)
    return value.node if isinstance(value, Function) else (type(value), str(getattr(value, "shape", "")))
