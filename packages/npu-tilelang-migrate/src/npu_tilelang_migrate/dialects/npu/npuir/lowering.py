"""The npuir dialect's grid and modes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Chip, Pipe, Space
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import CompileRequest, Program, launches
from npu_tilelang_migrate.dialects.npu.npuir import limits, masks, memory
from npu_tilelang_migrate.dialects.npu.npuir.lost_writes import LostWrite, lost_writes
from npu_tilelang_migrate.dialects.npu.npuir.slices import IgnoredSlice, ignored_slices
from npu_tilelang_migrate.dialects.npu.shared.lowering import NpuLowering, UbSaving
from npu_tilelang_migrate.dialects.npu.shared.program import Policy, build, only_launch
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.settings import ASCEND_MODE

_SPELLINGS = {
    "spelling.set_flag": 'with T.rs("PIPE_{0}"): T.set_flag("PIPE_{1}", id)',
    "spelling.wait_flag": 'with T.rs("PIPE_{1}"): T.wait_flag("PIPE_{0}", id)',
    "spelling.barrier": 'T.pipe_barrier("PIPE_{0}")',
    "spelling.set_cross_core": "T.sync_block_set",
    "spelling.wait_cross_core": "T.sync_block_wait",
    "spelling.sync_all": "T.block_barrier",
}
"""How the sanitizer's hints write these instructions."""


def lower(kernel: m.Kernel, request: CompileRequest) -> Program:
    only_launch(kernel)
    (launch,) = launches(kernel)
    _check_grid(launch)
    is_expert = (request.mode or ASCEND_MODE.get()) == "Expert"
    for error in limits.refusals(kernel, is_expert):
        raise error
    called = {call.name for call in m.find(launch, m.Call)}
    injects = not request.pass_configs.get("npuir.disable_hivm_auto_inject_sync")
    policy = Policy(
        flags=injects and not (is_expert and called & {"set_flag", "wait_flag"}),
        barriers=frozenset(Pipe if injects else ()),
        events=lambda _: not is_expert and "sync_block_set" not in called,
        paired=False,
        one_subblock=set(launch.vars[len(launch.grid) :]).isdisjoint(m.find(launch.body, m.Var)),
        extras=_SPELLINGS,
    )
    return build(functools.partial(_lower_launch, kernel, request, is_expert, policy.flags), policy, request.chip)


def _check_grid(launch: m.Launch) -> None:
    if len(launch.grid) not in (1, 2):
        raise TileLangError(
            f"an npuir grid has one or two axes, not {len(launch.grid)}", hint="flatten it", location=launch.location
        )
    if launch.local_names:
        raise TileLangError(
            f"the grid uses `{launch.local_names[0]}`, a variable of the kernel, which does not exist at the launch",
            hint="write the expression inside `T.Kernel(...)`, or work it out before the `T.prim_func`",
            location=launch.location,
            kind="LOCAL_IN_GRID",
        )


class NpuirLowering(NpuLowering):
    is_expert = False
    adds_flags = True
    """Whether the compiler orders different pipes."""
    ignored: Mapping[m.Call, IgnoredSlice] = {}
    lost: Mapping[m.Call, LostWrite] = {}
    _vectorised: frozenset[m.Store | None] = frozenset()
    _casts_on_vector_unit = False

    def on_allocate(self, statement: m.Allocate) -> None:
        super().on_allocate(statement)
        buffer = statement.buffer
        if not self.is_expert or buffer.scope not in ("shared", "fragment") or buffer.dtype == m.BOOL:
            return
        space = self.buffers[buffer].space
        if space is not Space.L1 and buffer in self.used:
            raise TileLangError(
                f"in Expert mode `T.alloc_{buffer.scope}` does not give {space.name}, which `{buffer.name}` needs",
                hint=f"set {ASCEND_MODE.variable} to Developer, or name the memory, as with `T.alloc_ub`",
                kind="WRONG_MODE",
            )

    def on_call(self, statement: m.Call) -> None:
        lost = self.lost.get(statement)
        if (found := self.ignored.get(statement)) is not None:
            if found.as_compiled is None:
                raise found.error
            self.warn("IGNORED_SLICE", found.message, found.hint)
            statement = found.as_compiled
        super().on_call(statement)
        if lost is not None:  # A mistake in the call itself is reported first.
            raise lost.error

    def on_loop(self, statement: m.Loop, stages: int = 1) -> None:
        self._vectorised |= {limits.vectorised_store(loop) for loop in m.find(statement, m.Loop)}
        super().on_loop(statement, stages)

    def on_store(self, statement: m.Store) -> None:
        self._casts_on_vector_unit = statement in self._vectorised
        if self._casts_on_vector_unit and isinstance(statement.value, m.Expr):
            statement = replace(statement, value=m.cast(statement.value, statement.target.dtype))
        try:
            super().on_store(statement)
        finally:
            self._casts_on_vector_unit = False

    def operation(self, node: m.Op) -> ir.Expr:
        """A cast to an integer truncates and wraps on the scalar unit. The vector unit's rounds and saturates."""
        if self._casts_on_vector_unit and node.op == "cast" and node.dtype.is_integer:
            value, source = node.args[0], m.dtype_of(*node.args)
            if source.is_float:
                node = replace(node, args=(m.apply("round", m.cast(value, m.FLOAT32)),))
            elif source.is_integer and source.bits > node.dtype.bits:
                lowest, highest = node.dtype.limits
                value = m.apply("max", value, lowest) if source.limits[0] < 0 else value
                node = replace(node, args=(m.apply("min", value, highest),))
        return super().operation(node)


def _lower_launch(
    kernel: m.Kernel, request: CompileRequest, is_expert: bool, adds_flags: bool, chip: Chip, ub_saving: UbSaving
) -> NpuLowering:
    (launch,) = kernel.launches
    out = NpuirLowering(kernel, launch, chip, ub_saving)
    out.is_expert, out.adds_flags = is_expert, adds_flags
    if not is_expert:
        out.ignored = {found.call: found for found in ignored_slices(kernel)}
        out.lost = {found.call: found for found in lost_writes(launch.body)}
    if not is_expert and not ub_saving:
        out.packed_masks = masks.packed_masks(launch.body)
    doubles = bool(request.pass_configs.get("npuir.enable_auto_multi_buffer", True))
    out.overlaps_stages &= adds_flags and doubles
    if not launch.options.get("is_npu"):
        out.warn("GPU_LAUNCH", "this launch is written for a GPU, and its threads do not exist", "write `is_npu=True`")
    extents = [out.extent(extent) for extent in launch.grid]
    out.block_count = math.prod(extents, start=ir.as_expr(1))
    block, subblock = out.core
    indices = [block] if len(extents) == 1 else [block % extents[0], block // extents[0]]
    for var, index in zip(launch.vars, [*indices, subblock], strict=False):
        out.values[var] = out.builder.let(var.name or "index", index)
    out.block(launch.body)
    if doubles and adds_flags:
        memory.warn_of_doubling(out)
    return out
