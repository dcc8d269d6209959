"""Lowers the statements of a program: stores, reductions, scans, atomics and GEMMs, in their loops and branches."""

from __future__ import annotations

import dataclasses
from typing import Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.reductions import identity
from npu_tilelang_migrate.migrate.emit import bits, nibbles, transfers
from npu_tilelang_migrate.migrate.emit.bounds import Bounds, LaneSpan
from npu_tilelang_migrate.migrate.emit.conversions import wide
from npu_tilelang_migrate.migrate.emit.emitter import Emitter, in_range
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame
from npu_tilelang_migrate.migrate.emit.pieces import contiguous_axes, count
from npu_tilelang_migrate.migrate.emit.scans import running_sums
from npu_tilelang_migrate.migrate.emit.values import Values
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.products import ACCUMULATOR
from npu_tilelang_migrate.migrate.transform.storage import Nibbles
from npu_tilelang_migrate.model.polynomials import Polynomial


def lower(program: MapProgram) -> Emitter:
    body = program.body
    on_chip = [load for load in nodes.accesses(body) if not nodes.is_global(load)]
    is_flat = all(len(step.lanes) < 2 for step in nodes.maps(body)) and all(load.buffer.rank < 2 for load in on_chip)
    out = Emitter(is_flat, axes.row_lanes(body), nodes.written_in(body))
    out.has_gemm = any(step.op == "gemm" for step in nodes.maps(body))
    columns = {load.buffer for load in on_chip if load.buffer.rank == 1 and nodes.among(load.starts[0], out.rows)}
    for load in on_chip:
        out.allocate(load, load.buffer in columns)
    _Lowering(out, program).block(body)
    program.assumptions += out.assumptions
    return out


