"""Values with named fields: named tuples and structs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from npu_core import ir
from npu_core.base.limits import Limit
from npu_core.tracing import marks
from npu_core.tracing.emitter import Place
from npu_core.tracing.values import Value, is_scalar
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.errors import ArgumentError, DTypeError, ShapeError, UndefinedVariableError
from npu_pypto.values import portability, scalars
from npu_pypto.values.base import StructuredValue, describe
from npu_pypto.values.places import ArrayElement, checked_index, choose

_STRUCT_SCALARS = Limit(1 << 18, "scalars in one struct or struct array", "keep the data in a tile or a tensor")


@dataclass(frozen=True)
class Record(StructuredValue):
    """What `pl.make_tuple` gives."""

    noun = "a named tuple"
    is_record = True

    names: tuple[str, ...]
    parts: tuple[Value, ...]

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return self.field(name)

    def field(self, name: str) -> Value:
        if name not in self.names:
            raise UndefinedVariableError(
                f"{self.describe()} has no field `{name}`", hint=f"its fields are {', '.join(self.names)}"
            )
        return self.parts[self.names.index(name)]

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        return tuple(self.attribute(emitter, name) for name in self.names)

    def shown(self, emitter: Emitter) -> ir.Fields:
        return ir.Fields({name: marks.shown(emitter, self.attribute(emitter, name)) for name in self.names})

    def members(self) -> tuple[Value, ...]:
        return self.parts

    def item(self, emitter: Emitter, index: Value) -> Value:
        return choose(emitter, checked_index(emitter, index, len(self.names), self.noun), self.items(emitter))


@dataclass(frozen=True)
class ListField(StructuredValue):
    """A list in a struct."""

    noun = "a list field"

    places: tuple[Place, ...]

    def item(self, emitter: Emitter, index: Value) -> Value:
        return self._place(emitter, index).read(emitter)

    def set_item(self, emitter: Emitter, index: Value, value: Value) -> None:
        _store(emitter, self._place(emitter, index), value)

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        return tuple(place.read(emitter) for place in self.places)

    def members(self) -> tuple[Value, ...]:
        return self.places

    def shown(self, emitter: Emitter) -> object:
        return marks.shown(emitter, self.items(emitter))

    def _place(self, emitter: Emitter, index: Value) -> Place:
        place: Place = choose(emitter, checked_index(emitter, index, len(self.places), self.noun), self.places)
        return place


@dataclass(frozen=True)
class Struct(Record):
    """What `pl.struct` gives. Each part is a place or a `ListField`."""

    noun = "a struct"

    type_name: str

    def describe(self) -> str:
        return f"the struct {self.type_name}"

    def attribute(self, emitter: Emitter, name: str) -> Value:
        part = self.field(name)
        return part.read(emitter) if isinstance(part, Place) else part

    def set_attribute(self, emitter: Emitter, name: str, value: Value) -> None:
        part = self.field(name)
        if isinstance(part, Place):
            _store(emitter, part, value)
            return
        values = value.items(emitter) if isinstance(value, StructuredValue) else value
        if not isinstance(values, tuple) or len(values) != len(part.places):
            raise ShapeError(
                f"`{name}` holds {len(part.places)} elements, and cannot take {describe(value)}",
                hint="assign a list of the same length, or one element at a time",
            )
        for place, element in zip(part.places, values, strict=True):
            _store(emitter, place, element)

    def places(self) -> list[Place]:
        """Every scalar, in the order of the fields."""
        return [place for part in self.parts for place in (part.places if isinstance(part, ListField) else [part])]


def make_structs(emitter: Emitter, count: int, type_name: str, initial: Mapping[str, Value]) -> tuple[Struct, ...]:
    """`count` structs with the same first values. Each field is one array in the IR."""
    _STRUCT_SCALARS.check(count * sum(map(_width, initial.values())))
    columns = [_make_field(emitter, count, name, value) for name, value in initial.items()]
    return tuple(Struct(tuple(initial), parts, type_name) for parts in zip(*columns, strict=True))


def _width(value: Value) -> int:
    return len(value.places) if isinstance(value, ListField) else len(value) if isinstance(value, tuple) else 1


def _make_field(emitter: Emitter, count: int, name: str, value: Value) -> list[Place | ListField]:
    elements = value.items(emitter) if isinstance(value, ListField) else value if isinstance(value, tuple) else (value,)
    if not elements or not all(map(is_scalar, elements)):
        raise ArgumentError(
            f"the field `{name}` cannot hold {describe(value)}",
            hint="a struct holds scalars and lists of scalars; group other values with pl.make_tuple",
        )
    dtype, width = scalars.common_dtype(elements), len(elements)
    array = ir.Array(emitter.name(f"{emitter.target}_{name}"), dtype, count * width)
    first = [portability.convert(emitter, element, dtype) for element in elements]
    period = 1 if len(set(first)) == 1 else width
    if period == array.length:
        for at, element in enumerate(first):
            emitter.builder.store(array, [at], element)
    else:
        with emitter.builder.loop("element", 0, array.length, period) as start:
            for at in range(period):
                emitter.builder.store(array, [start + at], first[at])
    if is_scalar(value):
        return [ArrayElement(array, at) for at in range(count)]
    return [ListField(tuple(ArrayElement(array, at * width + step) for step in range(width))) for at in range(count)]


def _store(emitter: Emitter, place: Place, value: Value) -> None:
    dtype = place.read(emitter).dtype
    if isinstance(value, ir.Expr) and value.dtype.is_float and not dtype.is_float:
        raise DTypeError(
            "this field holds integers, and would drop the fraction of a float",
            hint="a field takes the type of its first value: start it at 0.0, or convert with int()",
        )
    place.write(emitter, portability.convert(emitter, value, dtype))
