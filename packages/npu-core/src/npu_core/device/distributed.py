"""The backend `hccl` of torch.distributed. On the simulator it is gloo, working on the device's memory."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch._compile import _disable_dynamo
from torch.utils import _pytree as pytree

from npu_core.device.npu.devices import synchronize
from npu_core.device.recording import streams
from npu_core.device.recording.rules import before_host_access
from npu_core.device.recording.tasks import Task, freeze

_operators = torch.library.Library("c10d", "IMPL")
# Two ranks may both start with one of these, so waiting for it at once would never end.
_POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
# HCCL counts the elements of their tensors, whatever the shapes. gloo cuts the larger one along its first axis.
_FLAT = (
    "_allgather_base_",
    "_reduce_scatter_base_",
    "allgather_into_tensor_coalesced_",
    "reduce_scatter_tensor_coalesced_",
)


def register_hccl() -> None:
    if not (dist.is_available() and dist.is_gloo_available()):
        return
    dist.Backend.register_backend("hccl", dist.ProcessGroupGloo, devices=["npu", "cpu"])
    names = (name.removeprefix("c10d::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::"))
    # torch has kernels of its own for them, which would hand gloo a device that it refuses.
    with warnings.catch_warnings(action="ignore"):
        for name in names:
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"c10d::{name}", "PrivateUse1"):
                _operators.impl(name, functools.partial(_run_or_record, name), "PrivateUse1")


@_disable_dynamo
def _run_or_record(name: str, *args: Any, **kwargs: Any) -> Any:
    stream = streams.recording_stream(x for x in pytree.tree_leaves(args) if isinstance(x, torch.Tensor))
    if stream is None or "barrier" in name or name in _POINT_TO_POINT:
        if stream is not None:
            before_host_access(f"c10d::{name}", stream.device)
        return _run_on_host(name, *args, **kwargs)
    # The task may be the group's last holder. Freeing a group waits for gloo's threads, which need the GIL to free
    # their tensors. An unboxed group lets go of the GIL for that, and a boxed one does not.
    frozen = pytree.tree_map_only(_is_boxed_group, dist.ProcessGroup.unbox, freeze(args))

    def replay() -> None:
        _run_on_host(name, *pytree.tree_map_only(dist.ProcessGroup, dist.ProcessGroup.boxed, frozen), **kwargs)

    streams.give(stream, Task(f"c10d::{name}", replay))
    work = _finished_work(args[0])  # A collective's first argument is its output.
    return work if len(getattr(torch.ops.c10d, name).default._schema.returns) == 1 else (args[0], work)


def _run_on_host(name: str, *args: Any, **kwargs: Any) -> Any:
    originals: dict[int, torch.Tensor] = {}

    def to_host(value: Any) -> Any:
        if _is_boxed_group(value):
            _add_cpu_backend(dist.ProcessGroup.unbox(value))
        if not (isinstance(value, torch.Tensor) and value.device.type == "npu"):
            return value
        twin = torch.ops.npu_device.host_twin(value)
        if name in _FLAT and twin.is_contiguous():
            twin = twin.view(-1)
        originals[twin._cdata] = value
        return twin

    if name == "barrier":  # On a chip the host waits for it, and so for the device's work.
        synchronize()
    args, kwargs = pytree.tree_map(to_host, (args, kwargs))
    result = getattr(torch.ops.c10d, name)(*args, **kwargs)
    if result is None or name in _POINT_TO_POINT:
        return result
    *tensors, work = result if isinstance(result, tuple) else (result,)
    if work is not None:
        dist.Work.unbox(work).wait()
    if not tensors:
        return work
    # The work's own future holds the twins, and callers go on computing with what it gives.
    outputs = pytree.tree_map_only(torch.Tensor, lambda twin: originals[twin._cdata], tensors[0])
    return outputs, _finished_work(outputs)


def _is_boxed_group(value: Any) -> bool:
    return isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup"  # type: ignore[attr-defined]


def _finished_work(outputs: Any) -> Any:
    done: torch.futures.Future[Any] = torch.futures.Future()
    done.set_result(pytree.tree_leaves(outputs))
    return torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]


def _add_cpu_backend(group: dist.ProcessGroup) -> None:
    """A group that was asked for as `npu:hccl` has no backend for the twins yet."""
    cpu = torch.device("cpu")
    if cpu not in group._device_types:
        group._register_backend(cpu, dist.ProcessGroup.BackendType.GLOO, group._get_backend(torch.device("npu")))
