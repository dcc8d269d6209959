"""`triton.language.core`, where Triton defines most names of `triton.language`."""

from __future__ import annotations

import sys
from typing import Any

from npu_triton.dtypes import constexpr, unwrapped
from npu_triton.errors import UnsupportedLanguageConstruct

CONSTEXPR_0 = constexpr(0)
_unwrap_if_constexpr = unwrapped


def _aggregate(cls: type) -> type:
    """vLLM imports it on every device, and uses it only in kernels for GPUs."""
    raise UnsupportedLanguageConstruct("the toolkit does not have Triton's aggregates", hint="pass a named tuple")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["npu_triton.standin.language"], name)
