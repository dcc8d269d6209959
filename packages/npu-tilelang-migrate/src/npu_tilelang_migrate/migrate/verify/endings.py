"""Ends a test that was written for a GPU before it costs a CPU too much. What it has launched until then is kept."""

from __future__ import annotations

import contextlib
import math
import signal
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

_SECONDS = 120
_MAKERS = ("rand", "randn", "randint", "empty")


class EndOfTest(BaseException):
    """No handler of errors in a test catches this."""


@contextlib.contextmanager
def limits(elements: float) -> Iterator[None]:
    """Raises `EndOfTest` in the block when it takes long, or is about to have made more than `elements`."""

    def stop(*_: object) -> None:
        raise EndOfTest

    def counting(make: Callable[..., Any], keeps_count: bool) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            nonlocal elements
            shape = kwargs.get("size") or next((arg for arg in args if isinstance(arg, tuple | list)), args)
            if (wanted := math.prod(size for size in shape if type(size) is int)) > elements:
                raise EndOfTest
            elements -= wanted if keeps_count else 0
            return make(*args, **kwargs)

        return counted

    with contextlib.ExitStack() as stack:
        for name in _MAKERS:  # The toolkit makes empty tensors too, so those count only one at a time.
            stack.enter_context(mock.patch.object(torch, name, counting(getattr(torch, name), name != "empty")))
        stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, stop))
        stack.callback(signal.alarm, 0)
        signal.alarm(_SECONDS)
        yield
