"""Asks a dialect's own lowering what it refuses, so that the rules for operands are written once."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from npu_core import ir, pipeline
from npu_core.chips import Chip
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import CompileRequest, ir_dtype
from npu_tilelang_migrate.dialects.npu import atree
from npu_tilelang_migrate.dialects.npu.atree.configs import Configs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.npuir.lowering import NpuirLowering
from npu_tilelang_migrate.dialects.npu.shared.lowering import NpuLowering, UbSaving
from npu_tilelang_migrate.errors import ARGUMENT_ERRORS, UnknownNameError, UnsupportedDTypeError, as_diagnosed
from npu_tilelang_migrate.lint.analysis.unmodelled import exists_upstream
from npu_tilelang_migrate.lint.rule import Finding

_PLACEHOLDER = 64
"""The room that an unknown size gets. Shapes are compared by their windows, where it is a run-time value."""


@dataclass(frozen=True)
class DialectRefusal:
    """An error that a dialect raised for one statement, while it read or lowered the kernel."""

    error: NpuError
    dialect: str
    node: ast.AST | None
    statement: m.Statement | None = None
    """It is None if the statement could not be read into the model."""
    is_sure: bool | None = None
    """What `is_certain` gives, where the error's kind does not tell."""

    @property
    def diagnostic(self) -> Diagnostic:
        return self.error.diagnostic

    @property
    def kind(self) -> str:
        return self.diagnostic.kind

    @property
    def name(self) -> str:
        """The instruction, without the prefix `npuir_`."""
        return self.statement.name.removeprefix("npuir_") if isinstance(self.statement, m.Call) else ""

    @property
    def missing(self) -> str:
        """The `T.*` name that the dialect lacks, if that is what is wrong."""
        return self.error.missing if isinstance(self.error, UnknownNameError) else ""

    @property
    def is_about_dtype(self) -> bool:
        return isinstance(self.error, UnsupportedDTypeError)

    @property
    def is_certain(self) -> bool:
        """Whether the real compiler refuses it too, and it is not only beyond this toolkit."""
        if self.missing:
            return not exists_upstream(self.missing, self.dialect)
        if self.kind == "WRONG_SPACE" and self.name == "reshape":  # There it moves nothing, and takes any memory.
            return False
        if self.is_sure is not None:
            return self.is_sure
        return self.is_about_dtype or self.kind not in ("UNSUPPORTED", "TOO_LARGE", "TILELANG")

    def finding(self, severity: Severity | None = None, **details: Any) -> Finding:
        at = m.Statement(location=self.diagnostic.location, node=self.node)
        return Finding(at, self.diagnostic.message, **{"hint": self.diagnostic.hint, "severity": severity, **details})


def npuir_refusals(kernel: m.Kernel, chip: Chip) -> list[DialectRefusal]:
    trials = (_NpuirTrial(_only(kernel, launch), launch, chip, UbSaving.NONE) for launch in kernel.launches)
    return [refusal for trial in trials for refusal in trial.refusals(kernel)]


def atree_refusals(kernel: m.Kernel, request: CompileRequest, chip: Chip, is_whole: bool) -> list[DialectRefusal]:
    """What single calls are refused for. If none is and all sizes are known, what the whole build raises."""
    # The trial takes each call by itself, so it leaves the sum of the buffers to the build.
    configs = replace(Configs.of(request), memory_planning=True)
    trials = (_ATreeTrial(_only(kernel, launch), configs, chip, UbSaving.NONE) for launch in kernel.launches)
    found = [refusal for trial in trials for refusal in trial.refusals(kernel)]
    shapes = [buffer.shape for buffer in m.find((kernel.params, kernel.body), m.Buffer)]
    if found or not is_whole or not m.is_known((kernel.body, shapes)):
        return found
    try:
        program = atree.lower(kernel, replace(request, chip=chip))
        pipeline.lower(program.kernels[0], program.options)
    except (NpuError, RecursionError) as cause:
        error = as_diagnosed(cause).at(kernel.location)
        place = error.diagnostic.location
        statement = next((one for one in m.walk(kernel.body) if one.location == place), None)
        # The real compiler takes more forms of `T.Parallel`, such as one over L0C.
        parallel = tuple(loop for loop in m.find(kernel.body, m.Loop) if loop.kind == "Parallel")
        is_sure = error.diagnostic.kind != "TOO_LARGE" and statement not in set(m.walk(parallel))
        return [DialectRefusal(error, "atree", statement.node if statement else kernel.node, statement, is_sure)]
    return []


