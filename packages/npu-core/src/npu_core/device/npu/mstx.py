"""Markers for the profiler. They lie on the host's timeline, whatever stream they name."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self

import torch

from npu_core.profiling import listening

_numbers = itertools.count(1)
_ranges: dict[int, tuple[str, str, int]] = {}
"""The message, domain and start of each range that has not ended."""
_pushed: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
"""The ranges of `range_push`, by thread and domain."""


def _is_message(message: object) -> bool:
    if not (is_text := isinstance(message, str) and bool(message)):
        warnings.warn(f"mstx needs a message, not {message!r}", stacklevel=3)
    return is_text


class annotate(contextlib.AbstractContextManager["annotate"]):
    """A range around a `with` block or a function."""

    def __init__(self, message: str = "", stream: torch.Stream | None = None, domain: str = "default") -> None:
        self.message, self.stream, self.domain, self.range_id = message, stream, domain, 0

    def __enter__(self) -> Self:
        self.range_id = mstx.range_start(self.message, self.stream, self.domain)
        return self

    def __exit__(self, *exception: object) -> None:
        mstx.range_end(self.range_id, self.domain)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            with annotate(self.message or function.__name__, self.stream, self.domain):
                return function(*args, **kwargs)

        return annotated


class mstx:
    annotate = mstx_range = annotate

    @staticmethod
    def mark(message: str, stream: torch.Stream | None = None, domain: str = "default") -> None:
        if _is_message(message) and listening.listener:
            listening.listener.mark(message, domain, now := time.monotonic_ns(), now)

    @staticmethod
    def range_start(message: str, stream: torch.Stream | None = None, domain: str = "default") -> int:
        """The number that ends the range, or 0 if none was started."""
        if not _is_message(message):
            return 0
        _ranges[number := next(_numbers)] = message, domain, time.monotonic_ns()
        return number

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        if (started := _ranges.pop(range_id, None)) and listening.listener:
            listening.listener.mark(*started, time.monotonic_ns())

    @staticmethod
    def range_push(message: str, stream: torch.Stream | None = None, domain: str = "default") -> int:
        """The depth of the new range, from 0, or -1 if none was started."""
        if not _is_message(message):
            return -1
        (stack := _pushed[threading.get_ident(), domain]).append(mstx.range_start(message, stream, domain))
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """The depth of the range that has ended, or -1 if there was none."""
        if not (stack := _pushed[threading.get_ident(), domain]):
            return -1
        mstx.range_end(stack.pop(), domain)
        return len(stack)
