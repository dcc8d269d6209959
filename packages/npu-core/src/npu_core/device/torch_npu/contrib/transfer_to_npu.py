"""Importing this sends a CUDA script to the npu, for the rest of the process."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._device import _device_constructors

from npu_core import settings
from npu_core.base.imports import after_import
from npu_core.base.logs import log
from npu_core.device import npu
from npu_core.device.npu import devices, tensor_types
from npu_core.device.npu.devices import DeviceLike, DeviceProperties
from npu_core.device.npu.graphs import NPUGraph
from npu_core.torch_compat import compiling_as_cuda
from npu_core.torch_compat.cuda_as_npu import cuda_to_npu, redirect_constructors, redirect_internals
from npu_core.torch_compat.patching import install

_MORE_FACTORIES = (
    *("empty_like", "full_like", "ones_like", "rand_like", "randint_like", "randn_like", "zeros_like"),
    *("normal", "set_default_device", "get_device_module"),
)
_TENSOR_METHODS = (
    "to",
    "new_empty",
    "new_empty_strided",
    "new_full",
    "new_ones",
    "new_tensor",
    "new_zeros",
    "pin_memory",
)


@dataclasses.dataclass(frozen=True)
class _GpuProperties(DeviceProperties):
    """With what Dynamo and Inductor read of any `cuda` device that is available."""

    gcnArchName: str
    major: int = 8
    minor: int = 0


def _gpu_properties(device: DeviceLike = None) -> _GpuProperties:
    own = devices.get_device_properties(device)
    return _GpuProperties(**vars(own), gcnArchName=own.name)


def _nccl_to_hccl(value: Any) -> Any:
    """For a backend, or a list of them such as `cpu:gloo,cuda:nccl`. It redirects devices too."""
    if isinstance(value, str) and re.fullmatch(r"(?:\w+:\w+,)*(?:\w+:)?nccl(?:,\w+:\w+)*", value, re.IGNORECASE):
        return value.lower().replace("nccl", "hccl").replace("cuda:", "npu:")
    return cuda_to_npu(value)


def _devices_to_npu(value: Any) -> Any:
    """For a device, a list of them such as `device_ids`, or a map between them such as `map_location`."""
    if type(value) is dict:
        return {cuda_to_npu(key): cuda_to_npu(item) for key, item in value.items()}
    return type(value)(map(cuda_to_npu, value)) if type(value) in (list, tuple) else cuda_to_npu(value)


def _redirected(function: Callable[..., Any], convert: Callable[[Any], Any] = cuda_to_npu) -> Callable[..., Any]:
    @functools.wraps(function)
    def on_npu(*args: object, **kwargs: object) -> Any:
        return function(*map(convert, args), **{name: convert(value) for name, value in kwargs.items()})

    return on_npu


def _redirect(owner: object, *names: str, convert: Callable[[Any], Any] = cuda_to_npu) -> None:
    for name in names:
        setattr(owner, name, _redirected(getattr(owner, name), convert))


def _redirect_on_import(module: str, class_name: str) -> None:
    after_import(module, lambda: _redirect(getattr(sys.modules[module], class_name), "__init__"))


def _redirect_profiler() -> None:
    from npu_core.device.torch_npu import profiler

    for name in ("profile", "schedule", "tensorboard_trace_handler"):
        setattr(torch.profiler, name, getattr(profiler, name))


def _redirect_distributed() -> None:
    dist.init_process_group = _redirected(dist.init_process_group, _nccl_to_hccl)
    c10d = dist.distributed_c10d
    c10d._new_group_with_tag = _redirected(c10d._new_group_with_tag, _nccl_to_hccl)  # `new_group` calls it.
    dist.is_nccl_available = dist.is_gloo_available
    _redirect(dist, "init_device_mesh")
    _redirect(dist.device_mesh, "init_device_mesh")
    _redirect(dist.device_mesh.DeviceMesh, "__init__")
    _redirect(dist.ProcessGroup, "_get_backend")
    _redirect(torch.nn.parallel.DistributedDataParallel, "__init__", convert=_devices_to_npu)
    _redirect_on_import("torch.distributed.fsdp.fully_sharded_data_parallel", "FullyShardedDataParallel")
    _redirect_on_import("torch.distributed.pipelining.stage", "PipelineStage")


def _transfer() -> None:
    compiling_as_cuda.rule_out_triton()
    # torch caches this set at the first call, and needs the originals in it.
    factories = [function.__name__ for function in _device_constructors()]
    _redirect(torch, *(name for name in factories if hasattr(torch, name)), *_MORE_FACTORIES)
    _redirect(torch.Tensor, *_TENSOR_METHODS)
    _redirect(torch.fft, "fftfreq", "rfftfreq")
    _redirect(torch, "load", convert=_devices_to_npu)
    redirect_constructors()
    redirect_internals()
    # TorchScript cannot compile the functions that were just replaced. As in torch_npu, scripts run as Python.
    setattr(torch.jit, "script", lambda obj, *args, **kwargs: obj)  # noqa: B010
    setattr(torch.jit, "script_method", lambda function: function)  # noqa: B010
    if not settings.CUDA_AS_NPU.get():  # Scripts for a GPU read torch's own tables, which torch_npu's profiler lacks.
        _redirect_profiler()
    if dist.is_available():
        _redirect_distributed()
    _redirect(torch.nn.Module, "to", "to_empty")
    _redirect(torch.amp.autocast, "__init__")
    _redirect(torch.amp.GradScaler, "__init__")
    _redirect(devices.device, "__init__")
    for owner in (torch.Tensor, torch.nn.Module):
        setattr(owner, "cuda", _redirected(vars(owner)["npu"]))  # noqa: B010
    for name, ours in vars(npu).items():
        # torch reaches into the submodules of `torch.cuda`, so they stay.
        if not name.startswith("_") and hasattr(torch.cuda, name) and not isinstance(ours, ModuleType):
            setattr(torch.cuda, name, _redirected(ours) if callable(ours) and not isinstance(ours, type) else ours)
    setattr(torch.cuda, "CUDAGraph", NPUGraph)  # noqa: B010
    torch.cuda.get_device_properties = _redirected(_gpu_properties)
    for module, ours in ((torch.cuda.memory, npu.memory), (torch.cuda.random, npu.random)):
        shared = [name for name in module.__all__ if hasattr(ours, name) and not isinstance(getattr(ours, name), type)]
        vars(module).update({name: _redirected(getattr(ours, name)) for name in shared})
    vars(torch.cuda).update(DoubleTensor=tensor_types.FloatTensor)
    for holder in (torch.Tensor, torch.TypedStorage):
        setattr(holder, "is_cuda", vars(holder)["is_npu"])  # noqa: B010
    install(compiling_as_cuda.patch_is_cuda())
    log.info("transfer_to_npu: `torch.cuda`, `.cuda()` and the device `cuda` now mean the npu.")


_transfer()
