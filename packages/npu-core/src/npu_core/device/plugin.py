"""Offers the `torch_npu` stand-in and its operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from npu_core.hookspecs import hookimpl

if TYPE_CHECKING:
    from npu_core.device.operators import Operator


@hookimpl
def npu_standins() -> Iterable[tuple[str, str]]:
    package = "npu_core.device.torch_npu"
    compilers = ((name, f"{package}.dynamo.{name}") for name in ("torchair", "npugraph_ex"))
    return [("torch_npu", package), *compilers, ("tbe", "npu_core.device.tbe")]


@hookimpl
def npu_operators() -> Iterable[Operator]:
    from npu_core.device.operators.table import built_in_operators

    return built_in_operators()


@hookimpl
def npu_lowerings() -> Iterable[tuple[str, Callable[..., Any]]]:
    from npu_core.device.operators.table import lowerings

    return lowerings()
