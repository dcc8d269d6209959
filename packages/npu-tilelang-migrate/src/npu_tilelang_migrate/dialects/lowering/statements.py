"""Lowers one launch: its parameters and its control flow. A dialect's subclass adds memory and the grid."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.errors import NpuError, UnsupportedError
from npu_core.ops.breakpoints import MarkKind
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import marks
from npu_tilelang_migrate.dialects.lowering.program import interface
from npu_tilelang_migrate.dialects.lowering.scalars import ScalarLowering, ir_dtype
from npu_tilelang_migrate.errors import ARGUMENT_ERRORS, TileLangError, as_diagnosed


def launches(kernel: m.Kernel) -> Iterator[m.Launch]:
    """A kernel's launches, in order. Only values and allocations may stand around them."""
    if not kernel.launches:
        raise TileLangError(f"`{kernel.name}` has no `with T.Kernel(...)` at its top level", location=kernel.location)
    for statement in kernel.body:
        if isinstance(statement, m.Launch):
            yield statement
        elif not isinstance(statement, m.Let | m.Allocate):
            raise UnsupportedError("this statement must stand inside `T.Kernel`", location=statement.location)


def _check_reads_nothing(on_host: object) -> None:
    for element in m.find(on_host, m.Load):
        raise UnsupportedError(
            f"`{element}` is read outside `T.Kernel`, where the host cannot reach it",
            hint="read it inside the launch, or pass its value as an argument",
        )


