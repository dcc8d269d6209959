"""Registers the dialects' names, their instructions and settings, and the `tilelang` stand-in."""

from __future__ import annotations

from collections.abc import Iterable

from npu_core.hookspecs import hookimpl


@hookimpl
def npu_tilelang_names(dialect: str) -> Iterable[tuple[str, object]]:
    from npu_tilelang_migrate import dialects
    from npu_tilelang_migrate.language import scalars, structure

    names: dict[str, object] = {**scalars.NAMES, **structure.NAMES, **dialects.package(dialect).NAMES}
    return names.items()


@hookimpl
def npu_standins() -> Iterable[tuple[str, str]]:
    return [("tilelang", "npu_tilelang_migrate.standin")]
