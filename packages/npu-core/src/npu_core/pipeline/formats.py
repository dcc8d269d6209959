"""Shows a kernel its tensors in the bytes that their storage formats have on a chip."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from npu_core import ir, ops, storage_formats
from npu_core.errors import LaunchError, NpuError
from npu_core.pipeline.options import Artifact

T = TypeVar("T")


def require_format(artifact: Artifact, position: int, format: int) -> None:
    """The author of a kernel may expect fractals. A generated kernel follows its tensors' strides."""
    if format in storage_formats.PLAIN or (format in storage_formats.FRACTAL and not artifact.options.is_generated):
        return
    kernel, name = artifact.kernel, artifact.kernel.params[position].name
    raise LaunchError(
        f"kernel `{kernel.name}` cannot read `{name}`, which is in a private format of torch_npu",
        hint="convert it with torch_npu.npu_format_cast(tensor, 2)",
        location=kernel.location,
    )


def with_formats(artifact: Artifact, launch: Callable[..., T]) -> Callable[..., T]:
    """`launch`, with a packed copy in place of each tensor that the simulated device has labelled NZ."""
    if artifact.options.is_generated:
        return launch
    kernel, labels = artifact.kernel, storage_formats.labels
    pointers = [at for at, param in enumerate(kernel.params) if isinstance(param, ir.Pointer)]

    @functools.cache
    def outputs() -> list[int]:
        written = ops.written_pointers(kernel)
        return [at for at in pointers if kernel.params[at].name in written]

    def launch_with_formats(*args: Any) -> T:
        if labels:
            for arg in args:
                if isinstance(arg, torch.Tensor) and id(arg.untyped_storage()) in labels:
                    return launch_labelled(args)
        return launch(*args)

    def launch_labelled(args: Sequence[Any]) -> T:
        tensors = {at: args[at] for at in pointers if at < len(args) and isinstance(args[at], torch.Tensor)}
        found = {at: label for at, tensor in tensors.items() if (label := storage_formats.label_of(tensor))}
        for at, label in found.items():
            require_format(artifact, at, label.format)
        return _launch_packed(launch, args, {at: label for at, label in found.items() if label.block}, outputs())

    return launch_with_formats


def _launch_packed(
    launch: Callable[..., T], args: Sequence[Any], labels: dict[int, storage_formats.Label], outputs: Sequence[int]
) -> T:
    """The copies are made by eager operators, so they keep the order of the task queue and of the current stream."""
    storages = {at: args[at].untyped_storage() for at in labels}
    by_storage = {storages[at]: label for at, label in labels.items()}
    packed = {storage: storage_formats.pack(storage, label) for storage, label in by_storage.items()}

    def unpack() -> None:
        for storage in dict.fromkeys(storages[at] for at in outputs if at in storages):
            storage_formats.unpack(packed[storage], storage, by_storage[storage])

    try:
        result = launch(
            *(_at_address(arg, packed[storages[at]]) if at in storages else arg for at, arg in enumerate(args))
        )
        unpack()  # It waits for the kernel, and raises its fault.
    except NpuError:
        unpack()  # A kernel that has failed leaves poison in its outputs.
        raise
    return result


def _at_address(tensor: torch.Tensor, packed: torch.Tensor) -> torch.Tensor:
    """What lies from a tensor's `data_ptr()` on. For a view, torch_npu adds its offset whatever the format."""
    return packed.flatten().view(tensor.dtype)[int(tensor.storage_offset()) :]
