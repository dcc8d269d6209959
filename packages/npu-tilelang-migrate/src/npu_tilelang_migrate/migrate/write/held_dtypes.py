"""A port declares a tensor whose dtype npuir lacks as signed integers. Its callers still pass and get the original."""

from __future__ import annotations

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.transform.storage import held_dtype
from npu_tilelang_migrate.migrate.write.wrapper_classes import wrapper_class

NAME = "HeldAsIntegers"
_ATTRIBUTE = "original_dtypes"
DEFINITION = wrapper_class(
    NAME,
    "Tensors whose dtypes npuir lacks go in and out as integers with the same bits.",
    f"""\
named = (entry.split("=") for entry in str(self.prim_func.attrs["{_ATTRIBUTE}"]).split())
dtypes, args = {{int(position): getattr(torch, name) for position, name in named}}, list(args)
inputs = [position for position, param in enumerate(self.param_info) if not param["is_output"]]
for at, (position, arg) in enumerate(zip(inputs, args, strict=False)):
    if position in dtypes and torch.is_tensor(arg):
        is_packed = dtypes[position] == torch.float4_e2m1fn_x2 and arg.dtype in (torch.int8, torch.uint8)
        if arg.dtype != dtypes[position] and not is_packed:
            raise ValueError(f"argument {{at}} must be of {{dtypes[position]}}, not {{arg.dtype}}")
        args[at] = arg.view(self.param_info[position]["dtype"])
results = self.__wrapped__(*args, **kwargs)
made = zip(self.out_idx or (), [results] if torch.is_tensor(results) else results or (), strict=True)
outputs = [tensor.view(dtypes[position]) if position in dtypes else tensor for position, tensor in made]
return outputs[0] if len(outputs) == 1 else outputs or None
""",
)
"""The dtypes may depend on the factory's arguments, so each `T.prim_func` names its own in an attribute."""


def is_held_otherwise(param: object) -> bool:
    return isinstance(param, m.Buffer) and held_dtype(param.dtype) != param.dtype


def is_needed(kernels: list[m.Kernel]) -> bool:
    return any(is_held_otherwise(param) for kernel in kernels for param in kernel.params)


def attribute_lines(kernel: m.Kernel, kernels: list[m.Kernel], language: str) -> list[str]:
    """The statement in which one of a kernel's variants names the dtypes of its tensors, by their positions."""
    held = ((position, param) for position, param in enumerate(kernel.params) if is_held_otherwise(param))
    named = " ".join(f"{position}={param.dtype.torch_name}" for position, param in held)
    return [f'{language}.func_attr({{"{_ATTRIBUTE}": "{named}"}})'] if is_needed(kernels) else []
