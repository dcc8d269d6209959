"""`tbe.common.platform`. Liger-Kernel and flash-linear-attention size their blocks by it."""

from __future__ import annotations

from npu_core.chips import Chip, Space, current_chip, find_chip
from npu_core.device.missing import not_provided

_MEMORIES = {f"{space.name}_SIZE": space for space in (Space.UB, Space.L1, Space.L0A, Space.L0B, Space.L0C)}
_chosen: Chip | None = None


def set_current_compile_soc_info(soc_version: str) -> None:
    """Choose the chip that `get_soc_spec` describes. The simulated device stays as it is."""
    global _chosen
    _chosen = find_chip(soc_version)


def get_soc_spec(key: str) -> int:
    """The bytes of one core's memory, for a key such as `UB_SIZE`."""
    if key not in _MEMORIES:
        raise not_provided("tbe.common.platform", f"get_soc_spec({key!r})")
    return (_chosen or current_chip()).memory[_MEMORIES[key]]
