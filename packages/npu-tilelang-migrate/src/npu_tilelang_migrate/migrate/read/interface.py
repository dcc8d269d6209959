"""What a kernel takes from its callers and gives back."""

from __future__ import annotations

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import divergence
from npu_tilelang_migrate.dialects.gpu.pointers import addressed_tensors
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.meta import roots_of


def written_by(statements: object) -> set[m.Buffer]:
    """The buffers that statements of the model write."""
    return {buffer for statement in m.find(statements, m.Statement) for buffer in divergence.written_by(statement)}


def lengths_of(kernel: m.Kernel) -> set[str]:
    """The arguments that the shapes of its tensors depend on."""
    return roots_of([param.shape for param in m.find(kernel.params, m.Buffer)])


def _check_addresses(kernel: m.Kernel) -> None:
    """A port gets its tensors as dense arguments, so it has neither their addresses nor their strides."""
    for tensor in addressed_tensors(kernel.body):
        raise Refusal(
            f"`{tensor}` lies at an address from the table `{tensor.table}`, and npuir cannot follow addresses",
            hint="stack the tensors into one, and index its first axis",
            location=tensor.location,
        )
    for param in kernel.params:
        if isinstance(param, m.Var) and param.dtype == "handle":
            raise Refusal(f"npuir has no pointer such as `{param}`", hint="declare it as a `T.Tensor`")
    tensors = list(m.find(kernel.params, m.Buffer))
    symbols = [var for var in m.find([tensor.strides for tensor in tensors], m.Var) if var.role is m.Role.SYMBOL]
    strides = set(symbols) - set(m.find([tensor.shape for tensor in tensors], m.Var))
    for statement in m.walk(kernel.body) if strides else ():
        for stride in strides.intersection(m.find(m.head(statement), m.Var)):
            raise Refusal(
                f"the kernel computes with the stride `{stride}`, and a port gets its tensors without gaps",
                hint="index the tensor by its axes, or pass the number as an argument",
                location=statement.location,
            )


def check_buffers(kernel: m.Kernel) -> None:
    """Refuses the layouts and dtypes that npuir lacks."""
    _check_addresses(kernel)
    for buffer in m.find(kernel.params + kernel.body, m.Buffer):
        is_narrow = (buffer.dtype.is_float and buffer.dtype.bits < 16) or buffer.dtype.bits < 8
        if buffer.dtype == "float64" or (is_narrow and not buffer.dtype.is_minifloat) or buffer.dtype.lanes > 1:
            hint = "use float32, float16, bfloat16, int8, float8_e4m3fn, float8_e5m2 or float4_e2m1fn"
            raise Refusal(f"npuir has no {buffer.dtype}, the dtype of `{buffer}`", hint=hint, location=buffer.location)
