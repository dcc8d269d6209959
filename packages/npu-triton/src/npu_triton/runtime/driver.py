"""What hosts ask of `triton.runtime.driver.active`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from npu_core import device
from npu_core.chips import current_chip
from npu_triton.runtime.timing import do_bench


@dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: str
    warp_size: int


class NPUUtils:
    def get_device_properties(self, device: object = None) -> dict[str, int]:
        chip = current_chip()
        return {"max_shared_mem": 1, "num_aicore": chip.cube_cores, "num_vectorcore": chip.vector_cores}

    def get_arch(self) -> str:
        return current_chip().name

    def get_aicore_num(self) -> int:
        return current_chip().cube_cores

    def get_aivector_core_num(self) -> int:
        return current_chip().vector_cores


class NPUDriver:
    utils = NPUUtils()

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", self.utils.get_arch(), 0)

    def get_device_interface(self) -> Any:
        device.ensure_device()
        return torch.npu  # type: ignore[attr-defined]

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench

    def get_current_device(self) -> int:
        return int(self.get_device_interface().current_device())

    def set_current_device(self, index: int) -> None:
        self.get_device_interface().set_device(index)

    def get_current_stream(self, index: int | None = None) -> int:
        return int(self.get_device_interface().current_stream(index).npu_stream)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", self.get_current_device())
