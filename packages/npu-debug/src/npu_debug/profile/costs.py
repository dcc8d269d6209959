"""The cycle model's figures. docs/internals/cycle-model.md says where each comes from, and which are fitted."""

from __future__ import annotations

import enum
from typing import NamedTuple

from npu_core import ir, ops
from npu_core.chips import Arch, Chip, Pipe, Space
from npu_core.errors import NoSpellingError
from npu_core.ops.pto.tiles import BY_ELEMENT
from npu_core.pipeline import Site

_BYTES_PER_CYCLE = {
    (Space.GM, Space.UB): 59,
    (Space.UB, Space.GM): 109,
    (Space.UB, Space.L1): 109,
    (Space.L0C, Space.GM): 41,
    (Space.L0C, Space.L1): 74,
    (Space.L0C, Space.UB): 128,
    (Space.L1, Space.L0A): 256,
}
_BYTES_PER_CYCLE_ON = {
    Arch.A3: _BYTES_PER_CYCLE | {(Space.GM, Space.L1): 110, (Space.L1, Space.L0B): 128},
    Arch.A5: _BYTES_PER_CYCLE | {(Space.GM, Space.L1): 100, (Space.L1, Space.L0B): 256},
}
_OTHER_BYTES_PER_CYCLE = 19

# The fixed cycles of a vector instruction, those of each repeat, and those of each row.
_TWO_TILES, _ONE_TILE, _DIVISION = (24, 2), (24, 1), (30, 4)
_VECTOR: dict[str, tuple[int, ...]] = {"exp": (31, 2), "log": (33, 2), "sqrt": (39, 2), "cast": (32, 2)}
_VECTOR |= dict.fromkeys(("div", "rsqrt", "recip", "rem", "pow", "sin", "cos"), _DIVISION)
_VECTOR |= dict.fromkeys(("abs", "neg", "relu", "fill", "move", "broadcast"), _ONE_TILE)
_VECTOR |= dict.fromkeys(("take", "gather_elements", "scatter_elements"), (0, 16, 46))
_VECTOR |= dict.fromkeys(("sort_groups", "merge_runs", "merge_lists"), (20, 20)) | {"sort": (80, 80)}
OPERATION_CYCLES = _TWO_TILES[1] / 64
"""For one addition of two float32 numbers, of which a repeat holds 64."""
_WITH_SCALAR_FORM = frozenset({"add", "sub", "mul", "max", "min"})
_REDUCTION = 46, 2, 5
"""A row's repeats are folded into one at 2 cycles each, and that one is reduced in 7."""
_MATMUL = 6, 1

_VECTOR_FUNCTION_START = 24
_SPECIAL_FUNCTIONS = frozenset({"vf_exp", "vf_expdif", "vf_ln", "vf_sqrt", "vf_div"})
"""These take a cycle. Of other instructions on registers, two issue in one."""
_SCALAR_ACCESS = {Arch.A3: 11.3, Arch.A5: 10.0}
"""To read or write one element in UB or in the data cache, with the arithmetic and the loop around it."""

_BLOCK_START_MICROSECONDS = 3.8
_CONTENTION_NORM = 4


class Work(enum.IntEnum):
    """What an instruction's cost grows with."""

    NOTHING = 0
    REGISTERS = 1
    """It costs `each`, and the first of a vector function `fixed` as well."""
    REPEATS = 2
    """Each 256 bytes of its widest operand are one repeat."""
    BYTES = 3
    BLOCKS = 4
    """A block is 16 x 16 results, by 32 bytes of depth."""
    ELEMENTS = 5
    """The scalar unit loops over them, with every other pipe at rest."""


class Cost(NamedTuple):
    pipe: Pipe
    """The pipe that does the work."""
    work: Work = Work.NOTHING
    fixed: float = 1
    each: float = 0
    per_row: float = 0
    """The cycles for each row of its first operand."""
    has_unit_flag: bool = False


class MemoryCosts(NamedTuple):
    """Times are in cycles, and rates in bytes a cycle for the whole chip."""

    hit_latency: float
    """From a request to its first byte, if the L2 cache has that. It is also the latency of every write."""
    miss_latency: float
    least_transfer: float
    least_burst: float
    gm_rate: float
    l2_read_rate: float
    l2_write_rate: float
    l2_bytes: int
    line_bytes: int
    """What a misaligned burst is widened to."""
    scalar_cache_bytes: int


