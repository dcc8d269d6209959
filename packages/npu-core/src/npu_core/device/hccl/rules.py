"""The calls that torch_npu refuses, by its ProcessGroupHCCL.cpp. Errors begin with its words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.chips import Arch, current_chip
from npu_core.device.hccl.collectives import BY_OPERATOR, COMBINERS
from npu_core.torch_compat.schemas import tree_leaves

_REDUCED = {torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32}
_REDUCED_ON_THE_950 = {torch.uint64, torch.float64}
_REDUCED_AS_INT32 = {torch.bool, torch.uint8}
_MOVED = {torch.uint16, torch.uint32, torch.float8_e4m3fn, torch.float8_e5m2}
_MOVED |= _REDUCED | _REDUCED_ON_THE_950 | _REDUCED_AS_INT32

_LACKING = {"recv_any_source_": "recv without a source rank", "allgather_coalesced_": "all_gather_coalesced"}
_ONE_FOR_EACH_RANK = {
    "allgather_": ("output_tensors",),
    "gather_": ("output_tensors",),
    "reduce_scatter_": ("input_tensors",),
    "scatter_": ("input_tensors",),
    "alltoall_": ("output_tensors", "input_tensors"),
}


def check(name: str, arguments: dict[str, Any], ranks: int) -> None:
    if name not in BY_OPERATOR:
        raise RuntimeError(f"ProcessGroupHCCL does not support {_LACKING.get(name, name)}")
    if name == "barrier":
        return
    tensors = {key: [x for x in tree_leaves(value) if isinstance(x, Tensor)] for key, value in arguments.items()}
    everything = tree_leaves(tensors)
    if len(devices := {str(tensor.device) for tensor in everything}) > 1:
        raise RuntimeError(f"Tensors must be on same NPU device, but they are on {' and '.join(sorted(devices))}")
    for key, given in tensors.items():
        for tensor in given:
            _check_layout(name, key, tensor)
    _check_dtypes(name, everything, arguments.get("reduce_op"))
    if not 0 <= (root := arguments.get("root_rank", 0)) < ranks:
        raise ValueError(f"invalid root rank {root}: the group has {ranks} ranks")
    for key in _ONE_FOR_EACH_RANK.get(name, ()):
        if (count := len(tensors[key])) != ranks and (count or "root_rank" not in arguments):
            raise RuntimeError(f"the list of {key.replace('_', ' ')} has {count}, but the group has {ranks} ranks")
    if "_base_" in name or "_tensor_coalesced_" in name:
        outputs, inputs = [given for given in tensors.values() if given]
        _check_flat_sizes(name, outputs, inputs, ranks)


def _check_layout(name: str, key: str, tensor: Tensor) -> None:
    """HCCL gets an address and a count. torch_npu copies only the lists that have a tensor for each rank."""
    if name != "alltoall_" and key in _ONE_FOR_EACH_RANK.get(name, ()):
        is_taken = name in ("gather_", "scatter_") or _is_dense(tensor)
    elif name == "allreduce_coalesced_":
        is_taken = _is_dense(tensor)
    else:
        formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
        is_taken = any(tensor.is_contiguous(memory_format=format) for format in formats)
    if not is_taken:
        raise RuntimeError(
            f"Tensors must be contiguous for HCCL, but one of the shape {tuple(tensor.shape)} has the strides "
            f"{tensor.stride()}. Pass its contiguous() copy, and read any result from that."
        )


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True)).is_contiguous()


def _check_dtypes(name: str, tensors: Sequence[Tensor], reduce_op: str | None) -> None:
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) > 1 and name != "allgather_into_tensor_coalesced_":
        raise RuntimeError(f"Tensors must have identical type, but they are {' and '.join(sorted(map(str, dtypes)))}")
    if unknown := dtypes - _MOVED:
        raise RuntimeError(f"Unsupported data type for HCCL process group: {unknown.pop()}. View it as torch.uint8.")
    if reduce_op is None:
        return
    if reduce_op == "PREMUL_SUM":
        raise NotImplementedError("the simulated device does not provide PREMUL_SUM. Multiply first, and then sum.")
    if reduce_op not in COMBINERS:
        raise RuntimeError(f"Cannot use ReduceOp.{reduce_op} with HCCL")
    [dtype], chip = dtypes, current_chip()
    is_950 = chip.arch is Arch.A5
    is_widened = dtype in _REDUCED_AS_INT32 and "reduce_scatter" not in name
    if not (dtype in _REDUCED or is_widened or (is_950 and dtype in _REDUCED_ON_THE_950)):
        raise RuntimeError(f"HCCL {name.strip('_')}: Unsupported data type {dtype} on the {chip.name}")
    if reduce_op == "AVG" and not (dtype.is_floating_point or is_950):
        raise RuntimeError(f"HCCL cannot take ReduceOp.AVG of {dtype} on the {chip.name}. Sum, and then divide.")


def _check_flat_sizes(name: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], ranks: int) -> None:
    if name == "alltoall_base_":
        return
    for output, input in zip(outputs, inputs, strict=True):
        whole, part = (output, input) if "gather" in name else (input, output)
        if whole.numel() != part.numel() * ranks:
            raise RuntimeError(
                f"the larger tensor of {name.strip('_')} has {whole.numel()} elements, but must have "
                f"{part.numel()} for each of {ranks} ranks"
            )
