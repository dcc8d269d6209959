"""Lets the factory choose how much of a GEMM's summed axis is loaded at a time.

A GPU's step, often 32 elements, makes bursts of 64 bytes. Those reach a fraction of the rate of the chip's transfers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.tiling import AxisTiling

_BURST_BYTES = 512
_MULTIPLE = 32


def deepen(program: MapProgram, fresh: Callable[[str], str]) -> list[AxisTiling]:
    """The tile of the summed axis, if the kernel's one GEMM stands in a loop that only loads its two factors."""
    gemms = [step for step in nodes.maps(program.body) if step.op == "gemm"]
    loop = next((one for one in m.find(program.body, For) if len(gemms) == 1 and gemms[0] in one.body), None)
    if loop is None or not _only_multiplies(program.body, loop, gemms[0]):
        return []
    lane, loads = gemms[0].lanes[2], [step for step in nodes.maps(loop) if not step.op]
    step = lane.extent
    if (body := axes.counting_on(loop.counter, lane, loop.body)) is None:
        return []
    length = _end_of_data(loop.counter.extent, step, lane, body)
    length = lane.extent if length is None else length
    size = Meta(fresh("tile_K"), least=_MULTIPLE, has_known_dtype=True)
    size.multiple = _MULTIPLE
    turn = Counter(loop.counter.name, m.INT32, m.Role.LOOP, extent=m.apply("ceildiv", length, size))
    axes.resize(body, lane, size)
    lane.live = algebra.simplified(length - turn * size)
    deeper = dataclasses.replace(loop, counter=turn, body=axes.renumbered(body, lane, turn * size + lane))
    program.body = nodes.normalised(
        nodes.each_statement(program.body, lambda one: deeper if getattr(one, "counter", None) is loop.counter else one)
    )
    some = length if algebra.at_most(1, length) else m.apply("max", length, 1)
    return [AxisTiling(size, some, _MULTIPLE, _BURST_BYTES // loads[0].target.dtype.bytes, None, grows=True)]


def _only_multiplies(whole: m.Block, loop: For, gemm: Map) -> bool:
    lane, (*loads, last) = gemm.lanes[2], loop.body
    if last is not gemm or len(loads) != 2 or gemm.clear is not False or gemm.mask:
        return False
    for load in loads:
        if not (isinstance(load, Map) and load.overwrites and not load.op and nodes.among(lane, load.lanes)):
            return False
        source = load.value
        if not isinstance(source, m.Load) or not nodes.is_global(source) or source.dtype != load.target.dtype:
            return False
    factors, outside = nodes.written_in(loads), nodes.without(whole, [*loop.body])
    return (
        factors == nodes.read_in(gemm.value)
        and factors.isdisjoint(load.buffer for load in nodes.accesses(outside))
        and not nodes.among(lane, axes.all_lanes(outside))
        and not m.contains(loop.counter.extent, m.Load)
        and axes.is_regular(loop.body, lane)
    )


def _end_of_data(turns: m.Scalar, step: m.Scalar, lane: Counter, body: m.Block) -> m.Scalar | None:
    """The `K` of a loop over `ceildiv(K, step)`, if both factors end there."""
    count = algebra.simplified(turns)
    if not (isinstance(count, m.Op) and count.op == "ceildiv" and algebra.equal(count.args[1], step)):
        return None
    sources = (load.value for load in nodes.maps(body) if isinstance(load.value, m.Load))
    reads = (axes.past(Map(source, 0), lane, count.args[0]) for source in sources)
    return count.args[0] if all(map(axes.is_dead, reads)) else None
