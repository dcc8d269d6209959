"""Finds the dtypes that a factory's variables may hold. One variant serves all floats, and each other gets its own."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import NotADTypeError
from npu_tilelang_migrate.host.values import Class, Function, OneOf
from npu_tilelang_migrate.migrate.errors import ValueNotGiven
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, SymbolicFloat
from npu_tilelang_migrate.reader.source import last_name, names_in

if TYPE_CHECKING:
    from npu_tilelang_migrate.migrate.read.values import StaticValues

FLOATS = ("float16", "bfloat16", "float32")
_INTEGERS = tuple(map(m.DType, ("int32", "int64", "int16")))
_ALL_INTEGERS = tuple(m.DType(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
_ONLY_MOVED = tuple(map(m.DType, ("float8_e4m3fn", "int8", "int32")))
"""What quantised data and packed scales are held in. They go through the same gathers and transposes as floats."""
_MOVES = ("copy", "clear", "fill")
_ONLY_ON_INTEGERS = ("and", "or", "xor", "not", "shl", "shr", "truncdiv")


def _is(text: str, dtype: str) -> str:
    """The condition that a variable holds a dtype, as a name or as one of torch's."""
    return f'str({text}).removeprefix("torch.") == "{dtype}"'


def _is_only_moved(dtype: m.DType, body: m.Block) -> bool:
    """Whether nothing computes with values of a dtype, or converts them."""
    if any(dtype in (op.dtype, *map(m.dtype_of, op.args)) for op in m.find(body, m.Op)):
        return False
    for step in m.walk(body):
        if isinstance(step, m.Store):
            sides = {side.dtype for side in (step.target, step.value) if isinstance(side, m.Expr)}
        elif isinstance(step, m.Call):
            sides = {given.dtype for given in step.arguments.values() if isinstance(given, m.Memory)}
        else:
            continue
        if dtype in sides and (len(sides) > 1 or (isinstance(step, m.Call) and step.name not in _MOVES)):
            return False
    return True


def _stored_in(dtype: m.DType, body: m.Block) -> list[m.DType]:
    """The dtype of the buffers whose elements are stored as a `dtype`, if that is always the same integer."""
    values = [step.value for step in m.find(body, m.Store) if step.target.dtype == dtype]
    sources = {value.dtype if isinstance(value, m.Load) else None for value in values}
    return [one for one in _ALL_INTEGERS if sources == {one}]


