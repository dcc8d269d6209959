"""Has each vector core go through its share of the tiles in a loop, in place of one block for each tile.

To start a block takes about as long as to load a tile. In a loop the compiler also doubles the buffers that are loaded
and stored, so that the next tile arrives while this one is worked on, and constants are broadcast only once.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import dataflow
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, is_large
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, is_static
from npu_tilelang_migrate.migrate.transform import launches, nodes
from npu_tilelang_migrate.migrate.transform.nodes import MapProgram

_STAGES = 2


def takes_turns(program: MapProgram) -> bool:
    """The tile of a GEMM takes so long that the start of its block does not count."""
    has_one_block = all(m.static(block.extent) == 1 for block in program.grid)
    return not has_one_block and not any(step.op == "gemm" for step in nodes.maps(program.body))


def in_turns(setup: m.Block, body: m.Block) -> m.Block:
    """`setup`, and then a loop around `body`. `over_cores` gives the loop its count."""
    return *setup, Serial(Counter("turn", m.INT32, m.Role.LOOP), body, _STAGES)


def with_inner_stages(block: m.Block, tile_sizes: Sequence[Meta]) -> m.Block:
    """Pipeline each innermost loop that loads tiles into buffers of its own. The marks of dead values must be there.

    A loop over chunks is left alone: it often has one turn, and its buffers are then best doubled by the outer loop.
    """
    uses = collections.Counter(m.find(block, m.Buffer))

    def staged(loop: m.Statement) -> m.Statement:
        if not isinstance(loop, Serial) or m.contains(loop.body, m.Allocate):
            return loop
        if any(nodes.among(size, tile_sizes) for size in m.find(loop.counter.extent, Meta)):
            return loop
        inside = collections.Counter(m.find(loop, m.Buffer))
        shared = set(uses - inside)
        live = set(shared)
        dataflow.remove_dead_writes((loop,), live)
        copies = [step for step in m.find(loop, PortCall) if step.name == "copy"]
        loaded = [step.result for step in copies if nodes.is_global(step.args[0]) and is_large(step.result)]
        stored = [step.args[0].buffer for step in copies if nodes.is_global(step.result)]
        own = [one for one in nodes.unique(loaded + stored) if one not in shared | live]
        if not loaded or not set(own).issuperset(loaded):
            return loop
        return dataclasses.replace(loop, body=(*map(m.Allocate, own), *loop.body), stages=_STAGES)

    return nodes.each_statement(block, staged)


def over_cores(grid: Sequence[Counter], block: m.Block) -> tuple[m.Scalar, m.Block]:
    """The number of blocks, and their body. `block` comes from `in_turns`."""
    *setup, loop = block
    assert isinstance(loop, Serial)
    count, cores = launches.block_count(grid), Meta("VECTOR_CORES", least=1, has_known_dtype=True)
    number = m.Var("task", m.INT32, m.Role.LET, loop.counter * cores + launches.CORE)
    assert number.value is not None
    # Only a buffer that holds nothing from one turn to the next can be doubled.
    elsewhere = set(m.find([setup, list(m.find(loop, m.Allocate))], m.Buffer))
    own = (
        buffer
        for buffer in nodes.unique(m.find(loop.body, m.Buffer))
        if buffer not in elsewhere and not nodes.is_global(buffer)
    )
    allocations = map(m.Allocate, sorted(own, key=lambda buffer: buffer.location is None))
    body = *allocations, m.Let(number, number.value), *launches.with_grid_axes(grid, loop.body, number)
    loop = dataclasses.replace(loop, body=body, extent=m.apply("ceildiv", count - launches.CORE, cores))
    # A count that only the launch knows stays out of the grid. A core without a task ends at once.
    return m.apply("min", count, cores) if is_static(count) else cores, (*setup, loop)