class _Lowering:
    def __init__(self, out: Emitter, program: MapProgram) -> None:
        self._out, self._program = out, program

    def block(self, block: m.Block) -> None:
        for statement in block:
            self._out.location = statement.location
            try:
                self._statement(statement)
            except NpuError as error:
                raise error.at(statement.location) from None

    def _statement(self, statement: m.Statement) -> None:
        out = self._out
        if isinstance(statement, m.Let):
            out.emit(m.Let(statement.var, out.scalar(statement.value)))
            self._name_counts(statement.var, self._program.body)
        elif isinstance(statement, For):
            multiplies = any(isinstance(step, Map) and step.op == "gemm" for step in statement.body)
            with out.loop(statement.counter, statement.stages if multiplies else 1):
                self._name_counts(statement.counter, statement.body)
                self.block(statement.body)
        elif isinstance(statement, m.If):
            condition, arms = out.scalar(statement.condition), []
            for block in (statement.body, statement.otherwise):
                with out.arm() as arm:
                    self.block(block)
                arms.append(tuple(arm))
            out.location = statement.location
            out.emit(m.If(condition, *arms))
        elif isinstance(statement, Map):
            self._map(statement)

    def _name_counts(self, var: m.Var, block: m.Block) -> None:
        """How many elements of a tile are live is worked out as soon as it can be. What nothing uses goes later."""
        depths = [step.lanes[2] for step in nodes.maps(block) if step.op == "gemm"]
        for lane in axes.all_lanes(block):
            if nodes.mentions(lane.live, var) and all(
                one is var or one.role is not m.Role.LOOP for one in m.find(lane.live, m.Var)
            ):
                is_depth = nodes.among(lane, depths) and var.role is m.Role.LOOP
                count(self._out, LaneSpan.live(lane), "depth" if is_depth else "")

    def _map(self, step: Map) -> None:
        if step.op == "gemm":
            self._gemm(step)
            return
        lanes = axes.row_and_column(step)
        if len(lanes) > 2:
            if any(load.buffer is step.target.buffer and not m.same(load, step.target) for load in nodes.reads(step)):
                message = f"`{step.target.buffer}` is rearranged in place along three axes"
                raise Refusal(message, hint="write to another buffer")
            self._layer_by_layer(step, next(one for one in lanes if step.op != "cumsum" or one is not step.lanes[-1]))
            return
        if _updates_in_place(step) and (colliding := step.colliding):
            # A gather, the arithmetic and a scatter would keep only the last lane's update of an element.
            self._out.slow[step.location] = step.target.buffer.name
            self._layer_by_layer(step, next(lane for lane in lanes if nodes.among(lane, colliding)))
            return
        frame = self._out.frame_of(lanes)
        if step.op == "cumsum":
            self._scan(step, frame)
        elif step.op in nodes.REDUCTIONS or (step.op == "atomic" and step.joined):
            self._reduce(step, frame)
        else:
            self._store(step, frame)

    def _layer_by_layer(self, step: Map, lane: Counter) -> None:
        others = tuple(other for other in step.lanes if other is not lane)
        if step.clear is True and nodes.among(lane, step.joined):
            kept = tuple(other for other in others if nodes.mentions(step.target, other))
            self._map(Map(step.target, identity(step.op, step.target.dtype), kept))
            step = dataclasses.replace(step, clear=False)
        counter = Counter(lane.name, m.INT32, m.Role.LOOP, extent=count(self._out, LaneSpan.live(lane)))
        layer = nodes.substituted(dataclasses.replace(step, lanes=others), {lane: counter})
        # A layer that its mask leaves out may name elements that do not exist, so it is not even read.
        guards = [test for test in layer.mask if not nodes.lanes_in(test) and not _reads_floats(test)]
        body: m.Statement = dataclasses.replace(
            layer, mask=tuple(one for one in layer.mask if not nodes.among(one, guards))
        )
        for guard in reversed(guards):
            body = m.If(guard, (body,), location=step.location)  # type: ignore[arg-type]
        with self._out.loop(counter):
            self.block(nodes.normalised((body,)))

    def _store(self, step: Map, frame: TileFrame) -> None:
        out, target, value, mask = self._out, step.target, step.value, list(step.mask)
        values = Values(out, frame)
        placed = out.placed(target)
        if target.dtype == m.BOOL:
            value = m.cast(algebra.truth(value), m.FLOAT32)
        whole = transfers.as_tile(out, target)
        awkward = [test for test in mask if not transfers.can_copy(target, frame, [test]) or _needs_tiles(test)]
        awkward += [test for test in mask if whole is not None and _starts_inside_row(frame, test)]
        # Otherwise the lanes that a test leaves out write back what they read, which must undo no other write.
        singly = bool(awkward) and not step.op and not self._has_one_writer(step, frame)
        mask = [test for test in mask if not nodes.among(test, awkward)]
        needed = [*mask, *in_range(target)]
        if singly:
            taken = values.stored(m.cast(_all(awkward), m.FLOAT32), m.FLOAT32, needed, frame, "taken")
            mask.append(m.apply("ne", taken.element, 0.0))
        elif awkward:
            unchanged = identity(step.op, placed.dtype) if step.op else placed
            value = m.Op("select", (_all(awkward), value, unchanged), placed.dtype)
        if isinstance(value, m.Load) and value.buffer.scope == ACCUMULATOR and nodes.is_global(target):
            direct, axes_in_order = (
                transfers.as_tile(out, value),
                list(map(id, contiguous_axes(target, frame).values())),
            )
            converts = value.dtype == target.dtype or (value.dtype.is_float and target.dtype.is_float)
            if direct is not None and converts and axes_in_order == list(map(id, direct.frame)):
                transfers.put(out, direct, target, mask, step.op)
                return
        name = f"{target.buffer.name.lower()}_ub" if nodes.is_global(target) else target.buffer.name
        if isinstance(target.buffer, Nibbles):
            nibbles.put(out, values.codes(value, needed), target, mask)
            return
        tile = values.stored(value, placed.dtype, needed, frame, name)
        if tile.buffer.name == name and not nodes.is_global(target):  # It has the author's name.
            tile.buffer.location = tile.buffer.location or placed.buffer.location
        if (
            whole is not None
            and not step.op
            and not singly
            and Bounds(frame.lanes, mask).covers(Bounds(frame.lanes, ()))
        ):
            if tile.buffer.location is None and isinstance(value, m.Load) and nodes.is_global(value):
                tile.buffer.name, tile.buffer.location = name, whole.buffer.location
            out.call("copy", transfers.oriented(out, tile, whole.frame).buffer, whole.buffer)
            return
        if tile.buffer is placed.buffer:  # A part of a buffer moves within it. No later pass takes this copy out.
            tile, source = out.temporary("moved", tile.dtype, tile.frame), tile
            out.call("", tile.buffer)
            out.call("copy", source.buffer, tile.buffer, overwrites=False)
        transfers.put(out, tile, target, mask, step.op, singly)

    def _has_one_writer(self, step: Map, frame: TileFrame) -> bool:
        """Whether no other lane or block writes the elements of a store, so that they may be read and written back."""
        target = step.target
        if not nodes.is_global(target):
            return not step.colliding
        others = [other.target for other in nodes.maps(self._program.body) if other.target.buffer is target.buffer]
        if len(contiguous_axes(target, frame)) < len(frame.lanes) or not all(m.same(other, target) for other in others):
            return False
        starts = [algebra.polynomial(nodes.rewrite(index, _written_out)) for index in target.starts]

        def separates(block: Counter, index: Polynomial) -> bool:
            step, rest = index.split(block)
            moving = Polynomial(term for term in rest if m.contains(term[1], m.Var) or m.contains(term[1], m.Load))
            others = any(counter.role is m.Role.BLOCK for counter in m.find(moving.atoms, Counter))
            return not others and algebra.is_natural(moving) and algebra.is_natural(step - moving - 1)

        return all(any(separates(block, index) for index in starts) for block in self._program.grid)

    def _reduce(self, step: Map, frame: TileFrame) -> None:
        out, op = self._out, "sum" if step.op == "atomic" else step.op
        dtype, joined = wide(step.target.dtype), step.joined
        dtype = m.FLOAT32 if dtype == m.BOOL else dtype
        inner = [test for test in step.mask if any(nodes.mentions(test, lane) for lane in joined)]
        bounds, value = Bounds(joined, inner), step.value
        if bounds.rest or not all(span.has_elements and m.static(span.low) == 0 for span in bounds.spans) or any(
            nodes.lanes_in(span.highs) for span in bounds.spans
        ):  # fmt: skip
            value = m.Op("select", (_all(inner), value, identity(op, dtype)), dtype) if inner else value
            bounds = Bounds(joined, ())
            tile = Values(out, frame).stored(value, dtype, (), frame)
        else:
            tile = Values(out, frame).stored(value, dtype, inner, frame)
        for span in bounds.spans:
            left = tile.frame.only([lane for lane in tile.frame.lanes if lane is not span.lane])
            result = out.temporary("partial" if step.clear is not True else step.target.buffer.name, dtype, left)
            options: dict[str, Any] = {"dim": int(span.lane is tile.frame.col) - out.is_flat}
            if span.high is not span.lane.extent:
                ends = [
                    count(out, span) if lane is span.lane else 1 if lane is None else lane.extent for lane in tile.frame
                ]
                options["size"] = ends[out.is_flat :]
            out.call(f"reduce_{op}", tile.buffer, result.buffer, **options)
            tile = result
        total: m.Scalar = tile
        joins = step.op if step.op == "atomic" or (step.clear is not True and step.colliding) else ""
        if not joins and step.clear is not True:
            total = m.Op(nodes.REDUCTIONS[op], (step.target, tile), dtype)
        outer = tuple(test for test in step.mask if not nodes.among(test, inner))
        final = Map(step.target, total, tuple(tile.frame.lanes), outer, joins)
        self._store(final, out.frame_of(tile.frame.lanes))

    def _scan(self, step: Map, frame: TileFrame) -> None:
        out, dtype = self._out, wide(step.target.dtype)
        value = m.Op("select", (_all(list(step.mask)), step.value, 0), dtype) if step.mask else step.value
        tile = Values(out, frame).stored(value, dtype, (), frame)
        sums = running_sums(out, tile, step.lanes[-1], step.reverse)
        self._store(Map(step.target, sums, step.lanes, step.mask), frame)

    def _gemm(self, step: Map) -> None:
        out, (i, j, k) = self._out, step.lanes
        assert isinstance(step.value, m.Op)
        operands, options = [], dict[str, Any]()
        for load, frame, keyword in zip(step.value.args, (TileFrame(i, k), TileFrame(k, j)), "ab", strict=True):
            assert isinstance(load, m.Load)
            wide(load.dtype)
            if next(iter(contiguous_axes(load, frame).values())) is frame.col:
                frame, options[f"{keyword}_transpose"] = frame.turned(), True
            operands.append(transfers.fetch(out, load, frame, ()).buffer)
        if any(lane.live is not None for lane in step.lanes):
            options = {"size": [count(out, LaneSpan.live(lane)) for lane in (i, k, j)], **options}
        product = out.placed(step.target).buffer
        out.call("gemm", *operands, product, overwrites=step.clear is True, initC=out.scalar(step.clear), **options)


