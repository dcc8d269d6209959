"""Tells a front end that has choices whether the chip and the device targets have what it would choose."""

from __future__ import annotations

import functools
from dataclasses import replace

from npu_core import ir, ops, plugins, settings
from npu_core.chips import Chip, current_chip
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import InvalidKernelError, MemoryOverflowError, NoSpellingError, NpuError
from npu_core.ops.debug import PRINTING
from npu_core.pipeline.options import Options
from npu_core.pipeline.stages import generate, lower, lower_as_written

CHIP_TARGET = "ascend"
_ELEMENTS = 64


def device_targets() -> tuple[str, ...]:
    """The targets that a kernel must suit: always the one for real chips, so that a run here chooses as one there."""
    named = dict.fromkeys((CHIP_TARGET, settings.TARGET.get(), settings.COMPILE_TARGET.get()))
    return tuple(target for target in named if target is not None and target != "sim")


def require_fit(kernel: ir.Kernel, options: Options) -> None:
    """Raise what building a logical kernel for a chip would, such as `MemoryOverflowError` for want of scratch."""
    for_chip = replace(options, target=CHIP_TARGET)
    generate(lower_as_written(kernel, for_chip), for_chip)


def chip_refusal(lowered: ir.Kernel, options: Options) -> Diagnostic | None:
    """Why a kernel that the simulator runs cannot be written for a chip, if it cannot.

    It is only a warning if the kernel's results are not at stake, or if the vendor's compiler may well find the room.
    """
    for_chip = replace(options, target=CHIP_TARGET)

    def refusal(kernel: ir.Kernel) -> NpuError | None:
        try:
            generate(lower(kernel, for_chip), for_chip)
        except (NoSpellingError, MemoryOverflowError) as error:
            return error
        return None

    if (found := refusal(lowered)) is None:
        return None
    silent = ir.replace_statements(lowered.body, ir.Call, lambda call: () if call.op in PRINTING else (call,))
    if isinstance(serious := refusal(replace(lowered, body=silent)), NoSpellingError):
        return serious.diagnostic
    return replace(found.diagnostic, severity=Severity.WARNING)


def spelling_fault(op: str, dtype: ir.DType) -> str:
    """Why one of `device_targets` cannot write an elementwise instruction on a dtype. Empty if all can."""
    faults = (_spelling_fault(op, dtype, current_chip(), target, plugins.fingerprint()) for target in device_targets())
    return next(filter(None, faults), "")


def dtype_fault(op: str, dtype: ir.DType) -> str:
    """Why the chip cannot do an elementwise instruction on a dtype, nor on a wider one. Empty if it can."""
    chip = current_chip()
    return "" if ops.lookup(op).accepts(dtype, chip) else _dtype_fault(op, dtype, chip, plugins.fingerprint())


@functools.cache
def _dtype_fault(op: str, dtype: ir.DType, chip: Chip, _plugins: str) -> str:
    try:
        lower(_trial_kernel(op, dtype), Options(chip, "sim"))
    except InvalidKernelError as error:
        return error.diagnostic.message
    return ""


@functools.cache
def _spelling_fault(op: str, dtype: ir.DType, chip: Chip, target: str, _plugins: str) -> str:
    options = Options(chip, target)
    try:
        generate(lower(_trial_kernel(op, dtype), options), options)
    except NoSpellingError as error:
        return error.diagnostic.message
    except InvalidKernelError:
        pass  # No target has it on this dtype, so the front end converts the operands first.
    return ""


def _trial_kernel(op: str, dtype: ir.DType) -> ir.Kernel:
    """A kernel to try, because vectorising may widen the dtype or expand the instruction into others."""
    out = ir.Builder()

    def tensor(name: str, element: ir.DType) -> ir.Tensor:
        return ir.Tensor.dense(out.pointer(name, element), [_ELEMENTS])

    with out.parallel(("i", _ELEMENTS, _ELEMENTS)) as at:
        dtypes = (ir.DType.BOOL if port.dtype is ir.DType.MASK else dtype for port in ops.lookup(op).ports[1:])
        value = ir.apply(op, *(ir.Element(tensor("source", element), at) for element in dtypes))
        out.store(tensor("result", value.dtype), at, value)
    return out.finish("trial")