def _only(kernel: m.Kernel, launch: m.Launch) -> m.Kernel:
    return m.Kernel(kernel.name, kernel.dialect, (), (launch,))


class _Trial(NpuLowering):
    """Lowers each call by itself, goes on after an error, and takes what is unknown for a run-time value."""

    def refusals(self, kernel: m.Kernel) -> list[DialectRefusal]:
        self._found: list[DialectRefusal] = []
        self._opaque: dict[object, ir.Expr] = {}
        for tensor in (*kernel.params, *kernel.allocated):
            if isinstance(tensor, m.Buffer):
                self._attempt(m.Allocate(tensor, location=tensor.location, node=tensor.node))
        self.block(self.launch.body)
        return self._found

    def unwrapped(self, value: m.Scalar, dtype: ir.DType | None = None) -> ir.Expr:
        if not isinstance(value, m.Var | m.Unknown):
            return super().unwrapped(value, dtype)
        if value.key() not in self._opaque:
            kind = ir.INDEX if value.dtype == m.INT32 else ir_dtype(value.dtype)
            self._opaque[value.key()] = self.builder.var("value", kind)
        return self._opaque[value.key()]

    def statement(self, statement: m.Statement) -> None:
        if isinstance(statement, m.Call | m.Allocate):
            self._attempt(statement)
        elif isinstance(statement, m.Scope):
            self.scopes.append(statement)
            self.block(statement.body)
            self.scopes.pop()
        else:
            self.block(m.inside(statement))

    def _attempt(self, statement: m.Call | m.Allocate) -> None:
        if isinstance(statement, m.Call):
            buffers = (buffer for buffer in m.find(statement.arguments, m.Buffer) if buffer.scope != "var")
            is_open = any(isinstance(value, m.Unknown) for value in statement.arguments.values())
            if is_open or any(buffer not in self.buffers and buffer not in self.tensors for buffer in buffers):
                return
        elif statement.buffer.dtype == "handle":
            return
        try:
            with self.builder.block():
                super().statement(statement)
        except NpuError as error:
            error = error.at(statement.location)
            self._found.append(DialectRefusal(error, self.kernel.dialect, statement.node, statement))
        except ARGUMENT_ERRORS:
            if m.is_known(statement):
                raise

    def on_allocate(self, statement: m.Allocate) -> None:
        buffer = statement.buffer
        dtype, name = ir_dtype(buffer.dtype), buffer.name or "buffer"
        if buffer.scope == "global":
            pointer = self.builder.pointer(name, dtype)
            self.tensors[buffer] = ir.Tensor.dense(pointer, [self.index(size) for size in buffer.shape])
        elif not m.contains(buffer.shape, m.Expr):
            super().on_allocate(statement)
        else:
            self._allocate_unsized(buffer, name, dtype)

    def _allocate_unsized(self, buffer: m.Buffer, name: str, dtype: ir.DType) -> None:
        """A buffer that is not allocated makes the trial skip the calls that use it."""


class _NpuirTrial(_Trial, NpuirLowering):
    def _allocate_unsized(self, buffer: m.Buffer, name: str, dtype: ir.DType) -> None:
        shape = [m.static(size) or _PLACEHOLDER for size in buffer.shape]
        self.buffers[buffer] = self.builder.buffer(name, dtype, shape, self._homes[buffer])


class _ATreeTrial(_Trial, ATreeLowering):
    """The A tree's rules look at the sizes of whole buffers, so no size may stand in for an unknown one."""
