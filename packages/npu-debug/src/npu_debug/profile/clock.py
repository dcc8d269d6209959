"""The cycle model's figures for a chip as a whole."""

from __future__ import annotations

from npu_core.chips import Arch, Chip

CLOCK_MHZ = {Arch.A3: 1850, Arch.A5: 1650}
_GM_BYTES_PER_CYCLE = {Arch.A3: 32, Arch.A5: 31}
"""What device memory delivers for each cube core and its two vector cores."""


def memory_cycles(size: int, chip: Chip) -> int:
    """How long device memory needs for so many bytes, however many cores ask."""
    return round(size / (_GM_BYTES_PER_CYCLE[chip.arch] * chip.cube_cores))
