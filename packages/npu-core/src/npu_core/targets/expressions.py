"""Scalar expressions as C++, as far as all targets write them alike."""

from __future__ import annotations

import abc

from npu_core import ir, ops
from npu_core.ir import DType
from npu_core.ops import cpp

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_COMPARE = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "&&", "or": "||", "xor": "!="}
OPERATORS = frozenset({*_INFIX, *_COMPARE, "div", "select", "neg", "not"})
"""The instructions that C++ has an operator for."""
_DIVISIONS = ("div", "rem", "floordiv", "mod")


class Expressions(abc.ABC):
    """Each target's headers give the names in `npu::` that this uses."""

    def __init__(self, names: cpp.Identifiers) -> None:
        self.names = names

    def __call__(self, node: ir.Expr) -> str:
        return self._spell(node, bare=True)

    def register(self, register: ir.Register) -> str:
        return self.names.of((ir.Register, register.name), register.name)

    @abc.abstractmethod
    def _builtin(self, name: str) -> str: ...

    @abc.abstractmethod
    def _checked(self, function: str, args: list[str]) -> str:
        """A call that can fault."""

    @abc.abstractmethod
    def _by_instruction(self, node: ir.Apply, args: list[str]) -> str:
        """An operation that C++ lacks, as its instruction's declaration has it."""

    def _index(self, node: ir.Expr) -> str:
        return self(ir.cast(node, ir.INDEX))

    def _spell(self, node: ir.Expr, bare: bool = False) -> str:
        match node:
            case ir.Const():
                text = cpp.constant(node)
                return f"({text})" if text.startswith("-") and not bare else text
            case ir.Var(name):
                return self.names.of(node, name)
            case ir.Builtin(name):
                return self._builtin(name)
            case ir.Element(base, (index,)):
                return self._checked("npu::element", [self.names.of(base, base.name), self(index)])
        assert isinstance(node, ir.Apply), "the verifier allows no other expression here"
        if not (text := self._operator(node)):
            return self._function(node)
        if node.dtype in (DType.F16, DType.BF16):
            return f"npu::rounded<{cpp.lane_type(node.dtype)}>({text})"
        # C++ widens narrow integers, and gives small literals the type int.
        if node.dtype.is_integer and (node.dtype.bits < 32 or node.op == "select"):
            return f"{cpp.scalar_type(node.dtype)}({text})"
        return text if bare else f"({text})"

    def _operator(self, node: ir.Apply) -> str:
        """The expression with a C++ operator, or nothing if there is none."""
        op, dtype = node.op, node.args[-1].dtype
        symbol = _COMPARE.get(op) or (_LOGIC if dtype is DType.BOOL else _INFIX).get(op)
        if symbol or (op == "div" and dtype.is_float):
            return f" {symbol or '/'} ".join(map(self._spell, node.args))
        if op == "select":
            return "{} ? {} : {}".format(*map(self._spell, node.args))
        if op in ("neg", "not"):
            return ("-" if op == "neg" else "!" if dtype is DType.BOOL else "~") + self._spell(node.args[0])
        return ""

    def _function(self, node: ir.Apply) -> str:
        op, source = node.op, node.args[-1].dtype
        if ops.lookup(op).expand is not None and (source.is_float or op not in _DIVISIONS):
            return self._expanded(node)
        args = [*map(self, node.args)]
        if not source.is_float and op in ("min", "max", *_DIVISIONS):
            function = f"npu::{op}<{cpp.scalar_type(source)}>"
            return self._checked(function, args) if op in _DIVISIONS else f"{function}({', '.join(args)})"
        if op == "cast" and (node.dtype is DType.BOOL or not (source.is_float or node.dtype.is_float)):
            return f"{cpp.scalar_type(node.dtype)}({args[0]})"
        return self._by_instruction(node, args)

    def _expanded(self, node: ir.Apply) -> str:
        """Write a function that no chip has in terms of those that chips have."""
        return self._spell(ops.lookup(node.op).of_scalars(node))
