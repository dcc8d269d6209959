"""`torch.npu.FloatTensor` and its kin, which older scripts call, test for, and pass to `Tensor.type`."""

from __future__ import annotations

from typing import Any

import torch


class _TensorType(type):
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: torch.device | str | int = "npu") -> torch.Tensor:
        on_cpu: torch.Tensor = getattr(torch, cls.__name__.rpartition(".")[2])(*args)
        return on_cpu.to(device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == "npu" and value.dtype is cls.dtype


def _on_npu(kind: str) -> type:
    # `Tensor.type` finds the device and the dtype by the class's name.
    return _TensorType(f"torch.npu.{kind}Tensor", (), {"dtype": getattr(torch, f"{kind}Tensor").dtype})


BFloat16Tensor, BoolTensor, ByteTensor, CharTensor = map(_on_npu, ("BFloat16", "Bool", "Byte", "Char"))
DoubleTensor, FloatTensor, HalfTensor = map(_on_npu, ("Double", "Float", "Half"))
IntTensor, LongTensor, ShortTensor = map(_on_npu, ("Int", "Long", "Short"))
