"""Merges the states in which control reaches one point of a kernel.

Every variable in the IR is assigned in one place, except those of a join: each way into the join sets
them. So an expression stays true wherever it is visible, and constants and copies propagate for free.
Structured values that differ between the ways are copied.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from npu_core import ir
from npu_core.tracing.emitter import Cell, Edge, Local, Place, State
from npu_core.tracing.language import Language
from npu_core.tracing.values import MismatchError, Path, RuntimeValue, Value, is_scalar, merge_values, same

_ABSENT = object()


@dataclass(frozen=True)
class Unmerged:
    """What a name holds after a join that could not merge it. It is an error only if it is read."""

    found: str


class Join:
    """One meeting point. Merging again reuses its variables, so a loop can tell when nothing changes."""

    def __init__(self, language: Language, new_var: Callable[[str, ir.DType], ir.Var] | None = None) -> None:
        self._language, self._emitter = language, language.emitter
        self._new_var = new_var or language.emitter.var
        self._variables: dict[tuple[Hashable, Path, ir.DType], ir.Var] = {}
        self._cells: dict[tuple[Hashable, Path], Cell] = {}
        self._own_cells: set[Hashable] = set()

    def merge(self, edges: Sequence[Edge]) -> State:
        """The state after the join. Each edge gets the assignments that lead into it."""
        if len(edges) == 1:
            return dict(edges[0].state)
        merged: State = {}
        copies: list[dict[ir.Var, ir.Expr]] = [{} for _ in edges]
        slots, differing = _compare([edge.state for edge in edges])
        for slot, held in slots.items():
            if slot not in differing and slot not in self._own_cells:
                merged[slot] = held
                continue
            ways = [(edge, copy) for edge, copy in zip(edges, copies, strict=True) if slot in edge.state]
            values = [edge.state[slot] for edge, _ in ways]
            everywhere = len(ways) == len(edges)
            if slot in self._own_cells:
                continue
            if everywhere and all(same(values[0], value) for value in values[1:]):
                merged[slot] = values[0]
            elif isinstance(slot, Local) or (everywhere and isinstance(slot, Cell)):
                merged[slot] = self._merge_slot(slot, values, ways, merged, partial=not everywhere)
                if not everywhere:
                    self._poison(slot, merged[slot], edges, copies)
        for edge, copy in zip(edges, copies, strict=True):
            self._assign_at_once(edge, copy)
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
        self,
        slot: Local | Cell,
        values: list[Value],
        ways: list[tuple[Edge, dict[ir.Var, ir.Expr]]],
        merged: State,
        partial: bool,
    ) -> Value:
        def scalar(parts: Sequence[Any], path: Path) -> Value:
            # What only some ways define may come from an earlier iteration of a loop, so it needs its own variable.
            settled = not partial or isinstance(parts[0], ir.Const | int | float)
            if settled and all(same(parts[0], part) for part in parts):
                return parts[0]
            variable = self._variable(slot, path, self._language.common_dtype(parts))
            for (_, copy), part in zip(ways, parts, strict=True):
                copy[variable] = self._language.cast(part, variable.dtype)
            return variable

        def leaf(parts: Sequence[Any], path: Path) -> Value:
            if not isinstance(parts[0], Place):
                return scalar(parts, path)
            if not partial and parts[0] not in self._own_cells and all(part == parts[0] for part in parts):
                return parts[0]
            cell = self._cells.setdefault((slot, path), Cell(_name(slot, path)))
            self._own_cells.add(cell)
            merged[cell] = scalar([self._read(edge, part) for (edge, _), part in zip(ways, parts, strict=True)], path)
            return cell

        if unmerged := next((value for value in values if isinstance(value, Unmerged)), None):
            return unmerged
        try:
            return merge_values(values, leaf)
        except MismatchError as mismatch:
            return Unmerged(mismatch.found(self._language.describe))

    def _poison(
        self, slot: Local | Cell, value: Value, edges: Sequence[Edge], copies: list[dict[ir.Var, ir.Expr]]
    ) -> None:
        """On the chip, a number that a way leaves unassigned is arbitrary. Zero here would hide that from a test."""
        if isinstance(value, ir.Var) and value.dtype is not ir.DType.BOOL:
            poison = ir.Const(math.nan if value.dtype.is_float else min(value.dtype.limits[1], 2**31 - 1), value.dtype)
            for edge, copy in zip(edges, copies, strict=True):
                if slot not in edge.state:
                    copy[value] = poison

    def _variable(self, slot: Local | Cell, path: Path, dtype: ir.DType) -> ir.Var:
        if (slot, path, dtype) not in self._variables:
            self._variables[slot, path, dtype] = self._new_var(_name(slot, path), dtype)
        return self._variables[slot, path, dtype]

    def _read(self, edge: Edge, place: Place) -> ir.Expr:
        with self._emitter.on(edge):
            return place.read(self._emitter)

    def _assign_at_once(self, edge: Edge, copies: dict[ir.Var, ir.Expr]) -> None:
        copies = {variable: value for variable, value in copies.items() if value != variable}
        with self._emitter.on(edge):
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
