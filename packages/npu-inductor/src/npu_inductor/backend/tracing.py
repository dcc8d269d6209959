"""Runs the loop bodies of fused nodes, and records what they do as one AscIR graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import sympy
import torch
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.ir import Scatter
from torch._inductor.scheduler import SchedulerNode
from torch._inductor.virtualized import V

from npu_core.diagnostics import Location
from npu_core.ir import INDEX, DType
from npu_inductor.ascir.graph import DYNAMIC_HINT, Axis, Graph, Node, in_order
from npu_inductor.ascir.indexing import evaluate, is_integer_step
from npu_inductor.backend.arithmetic import Literal, RawBits, Value, compute_dtype
from npu_inductor.backend.domain import Domain, is_made_of
from npu_inductor.backend.own_lines import AtOwnLines
from npu_inductor.backend.parameters import Parameters, chip_lacks, real_name
from npu_inductor.backend.random_numbers import RandomArithmetic
from npu_inductor.locations import location_of

_COMBINE = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "any": "max"}
_COMBINE_BOOL = {"sum": "max", "prod": "min"}
_SYMPY_OPERATORS = {
    "CeilToInt": "ceil_to_int",
    "Equality": "eq",
    "FloatPow": "pow",
    "FloatTrueDiv": "truediv",
    "FloorToInt": "floor_to_int",
    "GreaterThan": "ge",
    "IntTrueDiv": "truediv",
    "LessThan": "le",
    "RoundToInt": "round_to_int",
    "StrictGreaterThan": "gt",
    "StrictLessThan": "lt",
    "ToFloat": "to_dtype",
    "TruncToInt": "trunc_to_int",
    "Unequality": "ne",
    "ceiling": "ceil_to_int",
    "floor": "floor_to_int",
}
"""Inductor's operators for the sympy classes whose own name, in lower case, is not one."""
_INDEXING = ("embedding", "gather", "index", "_unsafe_index", "scatter", "checked_index")


def trace(nodes: Sequence[SchedulerNode], domain: Domain) -> tuple[Graph, list[str]]:
    """The graph of fused nodes, and the arguments that the wrapper passes to its kernel."""
    tracer = _Tracer(domain, {real_name(name) for node in nodes for name in node.get_buffer_names()})
    for node in nodes:
        tracer.run(node)
    return tracer.finish()


