"""Seeds and generator state. Each device has a generator of its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch

from npu_core.device.npu.devices import DeviceLike, device_count, device_index


@functools.cache
def default_generator(index: int) -> torch.Generator:
    generator: torch.Generator = torch.ops.npu_device.default_generator(index)
    return generator


def manual_seed(seed: int) -> None:
    default_generator(device_index()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        default_generator(index).manual_seed(int(seed))


def seed() -> None:
    default_generator(device_index()).seed()


def seed_all() -> None:
    manual_seed_all(default_generator(0).seed())


def initial_seed() -> int:
    return default_generator(device_index()).initial_seed()


def get_rng_state(device: DeviceLike = "npu") -> torch.Tensor:
    return default_generator(device_index(device)).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "npu") -> None:
    default_generator(device_index(device)).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
