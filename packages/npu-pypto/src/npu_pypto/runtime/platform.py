"""The chip, as PyPTO Pro describes it to host code."""

from __future__ import annotations

from dataclasses import dataclass

from npu_core.chips import Arch, current_chip


@dataclass(frozen=True)
class PlatformInfo:
    soc_version: str
    arch: str
    core_num: int
    cube_core_num: int
    vector_core_num: int


def get_platform_info(force_refresh: bool = False) -> PlatformInfo:
    """The chip's generation and its numbers of cores. Nothing is cached, so `force_refresh` changes nothing."""
    chip = current_chip()
    version = "DAV_3510" if chip.arch is Arch.A5 else "DAV_2201"
    return PlatformInfo(version, chip.arch.value, chip.cube_cores, chip.cube_cores, chip.vector_cores)