class Lowering(ScalarLowering):
    """An instruction's function is given this. It adds to `builder`; `call` is the call that it lowers."""

    call: m.Call
    buffers: dict[m.Buffer, ir.Buffer]
    variables: dict[m.Buffer, ir.Var]

    def __init__(self, kernel: m.Kernel, launch: m.Launch) -> None:
        super().__init__(kernel)
        self.kernel, self.launch = kernel, launch
        self.tensors: dict[m.Buffer, ir.Tensor] = {}
        self._marks_lines = marks.needs_marks(launch)
        self.builder.location = kernel.location
        try:
            self._parameters()
            for statement in kernel.body[: kernel.body.index(launch)]:
                if isinstance(statement, m.Let):
                    self.builder.location = statement.location
                    _check_reads_nothing(statement.value)
                    value = self.unwrapped(statement.value)
                    self.values[statement.var] = self.builder.on_host(statement.var.name, value)
        except NpuError as error:
            raise error.at(self.builder.location) from None
        self.builder.location = launch.location

    def stored_dtype(self, dtype: m.DType) -> ir.DType:
        """The type of the memory that holds elements of `dtype`."""
        return ir_dtype(dtype)

    def _parameters(self) -> None:
        builder, pointers = self.builder, {}
        for param in interface(self.kernel):
            if isinstance(param, m.Buffer):
                builder.location = param.location
                pointers[param] = builder.pointer(param.name or "tensor", self.stored_dtype(param.dtype))
            else:
                wide = param.dtype == m.INT32 or param.role is m.Role.SYMBOL
                self.values[param] = builder.scalar(param.name or "size", ir.INDEX if wide else ir_dtype(param.dtype))
        for buffer, pointer in pointers.items():
            builder.location = buffer.location
            _check_reads_nothing((buffer.shape, buffer.strides))
            for var in m.find((buffer.shape, buffer.strides), m.Var):
                self._on_host(var)
            tensor = ir.Tensor.dense(pointer, [self.index(size) for size in buffer.shape])
            strides = tensor.strides if buffer.strides is None else tuple(map(self.index, buffer.strides))
            self.tensors[buffer] = replace(tensor, strides=strides)

    def _on_host(self, var: m.Var) -> None:
        if var not in self.values and var.value is not None:
            _check_reads_nothing(var.value)
            for inner in m.find(var.value, m.Var):
                self._on_host(inner)
            self.values[var] = self.builder.on_host(var.name, self.unwrapped(var.value))

    def finish(self, block_dim: ir.ExprLike, level: ir.Level = ir.Level.LOGICAL) -> ir.Kernel:
        self.builder.location = self.kernel.location
        return self.builder.finish(self.kernel.name, level, block_dim)

    def block(self, statements: Sequence[m.Statement]) -> None:
        if not self._marks_lines:
            self._unmarked_block(statements)
            return
        outer = self.builder.location
        for run in marks.by_line(statements):
            self.builder.location = run[0].location
            if marks.is_stop(run[0]):
                self.mark(MarkKind.STOP, run)
                continue
            self.mark(MarkKind.BEFORE, run)
            self._marks_lines = not any(map(marks.is_one_step, run))
            self._unmarked_block(run)
            self._marks_lines = True
            if not isinstance(run[-1], m.Jump):
                self.mark(MarkKind.AFTER, run)
        self.builder.location = outer

    def mark(self, kind: MarkKind, run: Sequence[m.Statement]) -> None:
        """Mark the statements of one line for a debugger. Those that no line of the user's has made get no mark."""
        if run[0].scopes is not None:
            self.builder.body.append(marks.mark_of(kind, run, self.shown))

    def shown(self, value: m.Var | m.Buffer) -> object:
        """What a debugger shows for a variable or a buffer: a value of `ir.Scopes`."""
        if isinstance(value, m.Var):
            return self.values.get(value, ir.Absent("it has no value here"))
        if value in self.buffers:
            return ir.View.of(self.buffers[value])
        return self.tensors.get(value) or self.variables.get(value) or ir.Absent("a view of another buffer")

    def _unmarked_block(self, statements: Sequence[m.Statement]) -> None:
        outer = self.builder.location
        for statement in statements:
            self.builder.location = statement.location
            try:
                self.statement(statement)
            except (NpuError, RecursionError) as error:
                raise as_diagnosed(error).at(statement.location) from None
        self.builder.location = outer

    def statement(self, statement: m.Statement) -> None:
        """Lower a statement by the method `on_let`, `on_loop` and so on."""
        getattr(self, f"on_{type(statement).__name__.lower()}")(statement)

    def on_let(self, statement: m.Let) -> None:
        self.values[statement.var] = self.builder.let(statement.var.name, self.unwrapped(statement.value))

    def on_call(self, statement: m.Call) -> None:
        self.call = statement
        bound = inspect.BoundArguments(statement.instruction.signature, statement.arguments)  # type: ignore[arg-type]
        try:
            statement.instruction.lower(self, *bound.args, **bound.kwargs)
        except ARGUMENT_ERRORS as cause:
            if isinstance(cause, NpuError) or not m.is_known(statement):
                raise
            message = f"`T.{statement.name}` cannot take these arguments: {cause}"
            raise TileLangError(message, kind="BAD_ARGUMENTS") from cause

    def on_if(self, statement: m.If) -> None:
        builder, condition = self.builder, self.condition(statement.condition)
        with builder.block() as body:
            self.block(statement.body)
        with builder.block() as otherwise:
            self.block(statement.otherwise)
        builder.body.append(ir.If(condition, tuple(body), tuple(otherwise), location=builder.location))

    def on_loop(self, statement: m.Loop, stages: int = 1) -> None:
        """Run the iterations one after another."""
        axis, *inner = statement.axes
        start, stop, step = (self.index(bound, wraps=True) for bound in (axis.start, axis.stop, axis.step))
        with self.builder.loop(axis.var.name or "i", start, stop, step, stages=stages) as counter:
            self.values[axis.var] = counter
            if inner:
                Lowering.on_loop(self, replace(statement, axes=tuple(inner)))
            else:
                self.block(statement.body)

    def on_while(self, statement: m.While) -> None:
        builder = self.builder
        with builder.block() as body:
            with builder.when(ir.apply("not", self.condition(statement.condition))):
                builder.body.append(ir.Break(location=builder.location))
            self.block(statement.body)
        builder.body.append(ir.While(ir.as_expr(True), tuple(body), location=builder.location))

    def on_jump(self, statement: m.Jump) -> None:
        kind = {"break": ir.Break, "continue": ir.Continue, "return": ir.Return}[statement.kind]
        self.builder.body.append(kind(location=statement.location))

    def on_scope(self, statement: m.Scope) -> None:
        self.block(statement.body)

    def on_allocate(self, statement: m.Allocate) -> None:
        raise NotImplementedError

    def on_store(self, statement: m.Store) -> None:
        raise NotImplementedError
