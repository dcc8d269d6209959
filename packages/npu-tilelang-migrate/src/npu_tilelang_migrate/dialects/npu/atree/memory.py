"""What the A tree's compiler adds to a kernel's own buffers: scratch for instructions, and copies for stages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from npu_core.chips import Space
from npu_core.errors import MemoryOverflowError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.atree.configs import Configs
from npu_tilelang_migrate.dialects.npu.shared.capacity import Lives, buffers_in, bytes_of, tensor_copies
from npu_tilelang_migrate.dialects.npu.shared.lowering import NpuLowering


class Scratch(NamedTuple):
    """An instruction's scratch, as a multiple of one of its operands."""

    operand: str
    factor: float
    of_whole_buffer: bool = False
    """Whether a slice counts as all of its buffer."""
    used_share: float = 1
    """Without memory planning, scratch lies last and nothing checks its end, so only the part that is used must fit."""


_CLAMPS = {f"tile.{name}": Scratch("buffer", 1) for name in ("clamp", "clamp_min", "clamp_max")}
# The sizes are those of the compiler's pass InjectTmpBuffer, in src/transform/allocate_tmp_buffer.cc.
_ASCEND_C = {
    **_CLAMPS,
    # A reduction's first step halves its source. Upstream's rms_norm.py passes on a chip with the end past UB.
    **{f"reduce_{op}": Scratch("buffer", 1, used_share=1 / 2) for op in ("sum", "max", "min")},
    "tile.pow": Scratch("src0", 2, of_whole_buffer=True),
    "tile.sin": Scratch("src", 2, of_whole_buffer=True),
    "tile.cos": Scratch("src", 2, of_whole_buffer=True),
    "tile.sigmoid": Scratch("src", 1),
    "tile.bitwise_xor": Scratch("src0", 1),
    "tile.round": Scratch("buffer", 1),
    "tile.broadcast": Scratch("dst", 1 / 4),
    "tile.sort": Scratch("src", 8),
    "tile.topk": Scratch("src", 4),
    "tile.merge_sort": Scratch("dst", 1),
}
_PTO = {
    **_CLAMPS,
    "tile.bitwise_xor": Scratch("src0", 1),
    "tile.select": Scratch("dst", 1),
    "tile.sort": Scratch("src", 4),
    "tile.topk": Scratch("src", 6),
    "tile.merge_sort": Scratch("dst", 1),
}


def capacity(out: NpuLowering, space: Space) -> int:
    """Without `vid`, the compiler gives each of the two vector cores half of every buffer."""
    return out.chip.memory[space] * (2 if space is Space.UB and out.launch.options.get("threads") == 2 else 1)


def check(out: NpuLowering, configs: Configs) -> None:
    """Refuse a lowered kernel whose buffers fit only without what the compiler adds."""
    lives = Lives(out.kernel)
    for space in (Space.UB, Space.L1):
        # Buffers that the author has placed may share their bytes.
        own = (buffer for buffer, made in out.buffers.items() if made.space is space and made.at is None)
        sizes = {buffer: bytes_of(buffer) for buffer in own if buffer in out.used}
        for statement, needed, cause in _needs(out, configs, space, lives, sizes):
            if needed > (available := capacity(out, space)):
                planning = "" if configs.memory_planning else ", or let TL_ASCEND_MEMORY_PLANNING reuse memory"
                raise MemoryOverflowError(
                    f"{cause}, so the kernel needs {needed} bytes of {space.name}, "
                    f"and the {out.chip.name} has {available}",
                    needed=needed,
                    available=available,
                    hint=f"use smaller tiles{' or fewer stages' if isinstance(statement, m.Loop) else ''}{planning}",
                    location=statement.location,
                )


def _needs(
    out: NpuLowering, configs: Configs, space: Space, lives: Lives, sizes: Mapping[m.Buffer, int]
) -> Iterator[tuple[m.Statement, int, str]]:
    """Each statement for which the compiler adds memory, the bytes that are then in use, and the cause in words."""
    planned = configs.memory_planning
    stages = {loop: _stages(out, loop, sizes) for loop in m.find(out.kernel.body, m.Loop)}
    grown = {**sizes, **{buffer: sizes[buffer] * n for copies in stages.values() for buffer, n in copies.items()}}
    for loop, copies in stages.items():
        if copies:
            names = ", ".join(f"`{buffer.name}`" for buffer in copies)
            needed = lives.bytes_in(loop, sizes, copies) if planned else sum(grown.values())
            yield loop, needed, f"the compiler keeps {max(copies.values())} copies of {names} for this loop's stages"
    for call in m.find(out.kernel.body, m.Call) if space is Space.UB else ():
        if (rule := (_PTO if configs.is_pto else _ASCEND_C).get(call.name)) is not None:
            operand = call.arguments[rule.operand]
            scratch = int(bytes_of(operand.buffer if rule.of_whole_buffer else operand) * rule.factor)
            scratch = scratch if planned else int(scratch * rule.used_share)
            needed = scratch + (lives.bytes_at(call, grown) if planned else sum(grown.values()))
            yield call, needed, f"the compiler gives `T.{call.name}` {scratch} bytes of scratch"


def _stages(out: NpuLowering, loop: m.Loop, sizes: Mapping[m.Buffer, int]) -> dict[m.Buffer, int]:
    """A pipelined loop loads ahead: a buffer that it loads and then reads gets a copy for each stage.

    A loop with work for both kinds of core is staged by another pass, whose copies are not counted.
    """
    count = m.static(loop.options.get("num_stages")) or 0
    spaces = (
        {out.buffers[buffer].space for buffer in buffers_in(loop.body) if buffer in out.buffers} if count > 1 else ()
    )
    if count < 2 or {Space.UB, Space.L0C} <= set(spaces):
        return {}
    return {
        buffer: count
        for call, buffer, is_load in tensor_copies(loop.body)
        if is_load and buffer in sizes and buffer in buffers_in(loop.body[loop.body.index(call) + 1 :])
    }
