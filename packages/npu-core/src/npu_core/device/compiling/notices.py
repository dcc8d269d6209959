"""Tells the user, once, what stands in for a part of torch_npu's compilers."""

from __future__ import annotations

import functools

from npu_core.base.logs import log


@functools.cache
def say_once(sentence: str, level: str = "info") -> None:
    getattr(log, level)(sentence)
