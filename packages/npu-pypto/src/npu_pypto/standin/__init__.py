"""What `import pypto` gives under `npu run`: the little of the graph front end that PyPTO Pro scripts touch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from npu_core.device import ensure_device

__all__ = ["options"]

ensure_device()


@contextlib.contextmanager
def options(*args: Any, **kwargs: Any) -> Iterator[None]:
    """A decorator or a `with` block that sets options of PyPTO's graph compiler. None of them affects a Pro kernel."""
    yield


def __getattr__(name: str) -> Any:
    raise AttributeError(f"pypto.{name} is not available: this stand-in serves PyPTO Pro scripts (pypto_pro) only")
