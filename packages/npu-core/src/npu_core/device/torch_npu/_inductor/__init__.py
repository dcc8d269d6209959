"""The stand-in for torch_npu's Inductor backend. Importing it loads the toolkit's, as the real one loads its own."""

from __future__ import annotations

from typing import NoReturn

from npu_core.device.compiling.inductor import load_backend
from npu_core.device.missing import not_provided
from npu_core.device.torch_npu._inductor import config as config

load_backend()


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch_npu._inductor", name)
