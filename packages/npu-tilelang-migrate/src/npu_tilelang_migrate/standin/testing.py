"""`tilelang.testing`. Under `npu run --cuda-as-npu` the simulator counts as a GPU."""

from __future__ import annotations

import functools
import operator
import random
import sys
import unittest
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from npu_tilelang_migrate.runtime.profiler import torch_assert_close

__all__ = ["main", "requires_cuda", "requires_cuda_compute_version", "set_random_seed", "torch_assert_close"]

_MODES = ("ge", "gt", "eq", "lt", "le")


def main() -> None:
    """Run the calling script's tests."""
    sys.exit(import_module("pytest").main([sys.argv[0], *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def requires_cuda(test: Callable[..., Any]) -> Callable[..., Any]:
    return unittest.skipUnless(torch.cuda.is_available(), "needs a GPU, or `npu run --cuda-as-npu`")(test)


def requires_package(*packages: str) -> Callable[..., Any]:
    return unittest.skipUnless(all(map(find_spec, packages)), f"needs {', '.join(packages)}")


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Callable[..., Any]:
    wanted = major_version, minor_version
    fits = torch.cuda.is_available() and getattr(operator, mode)(torch.cuda.get_device_capability(), wanted)
    return unittest.skipUnless(fits, f"needs a compute capability {mode} {major_version}.{minor_version}")


def __getattr__(name: str) -> Callable[..., Any]:
    if (mode := name.removeprefix("requires_cuda_compute_version_")) in _MODES:
        return functools.partial(requires_cuda_compute_version, mode=mode)
    raise AttributeError(f"the stand-in for `tilelang.testing` has no `{name}`")
