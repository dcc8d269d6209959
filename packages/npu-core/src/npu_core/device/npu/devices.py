"""Which devices there are, what they are, and which one is current."""

from __future__ import annotations

import functools
import uuid
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from npu_core import settings
from npu_core.chips import Chip, current_chip
from npu_core.torch_compat.uncompiled import never_compiled

DeviceLike: TypeAlias = torch.device | str | int | None

_count = 0


@dataclass(frozen=True)
class DeviceUuid:
    """As torch_npu's: `bytes` is a list, and the text has the usual five groups."""

    text: str

    @property
    def bytes(self) -> list[int]:
        return list(uuid.UUID(self.text).bytes)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    multi_processor_count: int
    L2_cache_size: int
    uuid: DeviceUuid


def set_device_count(count: int) -> None:
    global _count
    _count = count


def device_index(device: DeviceLike = None) -> int:
    """The index of a device. None, a negative number and a bare `npu` name the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = device.index
    if device is None or device < 0:
        return current_device()
    if device >= _count:
        raise RuntimeError(
            f"invalid device npu:{device}: there are {_count} simulated devices "
            f"({settings.DEVICE_COUNT.variable} sets the number)"
        )
    return int(device)


def is_available() -> bool:
    return _count > 0


def is_initialized() -> bool:
    return _count > 0


def init() -> None:
    """The simulated device is ready as soon as `torch.npu` exists."""


def device_count() -> int:
    return _count


def current_device() -> int:
    return torch._C._accelerator_getDeviceIndex()


def set_device(device: DeviceLike) -> None:
    torch._C._accelerator_setDeviceIndex(device_index(device))


def exchange_device(device: int) -> int:
    """Make a device current and return the one that was. A negative index changes nothing."""
    return -1 if device < 0 else torch._C._accelerator_exchangeDevice(device_index(device))


@never_compiled
def synchronize(device: DeviceLike = None) -> None:
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()  # In a graph the call below has no result, and would be dropped as dead code.
    torch._C._accelerator_synchronizeDevice(device_index(device))


class device:
    """Makes a device the current one inside a `with` block."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        exchange_device(self.prev_idx)


class device_of(device):
    """Makes the device of a tensor or a storage the current one, if it is an npu."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else None)


def get_soc_version() -> int:
    return current_chip().soc_version


def get_device_name(device_name: DeviceLike = None) -> str:
    return get_device_properties(device_name).name


def get_device_properties(device_name: DeviceLike = None) -> DeviceProperties:
    return _properties(current_chip(), device_index(device_name))


@functools.cache
def _properties(chip: Chip, index: int) -> DeviceProperties:
    identity = DeviceUuid(str(uuid.uuid5(uuid.NAMESPACE_OID, f"simulated npu:{index}")))
    cores = chip.cube_cores, chip.vector_cores, chip.vector_cores
    return DeviceProperties(chip.name, chip.gm_bytes, *cores, chip.l2_bytes, identity)


def can_device_access_peer(device_id: DeviceLike, peer_device_id: DeviceLike) -> bool:
    return device_index(device_id) != device_index(peer_device_id)
