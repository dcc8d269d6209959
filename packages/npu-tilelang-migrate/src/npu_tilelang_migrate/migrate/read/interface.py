"""What a kernel takes from its callers and gives back."""

from __future__ import annotations

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import divergence, pointers
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.meta import roots_of


def written_by(statements: object) -> set[m.Buffer]:
    """The buffers that statements of the model write."""
    return {buffer for statement in m.find(statements, m.Statement) for buffer in divergence.written_by(statement)}


def lengths_of(kernel: m.Kernel) -> set[str]:
    """The arguments that the shapes of its tensors depend on."""
    return roots_of([param.shape for param in m.find(kernel.params, m.Buffer)])


def check_buffers(kernel: m.Kernel) -> None:
    """Refuses the layouts and dtypes that npuir lacks."""
    for param in m.find(kernel.params, m.Buffer):
        if param.strides is not None:
            raise Refusal(
                f"npuir has no strided tensor such as `{param}`", hint="pass a contiguous one", location=param.location
            )
    for tensor in pointers.addressed_tensors(kernel.body):
        hint = "stack the tensors, and index the stack"
        raise Refusal(f"npuir cannot lay `{tensor}` over an address that it reads", hint=hint, location=tensor.location)
    for buffer in m.find(kernel.params + kernel.body, m.Buffer):
        if buffer.dtype == "float64" or (buffer.dtype.is_float and buffer.dtype.bits < 16) or buffer.dtype.bits < 8:
            hint = "use float32, float16, bfloat16 or int8"
            raise Refusal(f"npuir has no {buffer.dtype}, the dtype of `{buffer}`", hint=hint, location=buffer.location)