class _Tracer(RandomArithmetic):
    def __init__(self, domain: Domain, written: set[str]) -> None:
        super().__init__()
        self._domain, self._written = domain, written
        self._symbols = frozenset(domain.ranges)
        self._parameters = Parameters()
        sizes = {symbol: self._parameters.integer(size) for symbol, size in domain.ranges.items()}
        self._axes = tuple(
            Axis(symbol, size, int(size) if size.is_Integer else DYNAMIC_HINT, at >= len(domain.kept))
            for at, (symbol, size) in enumerate(sizes.items())
        )
        self._mask: Node | None = None
        self._contents: dict[tuple[str, sympy.Expr], Value] = {}
        self._stores: dict[tuple[str, sympy.Expr], Node] = {}
        self._indirect: dict[sympy.Symbol, Node] = {}
        self._bounded: dict[Node, None] = {}
        self._nonnegative: set[Node] = set()
        self._indexing_location: Location | None = None
        self._is_scatter = False

    def run(self, node: SchedulerNode) -> None:
        assert node.node is not None
        origins = node.node.get_origins()
        indexing = (origin for origin in origins if getattr(origin.target, "_opname", "").startswith(_INDEXING))
        self._builder.location = location_of(origins)
        self._indexing_location = location_of(indexing) or self._builder.location
        self._is_scatter = is_made_of(node, Scatter)
        with V.set_ops_handler(cast(Any, AtOwnLines(self, self._builder, origins))):
            node._body(*self._domain.loop_indices(node), allow_same_symbol_in_index=True)

    def finish(self) -> tuple[Graph, list[str]]:
        stores = list(self._stores.values())
        if stores:
            needed = set(in_order(stores))
            stores = [*(Node("check", INDEX, (node,)) for node in self._bounded if node not in needed), *stores]
        operands, scalars, arguments = self._parameters.signature({node.operand for node in in_order(stores)})
        return Graph(self._axes, operands, scalars, tuple(stores)), arguments

    def load(self, name: str, index: sympy.Expr) -> Value:
        name, index = real_name(name), self._domain.simplify(index)
        if (name, index) in self._contents:
            return self._contents[name, index]
        dtype, buffer = V.graph.get_dtype(name), V.graph.get_buffer(name)
        if buffer.get_device_or_error().type == "cpu":
            element = f"reinterpret_tensor({name}, (), (), {pexpr(index)})" if index != 0 or buffer.get_size() else name
            return self._scalar(f"{element}.item()", compute_dtype(dtype))
        operand = self._parameters.operand(name, name in self._written)
        loaded = self._access(Node("load", operand.dtype, operand=operand, mask=self._mask), index)
        return RawBits(loaded, dtype) if chip_lacks(dtype) else self._widen(loaded)

    def store(self, name: str, index: sympy.Expr, value: Value, mode: str | None = None) -> None:
        assert mode in (None, "atomic_add") and self._mask is None
        key = real_name(name), self._domain.simplify(index)
        self._contents[key] = value
        if name not in V.graph.removed_buffers:
            operand = self._parameters.operand(key[0], is_written=True)
            stored = self._stored(value, V.graph.get_dtype(name))
            access = Node("store", operand.dtype, (stored,), operand=operand, combine="sum" if mode else "")
            access = self._access(access, key[1])
            self._stores[key] = self._keep_last_write(access) if self._is_scatter and not mode else access

    store_reduction = store

    def _keep_last_write(self, store: Node) -> Node:
        """Along an axis that a scatter's place does not depend on, only the last element is written."""
        b, place = self._builder, replace(store, args=(), mask=None)
        for axis in self._axes:
            if not place.depends_on(axis):
                is_last = b.apply("eq", b.index(axis.symbol), b.index(axis.size - 1))
                store = replace(store, mask=is_last if store.mask is None else b.apply("and", store.mask, is_last))
        return store

    def load_seed(self, name: str, offset: int) -> Value:
        return self.load(name, sympy.Integer(offset))

    def dot(self, a: Node, b: Node) -> Node:
        """The cube takes its factors as memory holds them."""
        loads = tuple(factor if factor.op == "load" else factor.args[0] for factor in (a, b))
        return self._builder.add(Node("reduce", DType.F32 if a.dtype.is_float else DType.I32, loads, combine="dot"))

    def scan(self, dtypes: tuple[torch.dtype], instruction: str, values: tuple[Value]) -> tuple[Value]:
        dtype = compute_dtype(dtypes[0])
        source = self._node(values[0], DType.I32 if dtype.is_bool else dtype)
        scanned = self._builder.add(Node("scan", source.dtype, (source,), combine=instruction))
        return (self._node(scanned, dtype),)

    def reduction(self, dtype: torch.dtype, src_dtype: torch.dtype, reduction_type: str, value: Value) -> Value:
        if reduction_type == "dot":
            return value
        source = self._node(value, compute_dtype(dtype))
        combine = _COMBINE[reduction_type]
        combine = _COMBINE_BOOL.get(combine, combine) if source.dtype.is_bool else combine
        return self._builder.add(Node("reduce", source.dtype, (source,), combine=combine))

    def masked(self, mask: Value, body: Callable[[], Value], other: bool | int | float) -> Value:
        outer, condition = self._mask, self._node(mask, DType.BOOL)
        self._mask = condition if outer is None else self._builder.apply("and", outer, condition)
        value = body()
        self._mask = outer
        fill = Literal(other, value.dtype.to_torch() if isinstance(value, Node) else value.dtype)
        return self.where(condition, value, fill)

    def index_expr(self, expr: sympy.Expr, dtype: torch.dtype) -> Value:
        return self._node(self._evaluate(self._domain.simplify(expr)), compute_dtype(dtype))

    value_expr = index_expr

    def indirect_indexing(self, value: Value, size: sympy.Expr, check: bool = True, wrap_neg: bool = True) -> Any:
        b, position = self._builder, self._node(value, INDEX)
        if check:
            position = self._check_range(position, -size if wrap_neg else sympy.S.Zero, size, size)
        # What has passed a check from zero on is not negative.
        if wrap_neg and position not in self._nonnegative:
            is_negative = b.apply("lt", position, b.constant(0, INDEX))
            position = b.apply("select", is_negative, b.apply("add", position, self._integer(size)), position)
        symbol = sympy.Symbol(f"tmp{len(self._indirect)}", integer=True, nonnegative=True)
        self._indirect[symbol] = position
        return symbol

    def check_bounds(self, expr: sympy.Expr, size: sympy.Expr, lower: bool, upper: bool) -> None:
        if lower or upper:
            self._check_range(self._integer(expr), sympy.S.Zero if lower else None, size if upper else None, size)

    def _check_range(self, position: Node, low: sympy.Expr | None, high: sympy.Expr | None, size: sympy.Expr) -> Node:
        """The position, for which the kernel stops unless `low <= position < high`."""
        b, limit = self._builder, self._parameters.integer(size)
        if position in self._nonnegative and position.index == limit:
            return position
        limits = (("lt", low), ("ge", high))
        faults = [b.apply(test, position, self._integer(bound)) for test, bound in limits if bound is not None]
        is_outside = functools.reduce(functools.partial(b.apply, "or"), faults)
        is_outside = is_outside if self._mask is None else b.apply("and", self._mask, is_outside)
        bounded = b.add(Node("bounded", INDEX, (position, is_outside), index=limit, location=self._indexing_location))
        self._bounded[bounded] = None
        if low == 0 and high is not None and self._mask is None:
            self._nonnegative.add(bounded)
        return bounded

    def _integer(self, expr: sympy.Expr) -> Node:
        return self._node(self.index_expr(expr, torch.int64))

    def _access(self, access: Node, index: sympy.Expr) -> Node:
        direct = sympy.Add(*filter(self._is_direct, sympy.Add.make_args(index)))
        access = replace(access, index=self._parameters.integer(direct, self._symbols))
        if direct != index:
            address = self._node(self._evaluate(index - direct), INDEX)
            access = replace(access, address=address, location=self._indexing_location)
        return self._builder.add(access)

    def _is_direct(self, expr: sympy.Expr) -> bool:
        """Whether an integer expression needs only the axes, numbers from the host and integer arithmetic."""
        if expr in self._symbols or not expr.has(*self._symbols, *self._indirect):
            return bool(expr.is_integer)
        return is_integer_step(expr) and all(map(self._is_direct, expr.args))

    def _evaluate(self, expr: sympy.Expr) -> Value:
        if expr in self._indirect:
            return self._indirect[expr]
        if self._is_direct(expr):
            return self._builder.index(self._parameters.integer(expr, self._symbols))
        if expr.is_number:
            return Literal(float(expr), torch.float32)
        if not expr.has(*self._symbols, *self._indirect):
            return self._scalar(pexpr(expr), DType.F32 if isinstance(expr, sympy.Expr) else DType.BOOL)
        if is_integer_step(expr):
            return evaluate(expr, lambda part: None if part is expr else self._evaluate(part), self._apply)
        args = [self._evaluate(arg) for arg in expr.args]
        if isinstance(expr, sympy.Pow) and expr.exp == -1:
            return self.truediv(Literal(1.0, torch.float32), args[0])
        kind = type(expr).__name__
        name = _SYMPY_OPERATORS.get(kind, kind.removeprefix("OpaqueUnaryFn_").lower())
        operator: Callable[..., Value] = getattr(self, name)
        if name.endswith("_to_int") or name == "to_dtype":
            return operator(args[0], torch.int64 if expr.is_integer else torch.float32)
        return functools.reduce(operator, args) if expr.is_Add or expr.is_Mul else operator(*args)

    def _scalar(self, argument: str, dtype: DType) -> Node:
        return self._builder.add(Node("scalar", dtype, index=self._parameters.scalar(argument, dtype).symbol))
