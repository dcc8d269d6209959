"""Merges the states in which control reaches one point of a kernel.

Every variable in the IR is assigned in one place, except those of a join: each way into the join sets
them. So an expression stays true wherever it is visible, and constants and copies propagate for free.
Structured values that differ between the ways are copied.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from npu_core import ir
from npu_core.tracing.emitter import Cell, Edge, Local, Place, State
from npu_core.tracing.language import Language
from npu_core.tracing.values import (
    Joinable,
    MismatchError,
    Path,
    RuntimeValue,
    Slot,
    Value,
    is_scalar,
    merge_values,
    same,
)

_ABSENT = object()


@dataclass(frozen=True)
class Unmerged:
    """What a name holds after a join that could not merge it. It is an error only if it is read."""

    found: str


@dataclass
class _Way:
    """An edge, with what it has to assign."""

    edge: Edge
    copies: dict[ir.Var, ir.Expr] = field(default_factory=dict)
    moves: list[tuple[Joinable[Any], Joinable[Any]]] = field(default_factory=list)


class Join:
    """One meeting point. Merging again reuses its variables, so a loop can tell when nothing changes."""

    def __init__(self, language: Language, new_var: Callable[[str, ir.DType], ir.Var] | None = None) -> None:
        self._language, self._emitter = language, language.emitter
        self._new_var = new_var or language.emitter.var
        self._variables: dict[tuple[Hashable, Path, ir.DType], ir.Var] = {}
        self._cells: dict[tuple[Hashable, Path], Cell] = {}
        self._own_cells: set[Hashable] = set()
        self._slots: dict[tuple[Hashable, Path], Slot] = {}

    def merge(self, edges: Sequence[Edge], is_guess: bool = False) -> State:
        """The state after the join. Each edge gets the assignments that lead into it.

        With `is_guess`, only the first edge is real. The others predict what a loop will change.
        """
        if len(edges) == 1:
            return dict(edges[0].state)
        merged: State = {}
        all_ways = [_Way(edge) for edge in edges]
        slots, differing = _compare([edge.state for edge in edges])
        for slot, held in slots.items():
            if slot not in differing and slot not in self._own_cells:
                merged[slot] = held
                continue
            ways = [way for way in all_ways if slot in way.edge.state]
            values = [way.edge.state[slot] for way in ways]
            everywhere = len(ways) == len(edges)
            if slot in self._own_cells or (self._language.is_statically_typed and not everywhere):
                continue
            if everywhere and all(same(values[0], value) for value in values[1:]):
                merged[slot] = values[0]
            elif isinstance(slot, Local) or (everywhere and isinstance(slot, Cell)):
                merged[slot] = self._merge_slot(slot, values, ways, merged, not everywhere, is_guess)
                if not everywhere:
                    self._poison(slot, merged[slot], all_ways)
        for way in () if is_guess else all_ways:
            self._assign_at_once(way)
        return merged

    def unknown(self, slot: Local, value: Value, path: Path = ()) -> Value:
        """`value` with this join's variables in place of its numbers."""
        if isinstance(value, tuple):
            return tuple(self.unknown(slot, part, (*path, at)) for at, part in enumerate(value))
        if isinstance(value, RuntimeValue) and value.is_record:
            fields = value.take_apart().items()
            return value.rebuild({name: self.unknown(slot, part, (*path, name)) for name, part in fields})
        return self._variable(slot, path, self._language.common_dtype([value])) if is_scalar(value) else value

    def _merge_slot(
        self, slot: Local | Cell, values: list[Value], ways: list[_Way], merged: State, partial: bool, is_guess: bool
    ) -> Value:
        moves: list[tuple[Joinable[Any], Sequence[Joinable[Any]]]] = []

        def scalar(parts: Sequence[Any], path: Path) -> Value:
            # What only some ways define may come from an earlier iteration of a loop, so it needs its own variable.
            settled = not partial or isinstance(parts[0], ir.Const | int | float)
            if settled and all(same(parts[0], part) for part in parts):
                return parts[0]
            variable = self._variable(slot, path, self._language.common_dtype(parts))
            for way, part in zip(ways, parts, strict=True):
                way.copies[variable] = self._language.cast(part, variable.dtype)
            return variable

        def joinable(parts: Sequence[Joinable[Any]], path: Path) -> Value:
            if all(part == parts[0] for part in parts):
                return parts[0]
            kept = self._slots.setdefault((slot, path), Slot(slot.name, functools.partial(self._variable, slot, path)))
            moves.append((joined := parts[0].join(self._emitter, parts, kept, is_guess), parts))
            return joined

        def leaf(parts: Sequence[Any], path: Path) -> Value:
            if isinstance(parts[0], Joinable):
                return joinable(parts, path)
            if not isinstance(parts[0], Place):
                return scalar(parts, path)
            if not partial and parts[0] not in self._own_cells and all(part == parts[0] for part in parts):
                return parts[0]
            cell = self._cells.setdefault((slot, path), Cell(_name(slot, path)))
            self._own_cells.add(cell)
            merged[cell] = scalar([self._read(way.edge, part) for way, part in zip(ways, parts, strict=True)], path)
            return cell

        if unmerged := next((value for value in values if isinstance(value, Unmerged)), None):
            return unmerged
        try:
            value = merge_values([*map(self._language.stored, values)], leaf)
        except MismatchError as mismatch:
            return Unmerged(mismatch.found(self._language.describe))
        for joined, parts in moves:
            for way, part in zip(ways, parts, strict=True):
                way.moves.append((joined, part))
        return value

    def _poison(self, slot: Local | Cell, value: Value, ways: Sequence[_Way]) -> None:
        """On the chip, a number that a way leaves unassigned is arbitrary. Zero here would hide that from a test."""
        if isinstance(value, ir.Var) and value.dtype is not ir.DType.BOOL:
            poison = ir.Const(math.nan if value.dtype.is_float else min(value.dtype.limits[1], 2**31 - 1), value.dtype)
            for way in ways:
                if slot not in way.edge.state:
                    way.copies[value] = poison

    def _variable(self, slot: Local | Cell, path: Path, dtype: ir.DType) -> ir.Var:
        if (slot, path, dtype) not in self._variables:
            self._variables[slot, path, dtype] = self._new_var(_name(slot, path), dtype)
        return self._variables[slot, path, dtype]

    def _read(self, edge: Edge, place: Place) -> ir.Expr:
        with self._emitter.on(edge):
            return place.read(self._emitter)

    def _assign_at_once(self, way: _Way) -> None:
        with self._emitter.on(way.edge):
            if way.moves:
                way.copies |= way.moves[0][0].enter(self._emitter, way.moves)
            copies = {variable: value for variable, value in way.copies.items() if value != variable}
            for variable, value in copies.items():
                if any(read in copies for read in ir.find(value, ir.Var)):
                    copies[variable] = saved = self._emitter.var(f"{variable.name}_next", variable.dtype)
                    self._emitter.builder.assign(saved, value)
            for variable, value in copies.items():
                self._emitter.builder.assign(variable, value)


def _compare(states: list[State]) -> tuple[State, set[Hashable]]:
    """All the slots, and those that do not hold the very same object in each state, which are few."""
    slots: State = {}
    for state in states:
        slots |= state
    return slots, {slot for state in states for slot, held in slots.items() if state.get(slot, _ABSENT) is not held}


def _name(slot: Local | Cell, path: Path) -> str:
    return "_".join([slot.name, *map(str, path)])
