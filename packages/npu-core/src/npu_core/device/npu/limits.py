"""Limits on the cores that CANN's own operators take. They can be read back, and change no result."""

from __future__ import annotations

import torch

from npu_core.chips import current_chip
from npu_core.device.npu.devices import device_count

Limit = dict[str, int]

_limits: dict[tuple[int, int | None], Limit] = {}
"""By device and stream. The device's own limit has None for the stream."""


def set_device_limit(device: int, cube_num: int = -1, vector_num: int = -1) -> None:
    """A count of -1 stays as it is."""
    _set(_of_device(device), cube_num, vector_num)


def get_device_limit(device: int) -> Limit:
    return _all_cores() | _limits.get(_of_device(device), {})


def set_stream_limit(stream: torch.Stream, cube_num: int = -1, vector_num: int = -1) -> None:
    _set(_of_stream(stream), cube_num, vector_num)


def get_stream_limit(stream: torch.Stream) -> Limit:
    own = _limits.get(_of_stream(stream), {})
    return get_device_limit(stream.device_index) | own


def reset_stream_limit(stream: torch.Stream) -> None:
    _limits.pop(_of_stream(stream), None)


def _all_cores() -> Limit:
    chip = current_chip()
    return {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}


def _set(key: tuple[int, int | None], *counts: int) -> None:
    most = _all_cores()
    given = {name: count for name, count in zip(most, counts, strict=True) if count != -1}
    for name, count in given.items():
        if not isinstance(count, int) or not 0 <= count <= most[name]:
            raise RuntimeError(f"{name} cannot be {count!r}: the {current_chip().name} has {most[name]}")
    _limits.setdefault(key, {}).update(given)


def _of_device(device: int) -> tuple[int, None]:
    if type(device) is not int:
        raise TypeError(f"device must be an int, not {type(device).__name__}")
    if not 0 <= device < device_count():
        raise AssertionError(f"Invalid device id {device}")
    return device, None


def _of_stream(stream: torch.Stream) -> tuple[int, int]:
    if not isinstance(stream, torch.Stream):
        raise AssertionError(f"stream must be a torch.npu.Stream, not {type(stream).__name__}")
    return stream.device_index, stream.stream_id
