"""One build of a kernel: for one TilingKey, one choice of dtypes and one set of static shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from npu_core import ir, pipeline, plugins
from npu_core.base.limits import within_stack
from npu_core.base.logs import log
from npu_core.errors import InvalidKernelError, NpuError
from npu_pypto.reporting import Warnings
from npu_pypto.runtime import build_folder
from npu_pypto.runtime.parameters import (
    Interface,
    Parameter,
    ParameterBinding,
    PointerParameter,
    ScalarParameter,
    TensorParameter,
)
from npu_pypto.tracing.checks import without_checks, without_proven_checks
from npu_pypto.tracing.kernel import Program, Traced, trace
from npu_pypto.tracing.refused_forms import high_flag_ids
from npu_pypto.values.enums import TensorLayout


@dataclass(frozen=True)
class Translation:
    """A kernel in placed IR. Its last parameter is `block_dim`."""

    kernel: ir.Kernel
    bindings: tuple[ParameterBinding, ...]
    headers: dict[str, str]
    traced: Traced
    listing: str | None = None
    """The user's file, with the kernel as the automatic pipeline rewrote it."""


def translate(name: str, program: Program, parameters: Sequence[Parameter], args: Sequence[Any]) -> Translation:
    interface = Interface()
    block_dim = ir.Var(interface.names.fresh("block_dim"))
    makers = {parameter.name: parameter.declare(interface, args[parameter.position]) for parameter in parameters}
    try:
        with within_stack(program.source.locate(program.source.node)):
            traced = trace(program, makers, interface.names, block_dim)
            read = set(ir.find(traced.body, ir.Var))
    except NpuError as error:
        plugins.manager().hook.npu_diagnostic(diagnostic=error.diagnostic)
        raise
    bindings = (*interface.bindings, *(extra for extra in interface.extras if extra.parameter in read))
    kernel = ir.Kernel(
        name,
        ir.Level.PLACED,
        (*(binding.parameter for binding in bindings), block_dim),
        traced.body,
        block_dim,
        workspaces=traced.workspaces,
        location=program.source.locate(program.source.node),
    )
    with within_stack(kernel.location):
        kernel = without_proven_checks(kernel, interface.sizes)
    return Translation(kernel, bindings, interface.headers, traced)


class Build:
    """A translation, compiled and loaded."""

    def __init__(
        self, translation: Translation, parameters: Sequence[Parameter], options: pipeline.Options, warnings: Warnings
    ) -> None:
        self._bindings, self._warnings = translation.bindings, warnings
        self._compiled = _compile(translation, replace(options, headers=translation.headers))
        self._pointers = [parameter for parameter in parameters if isinstance(parameter, PointerParameter)]
        self._scalars = [parameter for parameter in parameters if isinstance(parameter, ScalarParameter)]
        self._bit_patterns = _bit_patterns(translation)
        self._dense = translation.traced.dense
        accesses = translation.traced.accesses
        self._not_yet_warned = {
            parameter: {dtype for position, dtype in accesses if position == parameter.position}
            for parameter in self._pointers
            if not isinstance(parameter, TensorParameter)
        }
        self._not_yet_refused = set(self._scalars)
        self._fractals = _fractal_widths(translation, parameters)
        declared = filter(None, (scalar.declaration_warning() for scalar in self._scalars))
        for warning in (*declared, *translation.traced.warnings, *high_flag_ids(translation.kernel)):
            warnings.give(warning)
        build_folder.publish(self._compiled.artifact, Path(options.extras["build_folder"]), translation.listing)

    def launch(self, args: Sequence[Any], block_dim: int) -> None:
        if self._bit_patterns:
            args = [_as_signed(arg) if at in self._bit_patterns else arg for at, arg in enumerate(args)]
        for scalar in self._scalars:
            scalar.check_number(args[scalar.position])
        for parameter in self._pointers:
            if (tensor := args[parameter.position]) is not None:
                parameter.check_memory(tensor, parameter.position in self._dense)
        self._warn_once(args)
        values = [binding.take(args[binding.position]) for binding in self._bindings]
        self._compiled.launch(
            *(_in_gm(value, args) if isinstance(value, bytearray) else value for value in values), block_dim
        )

    def _warn_once(self, args: Sequence[Any]) -> None:
        for scalar in tuple(self._not_yet_refused):
            if refusal := scalar.argument_warning(args[scalar.position]):
                self._not_yet_refused.discard(scalar)
                self._warnings.give(refusal)
        for tensor, blocks in self._fractals.items():
            if mismatch := tensor.fractal_warning(args[tensor.position], blocks):
                self._warnings.give(mismatch)
        for parameter, accessed_as in tuple(self._not_yet_warned.items()):
            if warning := parameter.dtype_warning(args[parameter.position], accessed_as):
                self._not_yet_warned.pop(parameter, None)
                log.warning(f"{parameter.location}: for `{parameter.name}`, {warning}.")


def _fractal_widths(translation: Translation, parameters: Sequence[Parameter]) -> dict[TensorParameter, set[int]]:
    """For each NZ parameter that is moved or printed, the widths of its fractals, in elements of the torch tensor."""
    positions = {binding.parameter: binding.position for binding in translation.bindings}
    widths: dict[TensorParameter, set[int]] = {}
    if any(isinstance(parameter, TensorParameter) and parameter.layout is TensorLayout.NZ for parameter in parameters):
        for tensor in ir.find(translation.kernel.body, ir.Tensor):
            if tensor.block and isinstance(parameter := parameters[positions[tensor.pointer]], TensorParameter):
                widths.setdefault(parameter, set()).add(tensor.block // 2 if tensor.dtype.bits == 4 else tensor.block)
    return widths


def _bit_patterns(translation: Translation) -> set[int]:
    """The positions of the DT_INT32 arguments that serve only as a `scale`. They hold the bits of a float."""
    as_scale: set[ir.Var] = set()
    as_number: set[ir.Var] = set()
    for statement in ir.walk(translation.kernel.body):
        if isinstance(statement, ir.Call) and statement.op == "drain_scaled":
            as_scale.update(ir.find(statement.operands[2], ir.Var))
            as_number.update(ir.find(statement.operands[:2], ir.Var))
        else:
            as_number |= ir.variables_read(statement)
    patterns = {var for var in as_scale - as_number if var.dtype is ir.DType.I32}
    return {binding.position for binding in translation.bindings if binding.parameter in patterns}


def _as_signed(bits: Any) -> Any:
    return ir.DType.I32.wrap(bits) if isinstance(bits, int) and 0 <= bits <= ir.DType.U32.limits[1] else bits


def _compile(translation: Translation, options: pipeline.Options) -> pipeline.CompiledKernel:
    """Plugins decide whether a build is sanitized, so only the build can tell whether its deferred errors count."""
    kernel = translation.kernel if options.target == "sim" else without_checks(translation.kernel)
    if not translation.traced.deferred_errors:
        return pipeline.build_once(kernel, options)
    with contextlib.suppress(InvalidKernelError):
        compiled = pipeline.build_once(kernel, options)
        if compiled.artifact.options.extras.get("sanitize"):
            return compiled
    error = translation.traced.deferred_errors[0]
    plugins.manager().hook.npu_diagnostic(diagnostic=error.diagnostic)
    raise error


def _in_gm(content: bytearray, args: Sequence[Any]) -> torch.Tensor:
    device = next((value.device for value in args if isinstance(value, torch.Tensor)), "npu")
    return torch.frombuffer(content, dtype=torch.uint8).to(device)
