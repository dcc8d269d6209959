"""Offers the `torch_npu` stand-in, and the option `--cuda-as-npu`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from npu_core.hookspecs import hookimpl


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_core.cli.cuda_option import cuda_option

    return [("run:options", cuda_option)]


@hookimpl
def npu_standins() -> Iterable[tuple[str, str]]:
    return [("torch_npu", "npu_core.device.torch_npu")]
