"""Registers the backend, and gives each of c10d's operators a kernel for the device."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from npu_core.device.hccl import collectives, rules
from npu_core.device.hccl.peers import Peers
from npu_core.device.npu.devices import synchronize
from npu_core.device.recording import streams
from npu_core.device.recording.rules import before_host_access
from npu_core.device.recording.tasks import Task, freeze
from npu_core.torch_compat import process_groups
from npu_core.torch_compat.patching import install
from npu_core.torch_compat.schemas import tree_leaves, tree_map_only
from npu_core.torch_compat.uncompiled import never_compiled

_operators = torch.library.Library("c10d", "IMPL")


def register_hccl() -> None:
    if not (dist.is_available() and dist.is_gloo_available()):
        return
    dist.Backend.register_backend("hccl", dist.ProcessGroupGloo, devices=["npu"])
    process_groups.add_hccl_query()
    install(process_groups.patch_wait())
    # torch has kernels of its own for them, which would hand gloo a device that it refuses.
    with warnings.catch_warnings(action="ignore"):
        for name in process_groups.operator_names():
            _operators.impl(name, functools.partial(_kernel, name), "PrivateUse1")


@never_compiled
def _kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    backend, arguments = process_groups.bind(name, args, kwargs)
    rules.check(name, arguments, backend.size())
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
    peers, stream = Peers(backend, tensors[0].get_device()), streams.recording_stream(tensors)
    if stream is not None and name not in ("barrier", "send", "recv_"):
        streams.give(stream, Task(f"c10d::{name}", functools.partial(_run, name, peers, freeze(arguments))))
    else:
        if stream is not None:
            before_host_access(f"c10d::{name}", stream.device)
        if name == "barrier":  # On a chip the host waits for it, and so for the device's work.
            synchronize()
        # Two ranks may both start with a send or a receive, so waiting for it at once would never end.
        if (unfinished := _run(name, peers, arguments)) is not None:
            return unfinished.boxed()
    return process_groups.finished(name, outputs=args[0])


def _run(name: str, peers: Peers, arguments: dict[str, Any]) -> Any:
    return collectives.BY_OPERATOR[name](peers, **tree_map_only(Tensor, torch.ops.npu_device.host_twin, arguments))
