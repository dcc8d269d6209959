"""The stand-in for `torch_npu`. Importing it brings the simulated device up."""

from __future__ import annotations


def _autoload() -> None:
    """torch calls this during its own import when the real package is installed, so it comes before the imports."""


from npu_core.device import ensure_device  # noqa: E402

ensure_device()

from typing import NoReturn  # noqa: E402

from npu_core.device import npu  # noqa: E402
from npu_core.device.missing import not_provided  # noqa: E402
from npu_core.device.registration import publish  # noqa: E402

__all__ = ["npu"]

__version__ = "2.13.0+simulated"

publish(npu, f"{__name__}.npu")


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch_npu", name)
