"""Turns off Inductor's pattern for the `cumsum` of a constant. Needed for torch 2.10 to 2.14.

It fails on a tensor with no dimensions, and it multiplies by the fill value as written, not as the dtype holds it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch._inductor.fx_passes import post_grad


@contextlib.contextmanager
def patch() -> Iterator[None]:
    # `mock.patch.dict` would also undo the patterns that Inductor registers during its first compile.
    patterns, key = post_grad.pass_patterns[1].patterns, ("call_function", torch.ops.aten.cumsum.default)
    stock, patterns[key] = patterns[key], []
    assert stock, "Inductor has moved its pattern for the cumsum of a constant"
    try:
        yield
    finally:
        patterns[key] = stock