class DTypes:
    def __init__(self, reader: StaticValues) -> None:
        self._reader = reader
        self._symbolic: set[str] = set()

    def named(self, meta: Meta) -> m.DType:
        """The dtype that a variable holds. A float stays symbolic, so that one port serves all three float types.

        The exception is a float32 that no tensor has, such as that of an accumulator. Callers seldom change it, and
        the port needs fewer conversions if it knows it, so it gets a variant of its own. So does one that
        `specialise_float32` has asked for.
        """
        reader, text = self._reader, meta.text
        seen = self._seen(text)
        is_on_chip_only = reader.launch is not None and text not in self._symbolic
        is_specialised = seen == {m.FLOAT32} and (is_on_chip_only or reader.is_decided_as_seen(meta))
        if is_specialised or not seen <= {*FLOATS}:
            return m.DType(reader.known(meta))
        if (dtype := self._decided(text)) is not None:
            return dtype
        for dtype in self._hinted(text):
            if dtype not in FLOATS and reader.decide(Meta(_is(text, dtype))):
                return dtype
        reader.assume(
            f'str({text}).removeprefix("torch.") in FLOAT_DTYPES', f"{text} must be float16, bfloat16 or float32"
        )
        self._symbolic.add(text)
        return SymbolicFloat(text)

    def _decided(self, text: str) -> m.DType | None:
        """The dtype that this variant is for, if one of the `specialise_*` methods has asked for it."""
        return next((one for one in (*_ALL_INTEGERS, *_ONLY_MOVED) if self._reader.decided.get(_is(text, one))), None)

    def specialise_float32(self, kernel: m.Kernel) -> None:
        """Raise `Fork` for a symbolic dtype of a buffer on the chip that the file only ever makes float32."""
        for buffer in (made.buffer for made in m.find(kernel.body, m.Allocate)):
            if isinstance(buffer.dtype, SymbolicFloat) and self._seen(buffer.dtype.variable) == {m.FLOAT32}:
                self._reader.exact(buffer.dtype)

    def specialise_integers(self, kernel: m.Kernel) -> None:
        """Raise `Fork` for a dtype that the file does not give, if the kernel does with it what only integers can."""
        for op in m.find(kernel.body, m.Op):
            if op.op in _ONLY_ON_INTEGERS and isinstance(op.dtype, SymbolicFloat) and not self._seen(op.dtype.variable):
                for dtype in _INTEGERS:
                    self._reader.decide(Meta(_is(op.dtype.variable, dtype)))
                hint = "give it with `--arg NAME=VALUE`"
                raise ValueNotGiven(f"the file does not say which integers `{op.dtype.variable}` names", hint=hint)

    def specialise_moved(self, kernel: m.Kernel) -> None:
        """Raise `Fork` for a dtype that the file does not give, if the kernel only moves its values about.

        So it does for the dtype of a result that is only ever given the elements of a buffer of integers.
        """
        for dtype in dict.fromkeys(param.dtype for param in kernel.params if isinstance(param.dtype, SymbolicFloat)):
            if not self._seen(dtype.variable):
                for other in _ONLY_MOVED if _is_only_moved(dtype, kernel.body) else _stored_in(dtype, kernel.body):
                    self._reader.decide(Meta(_is(dtype.variable, other)))

    def specialise_asserted(self, test: str) -> None:
        """Raise `Fork` if the kernel asserts that what has been taken for a float is one of the integers."""
        for text, dtype in itertools.product(sorted(self._symbolic), _ALL_INTEGERS):
            if test == f'{text} == "{dtype}"':
                self._reader.decide(Meta(_is(text, dtype)))
                raise ValueNotGiven(f"the kernel asserts that {test}")

    def with_exact_widths(self, bitcast: Any) -> m.Expr:
        """A bit cast from or to a symbolic dtype gets a variant for each float that is as wide as the other dtype."""
        (value,), target = bitcast.args, bitcast.dtype
        if isinstance(source := m.dtype_of(value), SymbolicFloat) and source != target:
            source = self._of_width(source, target)
            value = m.cast(value, source)
        if isinstance(target, SymbolicFloat) and source != target:
            return m.cast(m.bitcast(value, self._of_width(target, source)), target)
        return bitcast if value is bitcast.args[0] else m.bitcast(value, target)

    def _of_width(self, symbolic: SymbolicFloat, other: m.DType) -> m.DType:
        for dtype in map(m.DType, FLOATS):
            may_fit = isinstance(other, SymbolicFloat) or dtype.bits == other.bits
            if may_fit and self._reader.decide(Meta(_is(symbolic.variable, dtype))):
                return dtype
        raise ValueNotGiven(f"the bits of this `{symbolic.variable}` cannot be seen as a {other}")

    def is_held_by(self, meta: Meta) -> bool:
        """Whether a variable is used as a dtype, annotated as one, or given one by its default or by every call."""
        if meta.text in self._symbolic or self._reader.names.is_annotated_as_dtype(meta.text):
            return True
        values = (example.value(meta.text) for example in self._reader.site.examples)
        try:
            return bool([m.DType(value) for value in values if m.is_known(value)])
        except NotADTypeError:
            return False

    def _seen(self, text: str) -> set[m.DType]:
        return {m.DType(value) for value in self._reader.seen(text) if value is not None}

    def _hinted(self, text: str) -> Iterator[m.DType]:
        """The dtypes that callers choose among, and the default of a field."""
        owner, _, field = text.rpartition(".")
        values = [example.value(text) for example in self._reader.examples]
        hints = [option for value in values if isinstance(value, OneOf) for option in value.options]
        if (kind := self._reader.names.class_of(owner)) is not None:
            hints.append(kind.members.get(field))
        for hint in filter(m.is_known, hints):
            with contextlib.suppress(NotADTypeError):
                yield m.DType(hint)

    def property_of(self, owner: Any, name: str) -> Function | None:
        """The property behind `config.dtype`, if the argument's annotation names its class and it gives a dtype."""
        kind = self._reader.names.class_of(owner.text) if isinstance(owner, Meta) else None
        member = kind.members.get(name) if isinstance(kind, Class) else None
        if not isinstance(member, Function) or last_name(member.node.returns) != "dtype":
            return None
        return member if any(last_name(one).endswith("property") for one in member.node.decorator_list) else None

    def of_property(self, owner: Meta, function: Function) -> m.DType:
        """Following the property ties its dtype to the flags that choose it, which the kernel often tests too."""
        reader, text = self._reader, f"{owner.text}.{function.node.name}"
        if (dtype := self._decided(text)) is not None:
            return dtype
        with reader.deciding_each_condition():
            dtype = m.DType(reader.call(function, [owner], {}))
        if isinstance(dtype, SymbolicFloat):
            return self.named(reader.meta(text, owner.roots))
        reader.assume(_is(text, dtype))  # A subclass may have another property.
        return dtype

    def check_assertions(self) -> None:
        """Ends a variant whose dtypes its factories rule out, before any work is spent on it."""
        reader = self._reader
        for statement in (statement for factory in reader.site.factories for statement in factory.body):
            if isinstance(statement, ast.Assert) and self._tests_property(statement.test):
                with contextlib.suppress(NpuError):
                    if reader.outside(statement.test) is not False:
                        continue
                    break
        else:
            return
        raise ValueNotGiven(f"the factory asserts that {ast.unparse(statement.test)}")

    def _tests_property(self, test: ast.expr) -> bool:
        names = self._reader.names
        parts = (
            part for part in ast.walk(test) if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name)
        )
        return all(map(names.is_bound_once, names_in(test))) and any(
            self.property_of(names.get(ast.unparse(part.value)), part.attr) for part in parts
        )
