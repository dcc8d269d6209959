"""The npuir dialect's grid and modes."""

from __future__ import annotations

import functools
import math

from npu_core import ir
from npu_core.chips import Chip, Space
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.ascend.lowering import NpuLowering
from npu_tilelang_migrate.ascend.program import Policy, build, only_launch
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.lowering import Program, Request, launches
from npu_tilelang_migrate.settings import ASCEND_MODE


def lower(kernel: m.Kernel, request: Request) -> Program:
    only_launch(kernel)
    (launch,) = launches(kernel)
    _check_grid(launch)
    is_expert = (request.mode or ASCEND_MODE.get()) == "Expert"
    called = {call.name for call in m.find(launch, m.Call)}
    injects = not request.pass_configs.get("npuir.disable_hivm_auto_inject_sync")
    policy = Policy(
        flags=injects and not (is_expert and called & {"set_flag", "wait_flag"}),
        barriers=injects,
        events=not is_expert and "sync_block_set" not in called,
        paired=False,
        one_subblock=launch.vars[-1] not in set(m.find(launch.body, m.Var)),
    )
    overlaps = policy.flags and request.pass_configs.get("npuir.enable_auto_multi_buffer", True)
    return build(functools.partial(_lowered, kernel, request, is_expert, overlaps), policy)


def _check_grid(launch: m.Launch) -> None:
    if not launch.options.get("is_npu"):
        raise TileLangError('a kernel for `target="npuir"` needs `is_npu=True`', location=launch.location)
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
    is_expert: bool

    def on_allocate(self, statement: m.Allocate) -> None:
        super().on_allocate(statement)
        buffer = statement.buffer
        is_inferred = buffer.scope in ("shared", "fragment") and buffer.dtype != m.BOOL
        if self.is_expert and is_inferred and self.buffers[buffer].space is not Space.L1 and not self.warnings:
            self.warn(
                "WRONG_MODE",
                f"in Expert mode `T.alloc_{buffer.scope}` does not give {self.buffers[buffer].space.name}, "
                f"which `{buffer.name}` needs, so the npuir compiler would refuse this kernel",
                f"set {ASCEND_MODE.variable} to Developer, or name the memory, as with `T.alloc_ub`",
            )


def _lowered(
    kernel: m.Kernel, request: Request, is_expert: bool, overlaps: bool, chip: Chip, frugal: bool
) -> NpuLowering:
    launch = only_launch(kernel)
    out = NpuirLowering(kernel, launch, request, chip, frugal)
    out.is_expert, out.overlaps_stages = is_expert, overlaps and not frugal
    extents = [out.builder.on_host("blocks", out.index(extent)) for extent in launch.grid]
    out.block_count = math.prod(extents, start=ir.as_expr(1))
    block, subblock = out.core
    indices = [block] if len(extents) == 1 else [block % extents[0], block // extents[0]]
    for var, index in zip(launch.vars, [*indices, subblock], strict=True):
        out.values[var] = out.builder.let(var.name or "index", index)
    out.block(launch.body)
    return out
