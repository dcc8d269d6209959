"""The kinds of function that a kernel can call, and the outer names that it sees."""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any

from npu_core.tracing.functions import visible_names
from npu_core.tracing.source import definition_of
from npu_core.tracing.texts import keep_function
from npu_triton.dtypes import unwrapped
from npu_triton.errors import CompilationError

_PLAIN_DATA = (int, float, str, tuple, list, dict)


class JITCallable:
    """A function that has `@triton.jit`. A call of it in a kernel is inlined."""

    def __init__(self, fn: FunctionType) -> None:
        functools.update_wrapper(self, fn)  # type: ignore[arg-type]
        self.fn, self.__globals__ = fn, fn.__globals__
        keep_function(fn)

    @functools.cached_property
    def src(self) -> str:
        """The source from `def` on, which FlagGems pastes into the files that it generates."""
        node = copy.copy(definition_of(self.fn, CompilationError).node)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        return ast.unparse(node) + "\n"

    @functools.cached_property
    def cache_key(self) -> str:
        """FlagGems names its generated files and its stored tuning results by this."""
        return hashlib.sha256(self.src.encode()).hexdigest()


def constexpr_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Python runs, on the host or on a kernel's compile-time values."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*unwrapped(args), **{name: unwrapped(value) for name, value in kwargs.items()})

    return call


def is_constexpr_annotation(annotation: object) -> bool:
    return "constexpr" in str(getattr(annotation, "__name__", annotation))


class OuterNames(Mapping[str, Any]):
    """What a jit function sees around it. Triton hides plain data, since it would not notice a change of that."""

    def __init__(self, function: FunctionType) -> None:
        self._names = visible_names(function)
        self._annotations = function.__globals__.get("__annotations__", {})
        self._allows_all = os.environ.get("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS") == "1"

    def __getitem__(self, name: str) -> Any:
        value = self._names[name]
        is_declared = self._allows_all or is_constexpr_annotation(self._annotations.get(name))
        if type(value) in (*_PLAIN_DATA, bool) and not is_declared:
            raise KeyError(name)
        return unwrapped(value)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
