"""Offers the backend to scripts that import only torch_npu."""

from __future__ import annotations

from npu_core.hookspecs import hookimpl


@hookimpl
def npu_inductor_backend() -> str:
    from npu_inductor import enable

    enable()
    return "npu-inductor"
