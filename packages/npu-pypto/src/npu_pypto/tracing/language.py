"""PyPTO Pro's rules and wording, as the core's tracer asks for them."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from types import FunctionType
from typing import Any, cast

from npu_core import ir
from npu_core.tracing.constants import truth_of
from npu_core.tracing.functions import visible_names
from npu_core.tracing.language import Call, CountedLoop, Language
from npu_core.tracing.refusals import Reason, Wording
from npu_core.tracing.values import Scalar, Value, is_scalar
from npu_pypto import errors
from npu_pypto.datatypes import DataType, to_ir
from npu_pypto.emitting.emitter import Emitter, OpenRegion
from npu_pypto.instructions.checks import CHECK_PORTABLE
from npu_pypto.tracing.refused_forms import warn_of_syntax
from npu_pypto.values import portability, scalars
from npu_pypto.values.base import describe
from npu_pypto.values.control import CoreSection, Lowering, Range, Unavailable
from npu_pypto.values.places import MERGE_HINT, checked_index, choose

_WORDING = {
    Reason.SYNTAX: Wording(errors.ParserSyntaxError),
    Reason.FOR: Wording(
        errors.ParserSyntaxError,
        "count with pl.range, and index the sequence with the counter",
        "a `for` loop has the form `for name in pl.range(...)`, with no `else`",
    ),
    Reason.WITH: Wording(
        errors.ParserSyntaxError,
        "write `with pl.section_vector():` or `pl.section_cube()`",
        "`with` takes one section and nothing else",
    ),
    Reason.MATMUL_OPERATOR: Wording(errors.ParserSyntaxError, "use pl.matmul"),
    Reason.UNKNOWN_NAME: Wording(
        errors.UndefinedVariableError, "check the spelling; a TilingKey's fields need @pl.jit(tiling_key=...)"
    ),
    Reason.UNASSIGNED_NAME: Wording(
        errors.UndefinedVariableError,
        "assign it before this point; what one section assigns does not exist in the other kind",
    ),
    Reason.UNKNOWN_ATTRIBUTE: Wording(errors.UndefinedVariableError),
    Reason.TYPE: Wording(errors.ParserTypeError),
    Reason.IMMUTABLE: Wording(errors.ParserTypeError, "keep values and lists that change in a pl.struct"),
    Reason.SET_ATTRIBUTE: Wording(errors.ParserTypeError, "keep values that change in a pl.struct"),
    Reason.SET_ITEM: Wording(errors.ParserTypeError, "assign to a tile, a tensor or a list in a pl.struct"),
    Reason.NOT_INDEXABLE: Wording(errors.ParserTypeError, "index a tile, a tensor or a sequence"),
    Reason.INDEX: Wording(
        errors.ParserTypeError, "run-time indices work on tuples, lists, tiles, tile groups and tensors"
    ),
    Reason.NOT_CALLABLE: Wording(errors.ParserTypeError, "call a `pl.*` function or a helper"),
    Reason.ARGUMENTS: Wording(errors.ArgumentError),
    Reason.MERGE: Wording(errors.MergeError, MERGE_HINT),
    Reason.RUN_TIME_OPERAND: Wording(errors.NotConstantError),
    Reason.RUN_TIME_ARGUMENT: Wording(
        errors.NotConstantError, "on run-time scalars, use operators, min, max, abs, int, float and bool"
    ),
    Reason.RUN_TIME_PRINT: Wording(errors.NotConstantError, "a kernel prints with pl.printf and pl.dump_data"),
}


def _builtins(emitter: Emitter) -> dict[Callable[..., Any], Callable[..., Value]]:
    def extreme(op: str, first: Value, *others: Value) -> Value:
        values = first if isinstance(first, tuple) and not others else (first, *others)
        return functools.reduce(functools.partial(portability.binary, emitter, op), values)

    return {
        min: functools.partial(extreme, "min"),
        max: functools.partial(extreme, "max"),
        abs: functools.partial(portability.absolute, emitter),
        int: lambda value: scalars.convert(value, ir.INDEX),
        float: lambda value: portability.convert(emitter, value, ir.DType.F32),
        bool: truth_of,
        range: Range.of,
    }


class PyPTO(Language):
    """The language on one kind of core.

    `constants` are the TilingKey's fields and the datatype variables. `kept_globals` are the globals of the kernel's
    `module` as they were when the kernel was defined.
    """

    wording = _WORDING
    libraries = Language.libraries | {"npu_pypto"}
    bounds_errors = (errors.OffsetError, errors.ShapeError)
    describe = staticmethod(describe)
    common_dtype = staticmethod(scalars.common_dtype)
    emitter: Emitter

    def __init__(
        self, emitter: Emitter, constants: Mapping[str, Value], module: dict[str, Any], kept_globals: dict[str, Any]
    ) -> None:
        super().__init__(emitter)
        self.builtins = _builtins(emitter)
        self._constants, self._module, self._kept_globals = dict(constants), module, kept_globals

    def scope(self, names: Mapping[str, Any]) -> Mapping[str, Any]:
        """A function's outer names, with those that the language adds."""
        return ChainMap(self._constants, cast(MutableMapping[str, Any], names), self.emitter.region_names)

    def outer_names(self, helper: FunctionType) -> Mapping[str, Any]:
        # A helper in the kernel's module must agree with the kernel on what a global holds.
        return self.scope(visible_names(helper, self._kept_globals if helper.__globals__ is self._module else None))

    def cast(self, value: Scalar, dtype: ir.DType) -> ir.Expr:
        portability.warn_of_constant(self.emitter, value, dtype)
        return ir.cast(scalars.typed(value), dtype)

    def operate(self, op: str, *operands: Value) -> Value:
        if op == "neg":
            return portability.negative(self.emitter, *operands)
        if op == "invert":
            return portability.binary(self.emitter, "xor", operands[0], -1)
        return portability.binary(self.emitter, op, *operands)

    def assigned(self, value: Value, annotation: Callable[[], Value] | None = None) -> Value:
        dtype = annotation() if annotation and is_scalar(value) else None
        return scalars.convert(value, to_ir(dtype)) if isinstance(dtype, DataType) else value

    def tuple_item(self, items: tuple[Value, ...], index: Scalar) -> Value:
        if isinstance(index, int) and -len(items) <= index < 0:
            index += len(items)
        return choose(self.emitter, checked_index(self.emitter, index, len(items), "a sequence"), items)

    def assert_at_run_time(self, condition: ir.Expr, text: str) -> None:
        raise scalars.not_constant("the condition of `assert` (unlike that of pl.pto_assert)")

    def iterate(self, value: Value) -> CountedLoop | None:
        loop = Range.of(value.start, value.stop, value.step) if isinstance(value, range) else value
        if not isinstance(loop, Range):
            return None
        portability.check_loop(self.emitter, loop, self._counter_type())
        return loop

    def note_syntax(self, node: ast.stmt | ast.Compare) -> None:
        warn_of_syntax(self.emitter, node)

    def counter(self, variable: ir.Var, loop: CountedLoop) -> Value:
        # C promotes a narrow counter to `int` before it computes with it.
        return self.emitter.c_types.mark(variable, ir.DType.I32 if self._counter_type().bits < 32 else ir.DType.U64)

    def _counter_type(self) -> ir.DType:
        return (self.emitter.region or OpenRegion).counter_type

    def limit_check(self, statement: ir.Statement, condition: ir.Expr) -> ir.Statement | None:
        if not isinstance(statement, ir.Call) or statement.op != CHECK_PORTABLE:
            return None
        possible, *others = statement.operands
        assert isinstance(possible, ir.Expr)
        return dataclasses.replace(statement, operands=(ir.apply("and", condition, possible), *others))

    def trace_with(self, value: Value, body: Callable[[], bool]) -> bool:
        emitter, was_inside = self.emitter, self.emitter.inside_section
        if not isinstance(value, CoreSection):
            return super().trace_with(value, body)
        emitter.sections.add(value.unit)
        if value.unit is emitter.unit:
            emitter.inside_section = True
            try:
                return body()
            finally:
                emitter.inside_section = was_inside
        if was_inside:
            raise errors.SectionError(
                f"a {value.unit} section inside a {emitter.unit} section would never run",
                hint="put the two sections one after the other",
            )
        return True

    def intrinsic(self, callee: Value) -> Callable[[Call], Value] | None:
        if isinstance(callee, Unavailable):
            callee.refuse()
        lowering = getattr(callee, "lowering", None)
        return functools.partial(self._lower, lowering) if isinstance(lowering, Lowering) else None

    def _lower(self, lowering: Lowering, call: Call) -> Value:
        call.bind(lowering.signature)
        self.emitter.call = call
        return lowering.function(self.emitter, *call.args, **call.kwargs)
