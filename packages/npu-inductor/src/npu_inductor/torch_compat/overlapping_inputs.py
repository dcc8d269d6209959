"""Stops AOTAutograd from merging inputs that share memory, and asks it which are written. For torch 2.10 to 2.14.

It looks for shared memory in the first call only, and Dynamo has no guard for it. So a graph is compiled for inputs
that are apart, and `backend.call_guard` checks each call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch._functorch._aot_autograd import runtime_wrappers


@contextlib.contextmanager
def patch() -> Iterator[list[int]]:
    """The list gets the positions of the written inputs, also when the graph comes from a cache."""
    written: list[int] = []
    stock = runtime_wrappers.RuntimeWrapper.post_compile

    def post_compile(*args: Any, runtime_metadata: Any) -> Any:
        written[:] = [at for at, info in enumerate(runtime_metadata.input_info) if info.mutates_data]
        return stock(*args, runtime_metadata=runtime_metadata)

    with (
        mock.patch.object(runtime_wrappers.RuntimeWrapper, "post_compile", post_compile),
        mock.patch.object(runtime_wrappers, "compute_overlapping_inputs", lambda *_: set()),
    ):
        yield written
