"""What a backend that is written in Python needs of c10d's insides. Needed for torch 2.10 to 2.14."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from npu_core.torch_compat.patching import Patch, around
from npu_core.torch_compat.schemas import tree_leaves


def operator_names() -> list[str]:
    """The operators of c10d that hand an external device's tensors to its backend."""
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::"))
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return [name.removeprefix("c10d::") for name in names if has_kernel(name, "PrivateUse1")]


def bind(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The group's backend for the npu, and the call's other arguments by name. `reduce_op` becomes a name too."""
    arguments = dict(zip((argument.name for argument in _schema(name).arguments), args, strict=False), **kwargs)
    if "reduce_op" in arguments:
        arguments["reduce_op"] = dist.ReduceOp.RedOpType(arguments["reduce_op"].op()).name
    return _backend_of(dist.ProcessGroup.unbox(arguments.pop("process_group"))), arguments


def _backend_of(group: dist.ProcessGroup) -> Any:
    backend = group._get_backend(device := torch.device("npu"))
    # torch takes a group that was made with no backend's name for gloo's, and DDP then looks it up by that type.
    if group._device_types == [device]:
        group._register_backend(device, dist.ProcessGroup.BackendType.GLOO, backend)
    return backend


def finished(name: str, outputs: Any) -> Any:
    """What an operator returns if its work is done."""
    done: torch.futures.Future[Any] = torch.futures.Future()
    done.set_result(tree_leaves(outputs))
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]
    return work if len(_schema(name).returns) == 1 else (outputs, work)


def add_hccl_query() -> None:
    """torch_npu adds this function to torch.distributed."""
    setattr(dist, "is_hccl_available", dist.is_gloo_available)  # noqa: B010


def patch_wait() -> Patch:
    """Work that is made from a future refuses a timeout, even if it has finished."""

    def wait(stock: Any, work: Any, *timeout: Any, **named: Any) -> Any:
        return stock(work) if (timeout or named) and work.is_completed() else stock(work, *timeout, **named)

    return around(dist.Work, "wait")(wait)()


def _schema(name: str) -> Any:
    return getattr(torch.ops.c10d, name).default._schema
