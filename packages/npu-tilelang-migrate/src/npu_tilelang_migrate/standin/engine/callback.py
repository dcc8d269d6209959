"""`tilelang.engine.callback`. Scripts often import these names without using them."""

from __future__ import annotations

from typing import Any, NoReturn

from npu_core.errors import UnsupportedError


def register_cuda_postproc(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError("no CUDA source is written here, so a callback cannot change it", hint="take it out")


register_cuda_postproc_callback = register_cuda_postproc
