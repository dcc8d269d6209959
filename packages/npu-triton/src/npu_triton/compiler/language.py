"""Triton's rules for the core's tracer."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, ClassVar

from npu_core import ir
from npu_core.tracing.constants import in_python, truth_of
from npu_core.tracing.language import Call, CountedLoop, Language
from npu_core.tracing.refusals import Reason, TraceError, Wording
from npu_core.tracing.values import RuntimeValue, Scalar, Value, as_value, is_constant
from npu_triton import arithmetic, dtypes
from npu_triton.builtins import creation, debugging, extension, libdevice, windows  # noqa: F401 - they add methods.
from npu_triton.compiler.functions import JITCallable, OuterNames
from npu_triton.conversion import cast, is_number, to_tensor
from npu_triton.dtypes import PropagateNan, unwrapped
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct
from npu_triton.values import Builtin, Emitter, Tensor


class Triton(Language):
    emitter: Emitter
    is_statically_typed = True
    unrolls_comprehensions = True
    libraries = Language.libraries | {"npu_triton"}
    wording: ClassVar[Mapping[Reason, Wording]] = {
        **dict.fromkeys(Reason, Wording(CompilationError)),
        Reason.SYNTAX: Wording(UnsupportedLanguageConstruct),
        Reason.MATMUL_OPERATOR: Wording(CompilationError, "use tl.dot"),
        Reason.UNKNOWN_NAME: Wording(
            CompilationError, "check the spelling. A kernel sees a global number only as `NAME = tl.constexpr(value)`"
        ),
        Reason.UNASSIGNED_NAME: Wording(
            CompilationError, "a name that a loop or one branch assigns is needed before it too, to be read after it"
        ),
        Reason.MERGE: Wording(CompilationError, "a variable keeps its dtype and its shape through loops and branches"),
    }

    def __init__(self, emitter: Emitter) -> None:
        super().__init__(emitter)
        self._discarded: ast.expr | None = None
        """The expression of the present statement, if nothing takes its value."""
        self._jumps: dict[ast.AST, str] = {}
        """Each `break`, `continue` and `return` in the run-time loops that have been met, as its keyword."""

    def cast(self, value: Scalar, dtype: ir.DType) -> ir.Expr:
        return ir.cast(value, dtype)

    def common_dtype(self, values: Sequence[Scalar]) -> ir.DType:
        return ir.as_expr(values[0]).dtype

    def operate(self, op: str, *operands: Value) -> Value:
        result = (arithmetic.unary if len(operands) == 1 else arithmetic.binary)(self.emitter, op, *operands)
        return self.emitter.noted(op, dict(zip("xy", unwrapped(operands), strict=False)), result)

    def logical(self, op: str, first: Value, *rest: Callable[[], Value]) -> Value:
        """On tensors these work element by element, and only a constant cuts the other side short."""
        if not isinstance(first, Tensor):
            return NotImplemented
        if op == "not":
            return False if first.dtype.is_ptr() else self.operate("invert", first)
        second = rest[0]()
        if is_constant(second):
            return second if bool(ir.static(truth_of(second))) == (op == "or") else first
        return self.emitter.noted(op, {"x": first, "y": second}, arithmetic.logical(self.emitter, op, first, second))

    def stored(self, value: Value) -> Value:
        if type(value) is tuple:
            return tuple(map(self.stored, value))
        return to_tensor(self.emitter, value) if is_number(value) or isinstance(value, ir.Expr) else unwrapped(value)

    def assigned(self, value: Value, annotation: Callable[[], Value] | None = None) -> Value:
        """A number becomes a run-time scalar, unless the name is a `tl.constexpr`."""
        if annotation is not None and annotation() is dtypes.constexpr and is_constant(value):
            return unwrapped(value)
        value = self.stored(value)
        if type(value) is tuple:
            return tuple(map(self.assigned, value))
        if isinstance(value, Tensor) and not (value.dtype.is_ptr() and value.array.axes):
            return self.emitter.noted("assign", {"x": value}, value.rearranged(self.emitter.assigned))
        return value

    def unpacked(self, values: tuple[Value, ...], count: int) -> tuple[Value, ...]:
        """Triton ignores those that are left over."""
        return values[:count]

    def intrinsic(self, callee: Value) -> Callable[[Call], Value] | None:
        callee = creation.range_ if callee is range else debugging.device_print if callee is print else callee
        if isinstance(callee, Builtin):
            return functools.partial(self._call_builtin, callee)
        if isinstance(callee, JITCallable):
            return lambda call: call.inline(callee.fn, unwrapped(call.args), call.kwargs)
        if callee is max or callee is min:
            return functools.partial(self._extremum, callee)
        if callee is dtypes.constexpr:
            return lambda call: unwrapped(call.bind(_ONE_VALUE.signature).args[0])
        if callee is isinstance:
            return lambda call: _is_instance(*call.bind(_VALUE_AND_CLASS.signature).args)
        return functools.partial(_call_at_compile_time, callee) if isinstance(callee, FunctionType) else None

    def iterate(self, value: Value) -> CountedLoop | tuple[Value, ...] | None:
        return (
            value.counts
            if isinstance(value, creation.Unrolled)
            else value
            if isinstance(value, creation.Loop)
            else None
        )

    def counter(self, variable: ir.Var, loop: CountedLoop) -> Value:
        assert isinstance(loop, creation.Loop)
        if self.emitter.is_nonnegative(loop.start) and (ir.static(loop.step) or 1) > 0:
            self.emitter.counters.add(variable)
        return cast(self.emitter, variable, loop.dtype)

    def note_syntax(self, node: ast.stmt | ast.Compare) -> None:
        if isinstance(node, ast.Expr):
            self._discarded = node.value
        elif isinstance(node, ast.While) or (
            isinstance(node, ast.For) and "static_range" not in ast.unparse(node.iter)
        ):
            jumps = (part for part in ast.walk(node) if isinstance(part, ast.Break | ast.Continue | ast.Return))
            self._jumps |= {jump: type(jump).__name__.lower() for jump in jumps}
        elif node in self._jumps:
            hint = "put the rest of the loop under an `if`, or mask its work"
            raise UnsupportedLanguageConstruct(f"Triton has no `{self._jumps[node]}` inside a loop", hint=hint)

    def trace_assert(self, test: Callable[[], Value], text: str) -> bool:
        debugging.device_assert.lower(self.emitter, test(), text)
        return True

    def trace_with(self, value: Value, body: Callable[[], bool]) -> bool:
        return body() if isinstance(value, extension.scope) else super().trace_with(value, body)

    def constant_attribute(self, value: Any, name: str) -> Any:
        """In Triton a compile-time value is wrapped in a `tl.constexpr`, and kernels take it out with `.value`."""
        if name == "to" and type(value) is int:
            hint = "use tl.cast. An integer argument that is 1 becomes a constant, unless `do_not_specialize` names it"
            raise CompilationError(f"the constant {value} has no method `to`", hint=hint)
        return getattr(value, name, value) if name == "value" else getattr(value, name)

    def tuple_item(self, items: tuple[Value, ...], index: Scalar) -> Value:
        return unwrapped(super().tuple_item(items, index))

    def outer_names(self, helper: FunctionType) -> Mapping[str, Any]:
        return OuterNames(helper)

    def _call_builtin(self, builtin: Builtin, call: Call) -> Value:
        def inline(function: Value, *args: Value) -> Value:
            if not isinstance(function, JITCallable):
                raise CompilationError(f"`{builtin.__name__}` needs a function that has @triton.jit")
            return call.inline(function.fn, args, {})

        bound = call.bind(builtin.signature)
        self.emitter.inline, self.emitter.is_result_used = inline, call.node is not self._discarded
        keywords = {name: unwrapped(value) for name, value in bound.kwargs.items()}
        result = builtin.lower(self.emitter, *unwrapped(bound.args), **keywords)
        return self.emitter.noted(
            builtin.__name__, {name: unwrapped(one) for name, one in bound.arguments.items()}, result
        )

    def _extremum(self, function: Callable[..., Any], call: Call) -> Value:
        if is_constant(call.args) or len(call.args) < 2:
            return _call_at_compile_time(function, call)
        rule = call.kwargs.get("propagate_nan", PropagateNan.NONE)

        def pair(x: Value, y: Value) -> Value:
            result = arithmetic.extremum(self.emitter, function.__name__, x, y, rule)
            return self.emitter.noted(f"{function.__name__}imum", {"x": x, "y": y, "propagate_nan": rule}, result)

        return functools.reduce(pair, call.args)


_ONE_VALUE = Builtin(lambda out, value: value)
_VALUE_AND_CLASS = Builtin(lambda out, value, kind: value)


def _is_instance(value: Value, kind: Any) -> bool:
    if dtypes.constexpr in (kind if isinstance(kind, tuple) else (kind,)) and not isinstance(value, RuntimeValue):
        return True
    return bool(in_python(isinstance, value, kind))


def _call_at_compile_time(function: Callable[..., Any], call: Call) -> Value:
    if not is_constant((*call.args, *call.kwargs.values())):
        message = f"`{ast.unparse(call.node.func)}` is computed at compile time, and cannot take run-time values"
        raise TraceError(Reason.RUN_TIME_ARGUMENT, message, "give it @triton.jit, or use the function of `tl`")
    return unwrapped(as_value(in_python(function, *unwrapped(call.args), **call.kwargs)))
