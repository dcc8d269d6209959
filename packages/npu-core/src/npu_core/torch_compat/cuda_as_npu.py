"""Makes the npu pass for a GPU, for `transfer_to_npu` and `NPU_CUDA_AS_NPU`. Needed for torch 2.10 to 2.14.

The second is for GPU scripts, which count on more than `transfer_to_npu` covers: a capability and the profiler.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import DeviceContext

COMPUTE_CAPABILITY = (8, 0)
"""The newest without TMA and warp groups, so that scripts that choose by it take their portable kernels."""
_GPU_PROPERTIES = {
    "major": COMPUTE_CAPABILITY[0],
    "minor": COMPUTE_CAPABILITY[1],
    "warp_size": 32,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 163 * 1024,
    "shared_memory_per_multiprocessor": 164 * 1024,
}
"""What a GPU of that capability has. Scripts size their blocks by these."""
_NVTX_FUNCTIONS = ("mark", "range_push", "range_pop", "range_start", "range_end")


def cuda_to_npu(value: Any) -> Any:
    """The npu for a `cuda` device or its name. Any other value stays as it is."""
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, str) and value.partition(":")[0] == "cuda":
        return "npu" + value.removeprefix("cuda")
    return value


class _GeneratorType(type):
    def __call__(cls, device: torch.device | str = "cpu") -> torch.Generator:
        return torch._C.Generator(cuda_to_npu(torch.device(device)))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _EventType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Event) if cls is _Event else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, torch._C.Event) if cls is _Event else super().__subclasscheck__(subclass)


class _Event(torch._C.Event, metaclass=_EventType):
    """It makes events of torch's own class, since `elapsed_time` refuses those of a subclass."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        on_npu = {name: cuda_to_npu(value) for name, value in kwargs.items()}
        return super().__new__(torch._C.Event if cls is _Event else cls, *map(cuda_to_npu, args), **on_npu)


def redirect_constructors() -> None:
    """Make `cuda` mean the npu in `with torch.device`, generators, events and storages, for the rest of the process."""
    start_context, new_storage = DeviceContext.__init__, torch.UntypedStorage.__new__

    def storage_on_npu(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return new_storage(cls, *args, **{name: cuda_to_npu(value) for name, value in kwargs.items()})

    replacements: list[tuple[object, str, Any]] = [
        (DeviceContext, "__init__", lambda self, device: start_context(self, cuda_to_npu(torch.device(device)))),
        (torch, "Generator", _GeneratorType("Generator", (), {})),
        (torch, "Event", _Event),
        (torch.UntypedStorage, "__new__", storage_on_npu),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)


def redirect_internals() -> None:
    """Call it after `Tensor.to` has been replaced."""
    # The parameters of lazy modules allow only a list of methods, by identity.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)  # type: ignore[attr-defined]
    # Checkpoints and `DataParallel` choose their device by this, which asks for CUDA first.
    setattr(torch._utils, "_get_available_device_type", lambda: "npu")  # noqa: B010


def disguise_npu_as_cuda() -> None:
    """The change lasts for the rest of the process."""
    of_npu = torch.cuda.get_device_properties

    def get_device_properties(device: Any = None) -> SimpleNamespace:
        return SimpleNamespace(**vars(of_npu(device)) | _GPU_PROPERTIES)

    replacements: list[tuple[object, str, Any]] = [
        (torch.cuda, "get_device_capability", lambda device=None: COMPUTE_CAPABILITY),
        (torch.cuda, "get_device_properties", get_device_properties),
        *((torch.cuda.profiler, name, lambda *_: 0) for name in ("start", "stop")),
        *((torch.cuda.nvtx, name, lambda *_: 0) for name in _NVTX_FUNCTIONS),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)
