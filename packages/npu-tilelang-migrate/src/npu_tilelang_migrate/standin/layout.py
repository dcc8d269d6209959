"""`tilelang.layout`. A layout decides where elements lie in a GPU's banks and registers, and changes no result."""

from __future__ import annotations

from typing import Any


class Layout:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class Fragment(Layout):
    pass


def __getattr__(name: str) -> type[Layout]:
    if name.startswith("make_") and "layout" in name:
        return Layout
    raise AttributeError(f"the stand-in for `tilelang` has no `{name}`")