def memory_costs(chip: Chip) -> MemoryCosts:
    miss_latency, least_transfer, line_bytes = (420, 20, 512) if chip.arch is Arch.A3 else (520, 39, 128)
    return MemoryCosts(
        hit_latency=220,
        miss_latency=miss_latency,
        least_transfer=least_transfer,
        least_burst=5,
        gm_rate=chip.gm_bytes_per_cycle * chip.cube_cores,
        l2_read_rate=_BYTES_PER_CYCLE_ON[chip.arch][Space.GM, Space.L1] * chip.cube_cores,
        l2_write_rate=(86 if chip.arch is Arch.A3 else 100) * chip.cube_cores,
        l2_bytes=chip.l2_bytes,
        line_bytes=line_bytes,
        scalar_cache_bytes=16 << 10,
    )


def block_start_cycles(chip: Chip) -> float:
    """From the end of a block to the first instruction of the next on the same core."""
    return _BLOCK_START_MICROSECONDS * chip.clock_mhz


def contention_cycles(timeline: int, memory: int) -> int:
    """What a launch takes beyond the longer of its cores' own time and the time of the memory that they share.

    Cores do not ask at an even rate, so they begin to queue before memory is saturated. A norm of the two times has
    that shape, and lets a gain on either side show.
    """
    norm: float = (timeline**_CONTENTION_NORM + memory**_CONTENTION_NORM) ** (1 / _CONTENTION_NORM)
    return round(norm) - max(timeline, memory)


def cost_of(site: Site, chip: Chip) -> Cost:
    if not isinstance(site.statement, ir.Call):
        return Cost(site.pipe)
    bound = ops.bind(site.statement)
    memory = list(bound.memory())
    has_unit_flag = bound.attributes.get("phase", "none") != "none"
    if any(isinstance(argument.value, ir.Register) for argument in bound.arguments):
        return Cost(site.pipe, Work.REGISTERS, _VECTOR_FUNCTION_START, 1 if site.op in _SPECIAL_FUNCTIONS else 0.5)
    if site.op in ("getval", "setval"):
        return Cost(site.pipe, fixed=_SCALAR_ACCESS[chip.arch])
    if not memory or site.pipe in (Pipe.S, Pipe.ALL) or bound.instruction.regions:
        return Cost(site.pipe)
    if site.pipe is Pipe.M:
        return Cost(site.pipe, Work.BLOCKS, *_MATMUL, has_unit_flag=has_unit_flag)
    if _is_scalar_loop(bound, chip):
        return Cost(Pipe.S, Work.ELEMENTS, 0, len(memory) * _SCALAR_ACCESS[chip.arch])
    if site.pipe is Pipe.V:
        fixed, each, per_row, *_ = *_vector_cost(bound), 0
        return Cost(site.pipe, Work.REPEATS, fixed, each, per_row)
    target = next((window.space for argument, window in memory if argument.writes), Space.GM)
    source = next((window.space for argument, window in memory if not argument.writes), target)
    rate = _BYTES_PER_CYCLE_ON[chip.arch].get((source, target), _OTHER_BYTES_PER_CYCLE)
    return Cost(site.pipe, Work.BYTES, 0, 1 / rate, has_unit_flag=has_unit_flag)


def _vector_cost(bound: ops.Bound) -> tuple[int, ...]:
    op = bound.call.op
    if bound.instruction.spread is ops.Spread.REDUCE and bound.attributes.get("axis") != 0:
        return _REDUCTION
    if op in _WITH_SCALAR_FORM and any(isinstance(argument.value, ir.Expr) for argument in bound.arguments):
        return _ONE_TILE
    return _VECTOR.get(op, _TWO_TILES)


def _is_scalar_loop(bound: ops.Bound, chip: Chip) -> bool:
    """Whether the chip has no instruction for a call, so that the scalar unit does it an element at a time."""
    op = bound.call.op
    if op in ("gather_gm", "scatter_gm") or (op == "scatter_elements" and chip.arch is Arch.A3):
        return True
    if bound.instruction.spread is ops.Spread.SCAN:
        return bound.attributes["axis"] == 1
    if not bound.instruction.is_elementwise:
        return False
    try:
        return ops.spell(bound, chip, "ascend") == BY_ELEMENT
    except NoSpellingError:
        return False
