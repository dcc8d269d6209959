"""Follows what kernels write during a run, and who reads it, to tell results from intermediate values."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence

import torch

from npu_core import ir
from npu_debug.storages import bytes_of, digest
from npu_debug.tune.records import Output, Values

_POISON_BYTE = 0xFF
_SUM = "aten::sum"
_IN_NUMPY = (torch.float16, torch.float32, torch.float64)


def is_unwritten(tensor: torch.Tensor) -> bool:
    return bool((bytes_of(tensor) == _POISON_BYTE).all())


def storage_size(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.itemsize


class OutputTracker:
    def __init__(self, outputs: list[Output]) -> None:
        self._outputs = outputs
        self._latest: weakref.WeakKeyDictionary[torch.UntypedStorage, Output] = weakref.WeakKeyDictionary()
        self._closed: set[Output] = set()
        """Those that the script has used. A launch that writes their storage again begins a new output."""
        self._copies: dict[tuple[object, ...], Values] = {}
        self._being_summed: Output | None = None

    def output_in(self, tensor: torch.Tensor) -> Output | None:
        return self._latest.get(tensor.untyped_storage())

    def note_launch(
        self,
        kernel: ir.Kernel,
        identity: str,
        reads: Mapping[str, torch.Tensor],
        writes: Mapping[str, torch.Tensor],
        workspaces: Sequence[str],
    ) -> None:
        """Call it after the launch. Whole storages are kept, since one launch or many may fill a tensor."""
        for output in filter(None, map(self.output_in, reads.values())):
            output.is_passed_on = True
        for name, tensor in writes.items():
            values, found = self._copy(_whole(tensor)), self.output_in(tensor)
            if found is None or found in self._closed:
                found = Output(name, kernel.name, kernel.location, values, is_workspace=name in workspaces)
                self._latest[tensor.untyped_storage()] = found
                self._outputs.append(found)
            found.values, found.is_passed_on = values, False
            found.writers.add(identity)

    def note_operator(self, name: str, reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]) -> None:
        """Call it for each eager operator of the script. The device tells of its reads first, then of its writes."""
        if self._being_summed is not None and name == _SUM and writes:
            self._being_summed.summed = self._copy(writes[0])
        self._being_summed = None
        for output in filter(None, map(self.output_in, reads)):
            self._being_summed = output if name == _SUM and output not in self._closed else None
            output.is_read_by_script, output.summed = True, None
        self._closed.update(filter(None, map(self.output_in, (*reads, *writes))))

    def _copy(self, tensor: torch.Tensor) -> Values:
        """Equal tensors share one copy, so that a loop which times a kernel does not fill the memory."""
        key = digest(tensor), tensor.dtype, tensor.shape
        if key not in self._copies:
            self._copies[key] = values_of(tensor.detach().to("cpu", copy=True))
        return self._copies[key]


def values_of(tensor: torch.Tensor) -> Values:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.dtype is torch.float4_e2m1fn_x2:  # torch cannot convert it, so its bits must agree.
        tensor = tensor.view(torch.uint8)
    if not tensor.is_floating_point():
        return Values(tensor.numpy(), dtype, 0.0)
    array = (tensor if tensor.dtype in _IN_NUMPY else tensor.float()).numpy()
    return Values(array, dtype, torch.finfo(tensor.dtype).eps)


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """All elements of a tensor's storage, in the tensor's own shape if it has them all."""
    size = storage_size(tensor)
    return tensor if tensor.numel() == size else tensor.detach().as_strided((size,), (1,), 0)