def _updates_in_place(step: Map) -> bool:
    """Whether a store reads the element that it writes."""
    return not step.op and any(m.same(load, step.target) for load in nodes.reads(step))


def _all(tests: list[m.Scalar]) -> m.Scalar:
    return tests[0] if len(tests) == 1 else m.Op("logical_and", (_all(tests[:-1]), tests[-1]), m.BOOL)


def _reads_floats(test: m.Scalar) -> bool:
    return any(not algebra.is_index(load) for load in m.find(test, m.Load))


def _needs_tiles(test: m.Scalar) -> bool:
    """Whether the scalar unit cannot make a test. npuir has operations on bits only for tiles."""
    on_bits = (op for op in m.find(test, m.Op) if op.op in ("and", "or", "xor", "not", *bits.OPERATIONS))
    return _reads_floats(test) or any(not is_python(op) for op in on_bits)


def _starts_inside_row(frame: TileFrame, test: m.Scalar) -> bool:
    """Whether a copy under this test would start inside a tile's row, where the chip wants it aligned."""
    return any(m.static(span.low) != 0 for span in Bounds(frame.lanes, [test]).spans)


def _written_out(node: object) -> object:
    return (
        node.value
        if isinstance(node, m.Var) and node.value is not None and not m.contains(node.value, m.Load)
        else node
    )
