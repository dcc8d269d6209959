"""Tells a front end that has choices whether the chip and the device targets have what it would choose."""

from __future__ import annotations

import functools
from dataclasses import replace

from npu_core import ir, ops, plugins, settings
from npu_core.base.collector import collector_paused
from npu_core.base.logs import log
from npu_core.chips import Chip, current_chip
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import InvalidKernelError, MemoryOverflowError, NoSpellingError, NpuError, attach_location
from npu_core.ops.debug import PRINTING
from npu_core.pipeline.options import Options
from npu_core.pipeline.stages import generate, lower, lower_as_written

CHIP_TARGET = "ascend"
_ELEMENTS = 64


def device_targets() -> tuple[str, ...]:
    """The targets other than the simulator that this process writes kernels for."""
    named = dict.fromkeys((settings.TARGET.get(), settings.COMPILE_TARGET.get()))
    return tuple(target for target in named if target is not None and target != "sim")


def require_fit(kernel: ir.Kernel, options: Options) -> None:
    """Raise what building a logical kernel for a chip would, such as `MemoryOverflowError` for want of scratch."""
    for_chip = replace(options, target=CHIP_TARGET)
    lowered = lower_as_written(kernel, for_chip)
    if not _uses_simulator_only(lowered):
        _try_to_write(lowered, for_chip)


def chip_refusal(lowered: ir.Kernel, options: Options) -> Diagnostic | None:
    """Why a kernel that the simulator runs cannot be written for a chip, if it cannot.

    It is only a warning if the cause is printing, a plugin that serves only the simulator, or a want of scratch, for
    which the vendor's compiler may well find the room.
    """
    for_chip = replace(options, target=CHIP_TARGET)

    def refusal(kernel: ir.Kernel) -> NpuError | None:
        try:
            _try_to_write(lower(kernel, for_chip), for_chip)
        except (NoSpellingError, MemoryOverflowError) as error:
            return error
        return None

    if (found := refusal(lowered)) is None:
        return None
    if not _uses_simulator_only(lowered) and isinstance(serious := refusal(_silent(lowered)), NoSpellingError):
        return serious.diagnostic
    return replace(found.diagnostic, severity=Severity.WARNING)


def spelling_fault(op: str, dtype: ir.DType) -> str:
    """Why a chip, or one of `device_targets`, cannot have an elementwise instruction on a dtype. Empty if all can."""
    targets = device_targets()
    if CHIP_TARGET not in targets and _is_simulator_only(op):
        _warn_of_fallback(op)
    else:
        targets = (*targets, CHIP_TARGET)
    faults = (_spelling_fault(op, dtype, current_chip(), target, plugins.shaping_hooks()) for target in targets)
    return next(filter(None, faults), "")


def dtype_fault(op: str, dtype: ir.DType) -> str:
    """Why the chip cannot do an elementwise instruction on a dtype, nor on a wider one. Empty if it can."""
    chip = current_chip()
    return "" if ops.lookup(op).accepts(dtype, chip) else _dtype_fault(op, dtype, chip, plugins.shaping_hooks())


def _try_to_write(lowered: ir.Kernel, options: Options) -> None:
    """The sources are thrown away, so other plugins' `npu_codegen` hooks are not troubled with them."""
    manager = plugins.manager()
    others = [impl.plugin for impl in manager.hook.npu_codegen.get_hookimpls() if not _is_ours(impl.function)]
    with attach_location(lowered.location), collector_paused():
        manager.subset_hook_caller("npu_codegen", others)(kernel=lowered, options=options)


def _is_ours(function: object) -> bool:
    return plugins.is_built_in(function.__module__)


def _is_simulator_only(op: str) -> bool:
    """Whether a plugin has declared an instruction with no form for a chip at all. The toolkit's own all have one."""
    found = ops.table().get(op)
    return found is not None and found.expand is None and CHIP_TARGET not in found.spelling


def _uses_simulator_only(kernel: ir.Kernel) -> bool:
    if not (names := set(filter(_is_simulator_only, ops.table()))):
        return False
    return any(isinstance(node, ir.Call | ir.Apply) and node.op in names for node in ir.find(kernel, ir.Node))


def _silent(kernel: ir.Kernel) -> ir.Kernel:
    """The kernel without its lines that print."""
    lines = {call.location for call in ir.calls(kernel.body) if call.op in PRINTING} - {None}

    def kept(call: ir.Call) -> ir.Block:
        return () if call.op in PRINTING or call.location in lines else (call,)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Call, kept))


@functools.cache
def _warn_of_fallback(op: str) -> None:
    log.warning(f"The instruction `{op}` has no spelling for the target `{CHIP_TARGET}`, so on a chip it falls back.")


@functools.cache
def _dtype_fault(op: str, dtype: ir.DType, chip: Chip, _hooks: object) -> str:
    try:
        lower(_trial_kernel(op, dtype), Options(chip, "sim"))
    except InvalidKernelError as error:
        return error.diagnostic.message
    return ""


@functools.cache
def _spelling_fault(op: str, dtype: ir.DType, chip: Chip, target: str, _hooks: object) -> str:
    options = Options(chip, target)
    try:
        write = _try_to_write if target == CHIP_TARGET else generate
        write(lower(_trial_kernel(op, dtype), options), options)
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
