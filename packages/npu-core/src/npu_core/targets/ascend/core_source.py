"""Writes `kernel.cpp`: the entry, with a body for each kind of core."""

from __future__ import annotations

from pathlib import Path

from npu_core import ir
from npu_core.analysis.dataflow import trace_reads
from npu_core.analysis.outline import Step
from npu_core.chips import Arch
from npu_core.ops import cpp
from npu_core.pipeline import Options
from npu_core.targets.ascend.body import Body
from npu_core.targets.ascend.interface import KERNEL_SOURCE, Interface
from npu_core.targets.ascend.lines import MappedWriter
from npu_core.targets.ascend.scalars import Scalars, argument_type
from npu_core.targets.ascend.words import CoreCode

_MACROS = {ir.Unit.CUBE: "__DAV_CUBE__", ir.Unit.VECTOR: "__DAV_VEC__"}


def write_cores(
    kernel: ir.Kernel,
    options: Options,
    steps: list[Step],
    ranges: ir.Ranges,
    interface: Interface,
    names: cpp.Identifiers,
) -> tuple[str, list[Path]]:
    """The text, and the headers that its spellings need."""
    chip, units = options.chip, sorted(ir.units(kernel))
    is_mixed = len(units) > 1
    trace_reads(steps)
    out, thread_functions = (MappedWriter(KERNEL_SOURCE, options.source_comments) for _ in range(2))
    headers: dict[Path, None] = {}
    with out.braces(_signature(kernel, interface, names)):
        for unit in units:
            out.add(f"#{'if' if unit is units[0] else 'elif'} defined({_MACROS[unit]})")
            spell = Scalars(names, _builtins(has_subblocks=is_mixed and unit is ir.Unit.VECTOR))
            core = CoreCode(unit, is_mixed, chip, out, spell, ranges)
            start, body = len(out.lines), Body(kernel, core, thread_functions)
            body.write(steps)
            headers |= body.headers
            out.lines[start:start] = [f"  {line}" for line in _prologue(core, interface)]
            out.location = None
        out.add("#endif")

    head = [cpp.comment(f"{kernel.name}, for the {chip.name}."), *_includes(list(headers))]
    if interface.takes_sync_address and ir.Unit.CUBE not in units:
        head += [f"PTO_SYNCALL_AIV_KERNEL_META({interface.entry});", ""]
    if thread_functions.lines:
        head += ["#if defined(__DAV_VEC__)", '#include "npu_simt.h"', "namespace simt {", *thread_functions.lines]
        head += ["}  // namespace simt", "#endif", ""]
    out.lines[:0] = head
    return out.text(), list(headers)


def _includes(headers: list[Path]) -> list[str]:
    lines = ["#include <stdint.h>", "", "#include <pto/pto-inst.hpp>", ""]
    lines += ["#if defined(__DAV_CUBE__) || defined(__DAV_VEC__)", '#include "npu_kernel.h"']
    return [*lines, *(f"#include {cpp.string(path.name)}" for path in headers), "#endif", ""]


def _signature(kernel: ir.Kernel, interface: Interface, names: cpp.Identifiers) -> str:
    params = [f"__gm__ uint8_t* {names.of(pointer, pointer.name)}" for pointer in kernel.pointers]
    params += [f"{argument_type(var.dtype)} {names.of(var, var.name)}" for var in interface.constants]
    if interface.takes_sync_address:
        params.append("uint64_t sync_address")
    return f'extern "C" __global__ AICORE void {interface.entry}({", ".join(params)})'


def _builtins(has_subblocks: bool) -> dict[str, str]:
    return {
        "block_idx": "int64(get_block_idx())",
        "block_num": "int64(get_block_num())",
        "subblock_idx": "int64(get_subblockid())" if has_subblocks else "int64(0)",
        "subblock_num": f"int64({2 if has_subblocks else 1})",
    }


def _prologue(core: CoreCode, interface: Interface) -> list[str]:
    lines = ["set_ffts_base_addr(sync_address);"] if interface.takes_sync_address else []
    if core.unit is ir.Unit.VECTOR and core.chip.arch is Arch.A3:
        lines.append("set_mask_norm(); set_vector_mask(-1, -1);")
    if core.tracks_depths:
        lines.append("npu::Depths depths;")
    for named in core.spell.used:
        if named not in interface.constants:
            length = f"[{named.length}]" if isinstance(named, ir.Array) else ""
            lines.append(f"{cpp.scalar_type(named.dtype)} {core.spell.names.of(named, named.name)}{length}{{}};")
    return lines
