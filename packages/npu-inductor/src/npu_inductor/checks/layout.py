"""`TORCHINDUCTOR_NPU_EXT_LAYOUT_CHECK`: a kernel's inputs must lie in memory as they did when it was compiled."""

from __future__ import annotations

import torch

from npu_inductor.errors import LayoutError


def check_layout(kernel: str, name: str, tensor: torch.Tensor, sizes: tuple[int, ...], steps: tuple[int, ...]) -> None:
    # No index ever moves along an axis of one element, so its stride is free.
    if tensor.shape == sizes and (
        0 in sizes or all(size == 1 or a == b for size, a, b in zip(sizes, steps, tensor.stride(), strict=True))
    ):
        return
    raise LayoutError(
        f"{name} of kernel {kernel} was compiled for shape {sizes} and stride {steps},"
        f" but has shape {tuple(tensor.shape)} and stride {tensor.stride()}",
        hint="the operator that made it must return the layout that its fake or meta function promises",
    )
