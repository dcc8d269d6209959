"""The GPU's names for blocks and threads, further kinds of memory, loops and hints."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.shared import structure
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.constructs import Iteration, as_shape
from npu_tilelang_migrate.reader.names import Vocabulary, reader

if TYPE_CHECKING:
    from npu_tilelang_migrate.dialects.gpu.lowering import GpuLowering

DEFAULT_THREADS = 128
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_HINTS = """annotate_l2_hit_ratio annotate_min_blocks_per_sm annotate_producer_reg_dealloc
annotate_consumer_reg_alloc set_max_nreg no_set_max_nreg inc_max_nreg dec_max_nreg disable_warp_group_reg_alloc
Fragment pdl_trigger pdl_sync ptx_commit_group ptx_wait_group"""

NAMES = Vocabulary(dict.fromkeys(_HINTS.split(), structure.hint))
NAMES.update({f"GemmWarpPolicy.{policy}": policy for policy in ("Square", "FullRow", "FullCol")})
NAMES.update(parallel=functools.partial(structure.counted, "serial"))


@dataclass(eq=False)
class ThreadIndex(m.Var):
    """`threadIdx.x`, `.y` or `.z`."""

    axis: int = 0

    def key(self) -> object:
        return m.Role.THREAD, self.axis


def thread_extents(launch: m.Launch) -> tuple[m.Scalar, ...]:
    """The shape of a block, along x, y and z."""
    given = launch.options.get("threads")
    return (*as_shape(DEFAULT_THREADS if given is None else given), 1, 1)[:3]


def _launch() -> m.Launch:
    if (launch := reader().launch) is None:
        raise TileLangError("there are no blocks or threads outside `T.Kernel`")
    return launch


def _thread_indices() -> list[ThreadIndex]:
    _launch()
    return [ThreadIndex("", m.INT32, m.Role.THREAD, axis=axis) for axis in range(3)]


def block_axes() -> list[tuple[ThreadIndex, m.Scalar]]:
    """The thread's index along x, y and z, each with its extent."""
    return list(zip(_thread_indices(), thread_extents(_launch()), strict=True))


def linear_thread_index() -> Any:
    """The thread's number in its block. Warps are runs of these numbers."""
    (x, y, z), (width, height, depth) = _thread_indices(), thread_extents(_launch())
    number = x if m.static(height) == 1 else y * width + x
    return number if m.static(depth) == 1 else z * (width * height) + number


def _declare_axes(name: str, values: Any) -> None:
    NAMES[f"get_{name}s"] = lambda: list(values())
    NAMES[f"get_{name}"] = lambda dim=0: values()[dim]


_declare_axes("thread_binding", _thread_indices)
_declare_axes("thread_extent", lambda: thread_extents(_launch()))
_declare_axes("block_binding", lambda: _launch().vars)
_declare_axes("block_extent", lambda: (*_launch().grid, 1, 1)[:3])


@NAMES.function()
def thread_binding(*args: Any, **kwargs: Any) -> Iteration:
    loop = structure.thread_binding(*args, **kwargs)
    (start, stop, _), name = loop.ranges[0], loop.options["thread"]
    if name not in THREAD_AXES or m.static(start) != 0:
        return loop
    axis = THREAD_AXES.index(name)
    spans_block = m.same(stop, thread_extents(_launch())[axis])
    return replace(loop, assigned=_thread_indices()[axis]) if spans_block else loop


@NAMES.function("Persistent")
def persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> Iteration:
    """Tiles are dealt out as TileLang does it: row by row within each group of `group_size` columns.

    The order shows in the results of a block that adds up over its tiles.
    """
    limits.AXES.check(len(domain))
    *outer, columns = domain
    if not outer:
        return structure.persistent(domain, wave_size, index)
    width = m.apply("max", 1, m.apply("min", group_size, columns))
    grouped = [m.apply("ceildiv", columns, width), *outer, width]

    def coordinates(tile: m.Var) -> Any:
        _, *rows, column = structure.index_to_coordinates(tile, grouped)
        return [*rows, tile // math.prod(grouped[1:]) * width + column]

    tiles = (m.scalar(index), math.prod(grouped), m.scalar(wave_size))
    return Iteration("serial", (tiles,), targets=coordinates, guard=lambda tile: coordinates(tile)[-1] < columns)


@NAMES.instruction()
def sync_threads(lowering: GpuLowering, barrier_id: Any = None, arrive_count: Any = None) -> None:
    """The lowering places barriers itself, as it knows which threads are there."""


@NAMES.instruction()
def annotate_safe_value(lowering: GpuLowering, safe_value_map: Mapping[m.Buffer, m.Scalar]) -> None:
    lowering.safe_values.update(safe_value_map)


@NAMES.function()
def annotate_restrict_buffers(*buffers: m.Buffer) -> None:
    """It says that tensors may overlap. The simulator keeps the order of all accesses anyway, but a port does not."""


@NAMES.function()
def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> m.Buffer:
    return structure.allocate("global", shape, dtype)


@NAMES.function()
def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global") -> m.Buffer:
    return structure.allocate("fragment" if scope == "local.fragment" else scope.partition(".")[0], shape, dtype)


NAMES.update(view=structure.view, reshape=structure.view)
