"""Keeps Python's garbage collector out of the compiler's stages."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Put off collections until the block ends, when most of its objects are dead.

    The analyses of a long kernel hold so many objects that they would start full collections again and again, each of
    which visits all of torch's objects too. That would take a quarter of the time.
    """
    if not gc.isenabled():  # The program, or an outer block, has turned it off and will turn it on again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
