"""The stand-in for `torch_npu`. Importing it brings the simulated device up."""

# ruff: noqa: E402

from __future__ import annotations


def _autoload() -> None:
    """torch calls this during its own import when the real package is installed, so it comes before the imports."""


from npu_core.device import DeviceError, is_simulated

if not is_simulated():
    raise DeviceError("the torch_npu stand-in cannot serve a real chip", hint="import the real torch_npu")

from importlib import import_module
from typing import Any

import torch

from npu_core.base.torch_versions import series_of as _series_of
from npu_core.device import npu
from npu_core.device.missing import not_provided
from npu_core.device.operators.dtypes import CONSTANTS as _DTYPES
from npu_core.device.operators.table import all_operators, define_operators
from npu_core.device.registration import publish
from npu_core.device.torch_npu import _C as _C
from npu_core.device.torch_npu import dynamo as dynamo
from npu_core.device.torch_npu import utils as utils
from npu_core.device.torch_npu.formats import Format, get_npu_format

__all__ = [
    "Format",
    "get_npu_format",
    "npu",
]

__version__ = "{}.{}.0+simulated".format(*_series_of(torch.__version__))

_LOADED_ON_USE = ("_inductor", "optim", "profiler")
"""Scripts use these modules without importing them. The real `_inductor` is there after the first `torch.compile`."""

publish(npu, f"{__name__}.npu")
setattr(npu, "npugraph_ex", dynamo.npugraph_ex)  # noqa: B010
for _parent in ("torch", __name__):
    publish(dynamo.npugraph_ex, f"{_parent}.npu.npugraph_ex")


def _operator_namespaces() -> dict[str, str]:
    names = (found.parsed.name.split("::") for found in all_operators() if found.is_public)
    return {name: namespace for namespace, name in names}


def __getattr__(name: str) -> Any:
    """torch_npu offers its operators under its own name too, and has a number for each dtype."""
    if name in _DTYPES:
        return _DTYPES[name]
    if name in _LOADED_ON_USE:
        return import_module(f"{__name__}.{name}")
    if name.startswith("__") or (namespace := _operator_namespaces().get(name)) is None:
        raise not_provided("torch_npu", name)
    define_operators()
    return globals().setdefault(name, getattr(getattr(torch.ops, namespace), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_DTYPES, *_operator_namespaces()})
