"""Undoes the GPU's division of work: blocks and threads that count along one axis of the data become that axis."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial, simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python, is_static
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.distribute import distributed, outermost_first
from npu_tilelang_migrate.migrate.transform.nodes import Map, MapProgram

MayHold = Callable[[m.Scalar], bool]
"""Whether a condition is true of every build that the file shows."""
_SHORTEST_ROW = 16


class Reshaper:
    def __init__(self, program: MapProgram, may_hold: MayHold) -> None:
        self._program, self._may_hold = program, may_hold
        self.spanning: dict[Counter, m.Scalar] = {}
        """The lanes that now span blocks, each with the extent that it had in one."""

    def run(self) -> None:
        program = self._program
        axes.unify(program)
        while self._merge() or self._merge_with_grid_axis() or self._split() or self._grid_axis_to_lane():
            axes.unify(program)
        while self._lane_to_grid_axis():
            pass

    def _merge(self) -> bool:
        """Two lanes such as the `i` and `j` of `i * 8 + j`."""
        program = self._program
        steps = nodes.maps(program.body)
        pairs = {(id(a), id(b)): (a, b) for step in steps for a, b in itertools.permutations(step.lanes, 2)}
        for outer, inner in pairs.values():
            holders: list[Any] = [*(step.lanes for step in steps), *(step.joined for step in steps)]
            holders += [load.starts for load in nodes.accesses(program.body) if not nodes.is_global(load)]
            if any(nodes.among(outer, one) != nodes.among(inner, one) for one in holders):
                continue
            if any(step.op in ("gemm", "cumsum") and nodes.among(outer, step.lanes) for step in steps):
                continue
            loads = [load for load in nodes.accesses(program.body) if not nodes.is_global(load)]
            paired: Any = [load for load in loads if load.buffer in dict(axes.dimensions(program.body, outer))]
            if not all(axes.is_regular(paired, lane) for lane in (outer, inner)):
                continue
            if (body := axes.counting_on(outer, inner, _without_axis(program.body, outer))) is not None:
                program.body = body
                self._fit_flat_buffers(inner)
                if outer in self.spanning or inner in self.spanning:
                    self.spanning.setdefault(inner, 1)
                    self._trim_rounded_lane(inner)
                return True
        return False

    def _fit_flat_buffers(self, lane: Counter) -> None:
        """A buffer that two lanes indexed as one is assumed to have their size, if the file does not deny it."""
        program = self._program
        for buffer, axis in sorted(axes.dimensions(program.body, lane), key=lambda pair: pair[0].name):
            size = buffer.shape[axis]
            same = m.apply("eq", size, lane.extent)
            if (
                not algebra.equal(size, lane.extent)
                and isinstance(same, m.Expr)
                and is_python(same)
                and self._may_hold(same)
            ):
                program.assumptions.append(same)
                for other, position in axes.dimensions(program.body, lane):
                    if algebra.equal(other.shape[position], lane.extent):
                        other.shape = (*other.shape[:position], size, *other.shape[position + 1 :])
                lane.extent = size
                return

    def _merge_with_grid_axis(self) -> bool:
        """An axis of the grid and a lane, as in `bx * block + i`."""
        program = self._program
        for block, lane in itertools.product(program.grid, axes.all_lanes(program.body)):
            extent = lane.extent
            if not axes.uses(program.body, block) or not axes.is_free(program.body, lane):
                continue
            if (body := axes.counting_on(block, lane, program.body)) is not None:
                program.body, program.grid = body, [other for other in program.grid if other is not block]
                self.spanning.setdefault(lane, extent)
                self._trim_rounded_lane(lane)
                return True
        return False

    def _trim_rounded_lane(self, lane: Counter) -> None:
        """Shorten a lane that was rounded up to whole blocks, if nothing is stored past the length it came from."""
        program = self._program
        for atom in polynomial(lane.extent).atoms:
            if not isinstance(atom, m.Op) or atom.op != "ceildiv":
                continue
            length, block = atom.args
            stores = [step for step in nodes.maps(program.body) if nodes.is_global(step.target)]
            if not all(axes.is_dead(axes.past(step, lane, length)) for step in stores):
                continue
            if not algebra.at_most(length, lane.extent):
                step, rest = polynomial(lane.extent).split(atom)
                covers = m.apply("le", block, step.expression())
                if rest != 0 or not is_python(covers) or not self._may_hold(covers):
                    continue
                program.assumptions.append(covers)
            axes.resize(program.body, lane, simplified(length))
            program.body = nodes.normalised(program.body)
            return

    def _split(self) -> bool:
        """A lane that is taken apart again, as by `idx // N` and `idx % N`."""
        program = self._program
        for division in m.find(program.body, m.Op):
            if division.op not in ("floordiv", "mod") or not nodes.is_lane(lane := division.args[0]):
                continue
            assert isinstance(lane, Counter)
            width = division.args[1]
            count, rest = polynomial(lane.extent).divided(polynomial(width))
            if rest != 0 or (m.static(width) or _SHORTEST_ROW) < _SHORTEST_ROW or lane not in self.spanning:
                continue
            outer = nodes.lane("i", count.expression())
            program.body = _with_axis(program.body, lane, outer)
            axes.resize(program.body, lane, width)
            program.body = nodes.normalised(axes.renumbered(program.body, lane, outer * width + lane))
            self.spanning[outer] = 1
            return True
        return False

    def _grid_axis_to_lane(self) -> bool:
        """An axis of the grid becomes a lane, where blocks hold single elements or single rows."""
        program, body = self._program, self._program.body
        lanes = axes.all_lanes(body)
        if any(len(step.lanes) > 1 for step in nodes.maps(body)):
            return False
        order = outermost_first(body, [*lanes, *(block for block in program.grid if axes.uses(body, block))])
        block = next((one for one in reversed(order) if not nodes.is_lane(one)), None)
        if block is None or any(nodes.is_lane(one) for one in order[: [*map(id, order)].index(id(block))]):
            return False
        if lanes and not _takes_rows(body, block):
            return False
        lane = nodes.lane("i", block.extent)
        owners = {buffer: [lane] for buffer in nodes.written_in(body) if not nodes.is_global(buffer)}
        if any(nodes.mentions(loop.counter.extent, block) for loop in m.find(body, nodes.For)):
            return False
        try:
            body = distributed(nodes.substituted(body, {block: lane}), [lane], owners)
        except Refusal:
            return False
        if not axes.is_free(body, lane):
            return False
        program.body, program.grid = body, [other for other in program.grid if other is not block]
        self.spanning[lane] = 1
        return True

    def _lane_to_grid_axis(self) -> bool:
        """Tiles have two axes. A further one goes back to the grid."""
        program = self._program
        for step in nodes.maps(program.body):
            outer = axes.row_and_column(step)[:-2]
            for lane in (lane for lane in outer if axes.is_free(program.body, lane)):
                block = Counter(f"b{len(program.grid)}", m.INT32, m.Role.BLOCK, extent=lane.extent)
                program.body = nodes.normalised(nodes.substituted(_without_axis(program.body, lane), {lane: block}))
                program.grid.append(block)
                return True
        return False


def _takes_rows(body: m.Block, block: Counter) -> bool:
    """Whether neighbouring blocks work on neighbouring rows, which one copy can move together."""
    if any(nodes.mentions(let.value, block) for let in m.find(body, m.Let)):
        return False
    loads = [load for load in nodes.accesses(body) if not nodes.is_global(load)]
    indices = [index for load in loads for index in load.starts if not nodes.is_lane(index)]
    if any(nodes.lanes_in(index) or m.contains(index, m.Load) or nodes.mentions(index, block) for index in indices):
        return False
    for load in filter(nodes.is_global, nodes.accesses(body)):
        own = [index for index in load.starts if nodes.mentions(index, block)]
        if len(own) > 1 or any(nodes.lanes_in(index) or not _is_shifted(index, block) for index in own):
            return False
    return True


def _is_shifted(index: m.Scalar, counter: Counter) -> bool:
    slope, rest = polynomial(index).split(counter)
    return slope == 1 and is_static(rest.expression())


def _reshaped(block: m.Block, lane: Counter, new: Callable[[Any], tuple[Any, ...]]) -> m.Block:
    """With `new` applied to what stands for the lane in the lanes of maps, and in the axes of buffers on the chip."""
    places = dict(axes.dimensions(block, lane))
    made = {}
    for buffer, axis in places.items():
        sizes = tuple(one.extent for one in new(lane))
        made[buffer] = dataclasses.replace(buffer, shape=(*buffer.shape[:axis], *sizes, *buffer.shape[axis + 1 :]))

    def change(node: Any) -> Any:
        if isinstance(node, m.Load) and node.buffer in places:
            axis = places[node.buffer]
            return m.Load(made[node.buffer], (*node.starts[:axis], *new(lane), *node.starts[axis + 1 :]))
        if isinstance(node, Map):
            lanes = (one for own in node.lanes for one in (new(own) if own is lane else (own,)))
            return dataclasses.replace(node, lanes=tuple(lanes))
        return node

    return nodes.rewrite(block, change)


def _without_axis(block: m.Block, lane: Counter) -> m.Block:
    return _reshaped(block, lane, lambda _: ())


def _with_axis(block: m.Block, lane: Counter, outer: Counter) -> m.Block:
    return _reshaped(block, lane, lambda _: (outer, lane))
