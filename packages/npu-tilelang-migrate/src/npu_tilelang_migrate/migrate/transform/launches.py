"""An npuir kernel has one launch. Several that do not depend on each other share its grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes

CORE = m.Var("cid", m.INT32, m.Role.BLOCK)


def check_independent(launches: Sequence[m.Launch]) -> None:
    for first, second in itertools.permutations(launches, 2):
        for tensor in (buffer for buffer in m.find(second, m.Buffer) if buffer in written_by(first)):
            raise Refusal(
                f"two launches share `{tensor}`, and an npuir kernel has only one",
                hint="give each `with T.Kernel(...)` a `T.prim_func` of its own",
                location=launches[1].location,
            )


def side_by_side(grids: Sequence[list[Counter]], bodies: Sequence[m.Block]) -> tuple[m.Scalar, m.Block]:
    """The number of blocks, and a body that finds its place in its grid from the number of its block."""
    counts = list(map(block_count, grids))
    starts: list[m.Scalar] = [0, *itertools.accumulate(counts)]
    placed = [
        with_grid_axes(grid, body, CORE - start if start is not starts[0] else CORE)
        for grid, body, start in zip(grids, bodies, starts, strict=False)
    ]
    whole = placed[-1]
    for body, end in reversed(list(zip(placed[:-1], starts[1:], strict=False))):
        whole = (m.If(m.apply("lt", CORE, end), body, whole),)
    return starts[-1], whole


def block_count(grid: Sequence[Counter]) -> m.Scalar:
    extents = [block.extent for block in grid]
    return math.prod(extents[-2::-1], start=extents[-1]) if extents else 1


def with_grid_axes(grid: Sequence[Counter], body: m.Block, number: m.Scalar) -> m.Block:
    """Compute each axis of the grid from the number of the block. The first axis varies fastest."""
    lets = []
    for position, block in enumerate(grid):
        index: Any = number if not position else number // block_count(grid[:position])
        index = index if block is grid[-1] else index % block.extent
        uses = sum(var is block for var in m.find(body, m.Var))
        if uses and (isinstance(index, m.Var) or (uses == 1 and isinstance(block, nodes.TileIndex))):
            body = nodes.substituted(body, {block: index})
        elif uses:
            lets.append(m.Let(block, index))
    return (*reversed(lets), *body)
