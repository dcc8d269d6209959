"""What a vector function handles.

Each instruction makes a new register. Its `handle` is a variable that stands for it,
so branches and loops merge registers as they do scalars. `function.py` turns what they assign into copies.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NoReturn

from npu_core import ir
from npu_core.ir import DType
from npu_core.tracing.values import Value
from npu_pypto.datatypes import dt_names, from_ir
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.errors import ParserTypeError
from npu_pypto.values.base import StructuredValue


@dataclass(frozen=True)
class Register(StructuredValue):
    """A register of data or, with the dtype MASK, a mask."""

    dtype: DType
    handle: ir.Var
    chip_registers: frozenset[str]
    """Names the register that the chip would keep it in. A join of different ones has several."""
    lanes_of: DType = field(default=DType.F32, compare=False)
    """For a mask: the type that it was made for."""

    @property
    def is_mask(self) -> bool:
        return self.dtype is DType.MASK

    @property
    def operand(self) -> ir.Register:
        return ir.Register(self.handle.name, self.dtype)

    def describe(self) -> str:
        return "a mask" if self.is_mask else f"a register of {dt_names(self.dtype)}"

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return from_ir(self.dtype) if name == "dtype" and not self.is_mask else super().attribute(emitter, name)

    def shown(self, emitter: Emitter) -> ir.Register:
        return self.operand

    def plus(self, emitter: Emitter, other: Value) -> Value:
        raise ParserTypeError(f"`+` does not work on {self.describe()}", hint="use vf.add or vf.adds")

    def truth(self) -> NoReturn:
        raise ParserTypeError(f"{self.describe()} cannot be a condition", hint="choose lane by lane with vf.select")

    def is_alias_of(self, other: Register) -> bool:
        return (
            self.is_mask == other.is_mask
            and self.chip_registers == other.chip_registers
            and (len(self.chip_registers) == 1 or self == other)
        )

    def viewed(self, dtype: DType) -> Register:
        """The same bits as another type."""
        return replace(self, dtype=dtype)


@dataclass(frozen=True)
class Unaligned(StructuredValue):
    """What unaligned loads or stores pass on from one to the next. Unlike a `Register`, it changes in place."""

    noun = "an unaligned register"
    operand: ir.Register


@dataclass(frozen=True)
class AddressRegister(StructuredValue):
    noun = "an address register"
    offset: ir.Expr
    """In bytes."""
