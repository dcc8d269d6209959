"""`tilelang.utils.target`."""

from __future__ import annotations

from typing import Any

from npu_core.chips import Arch
from npu_tilelang_migrate.dialects.npu.shared.program import chosen_chip


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """There are no objects for targets here, so it is always a name."""
    return "cuda" if target == "auto" else target


def determine_platform(platform: str = "auto") -> str:
    """The A tree's name for the generation of chips that kernels are checked against."""
    chip = chosen_chip()
    return platform if platform != "auto" else "A5" if chip.arch is Arch.A5 else "A2" if "910B" in chip.name else "A3"
