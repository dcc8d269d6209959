"""Run-time checks of arrays, and printing them."""

from __future__ import annotations

from npu_core import ir
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.reductions import reduced
from npu_core.ndarrays.value import NdArray


def require(out: ArrayEmitter, condition: NdArray, message: str) -> None:
    """Stop the launch unless every element of a condition holds."""
    while condition.axes:
        condition = reduced(out, "min", condition, condition.axes[0])
    if not ir.static(holds := out.scalar(condition.element)):
        with out.when(ir.apply("not", holds)):
            out.builder.call("trap", message=message)


def print_array(out: ArrayEmitter, label: str, array: NdArray, in_hex: bool) -> None:
    text = label.replace("%", "%%")
    if array.long_axes:
        shown = out.shown(array)
        assert isinstance(shown, ir.View)
        out.builder.call("dump_data", shown, format=text)
        return
    value = out.scalar(array.element)
    if value.dtype.is_float:
        out.builder.call("printf", ir.cast(value, ir.DType.F32), format=f"{text} %f\n")
    else:
        specifier = "0x%x" if in_hex else "%u" if value.dtype is ir.DType.U64 else "%d"
        wide = value if value.dtype is ir.DType.U64 else ir.cast(value, ir.INDEX)
        out.builder.call("printf", wide, format=f"{text} {specifier}\n")
