"""How a Python function takes the place of a CPU kernel. csrc/substitutes.h is the other half."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from npu_core.torch_compat.schemas import has_cpu_kernel, schema_of
from npu_core.torch_compat.uncompiled import never_compiled

_library = torch.library.Library("npu_substitutes", "DEF")
_MAKE_HOST_WAIT = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


def substitute(
    overload: Any, formula: Callable[..., Any], argument: str = "self", dtypes: Collection[torch.dtype] = ()
) -> None:
    """Run `formula` for an aten operator on the npu: always, or when `argument` has one of `dtypes`.

    It is called as a CPU kernel is, on CPU twins of the tensors, but with every argument by name. So the device's
    memory, streams and graphs see one operator, and calls on the CPU itself stay as they are.
    """
    schema = schema_of(overload)
    names = [parameter.name for parameter in schema.arguments]
    defaults = {parameter.name: parameter.default_value for parameter in schema.arguments}

    @never_compiled
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return formula(**{**defaults, **dict(zip(names, args, strict=False)), **kwargs})

    tags = [tag for tag in overload.tags if tag in _MAKE_HOST_WAIT]
    declaration = str(schema).removeprefix("aten::")
    _library.define(declaration, tags=tags)
    _library.impl(declaration.partition("(")[0], kernel, "CPU")
    torch.ops.npu_device.add_substitute(schema.name.removeprefix("aten::"), schema.overload_name, argument, [*dtypes])


def cpu_kernels(name: str) -> list[Any]:
    """The forms of an aten operator that have a CPU kernel, with `out=` and in place too. The rest call these."""
    packets = [getattr(torch.ops.aten, known) for known in (name, f"{name}_") if hasattr(torch.ops.aten, known)]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return [overload for overload in overloads if has_cpu_kernel(schema_of(overload))]


def write(out: Tensor | None, result: Tensor) -> Tensor:
    """Return a result, in `out` if the call has one."""
    if out is None:
        return result
    if out.dtype != result.dtype:
        raise RuntimeError(f"Expected out tensor to have dtype {result.dtype}, but got {out.dtype} instead")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
