"""Lays tensors side by side in one, so that one operator can work on all."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


@torch.no_grad()
def npu_combine_tensors(list_of_tensor: Sequence[Tensor], require_copy_value: bool = True) -> Tensor | None:
    """Move the tensors into a new flat one. Without `require_copy_value` they become zeros."""
    for tensor in list_of_tensor:
        if tensor is None or tensor.device.type != "npu" or not tensor.is_contiguous():
            raise RuntimeError("Tensors to combine must be contiguous tensors on the npu")
        if (tensor.dtype, tensor.device) != (list_of_tensor[0].dtype, list_of_tensor[0].device):
            raise RuntimeError("Tensors to combine must have the same dtype and device")
    sizes = [tensor.numel() for tensor in list_of_tensor]
    if not sum(sizes):
        return None
    combined = list_of_tensor[0].new_zeros(sum(sizes))
    for tensor, part in zip(list_of_tensor, combined.split_with_sizes(sizes), strict=True):
        place = part.view(tensor.shape)
        tensor.data = place.copy_(tensor) if require_copy_value else place
    return combined


def get_part_combined_tensor(combined_tensor: Tensor | None, index: int, size: int) -> Tensor | None:
    if combined_tensor is None or size == 0:
        return None
    return combined_tensor.narrow(0, index, size)


def is_combined_tensor_valid(combined_tensor: Tensor | None, list_of_tensor: Sequence[Tensor | None]) -> bool:
    """Whether the tensors still lie in the combined one."""
    first = 0 if combined_tensor is None else combined_tensor.data_ptr()
    addresses = range(first, first + (0 if combined_tensor is None else combined_tensor.nbytes))
    return all(each is not None and each.is_contiguous() and each.data_ptr() in addresses for each in list_of_tensor)
