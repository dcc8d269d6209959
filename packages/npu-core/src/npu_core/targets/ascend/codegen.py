"""Writes a placed kernel as two C++ files: the cores' code, and the host's tiling and launch."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from npu_core import ir, ops
from npu_core.chips import Arch, Chip
from npu_core.errors import NoSpellingError, NpuError
from npu_core.ops.debug import PRINTING
from npu_core.passes.outline import Step, flatten, outline
from npu_core.pipeline import Options, Site, Sources, wrapper
from npu_core.targets import cpp
from npu_core.targets.ascend import TARGET, building
from npu_core.targets.ascend.body import Body
from npu_core.targets.ascend.lines import MappedWriter
from npu_core.targets.ascend.scalars import Identifiers, Scalars, argument_type
from npu_core.targets.ascend.scratch import Scratch
from npu_core.targets.ascend.words import Core

KERNEL_SOURCE = "kernel.cpp"
LIBRARY = "kernel.so"

_MACROS = {ir.Unit.CUBE: "__DAV_CUBE__", ir.Unit.VECTOR: "__DAV_VEC__"}
_MOST_BLOCKS = 65535


@dataclass(frozen=True)
class Interface:
    """How the host calls a kernel's entry."""

    entry: str
    pointers: tuple[ir.Pointer, ...]
    constants: tuple[ir.Var, ...]
    """The scalar parameters, and then what the tiling works out."""
    takes_sync_address: bool
    most_blocks: int


def generate(kernel: ir.Kernel, options: Options) -> Sources:
    if kernel.level is not ir.Level.PLACED:
        raise NoSpellingError(
            f"the target `{TARGET}` cannot write `{kernel.name}`, a GPU kernel that only the simulator runs",
            hint="port it with `npu migrate`",
            location=kernel.location,
        )
    chip, ranges, names = options.chip, ir.Ranges(kernel), Identifiers()
    steps = outline(kernel, ranges)
    calls = [step.bound for step in flatten(steps) if step.bound is not None]
    for named in (*kernel.params, *ir.find((kernel.tiling, kernel.body), ir.Var)):
        names.of(named, named.name)  # The user's variables get the first pick of names.
    interface = _interface(kernel, calls, chip, names)
    device, headers = _device(kernel, options, steps, ranges, interface, names)

    units = ir.units(kernel)
    # On the 910B, events reach only cores that were started in whole blocks, or as vector cores with a note.
    built_for = frozenset(ir.Unit) if interface.takes_sync_address and ir.Unit.CUBE in units else units
    prints = any(bound.call.op in PRINTING for bound in calls)
    command = building.kernel_command(options, built_for, prints, LIBRARY)
    files = {KERNEL_SOURCE: device, options.host_source: _host(kernel, interface, names, command)}
    files |= _headers() | {path.name: path.read_text(encoding="utf-8") for path in headers}
    if options.wrapper:
        files[wrapper.SOURCE] = building.wrapper_source()
    sites = tuple(Site(bound.call.op, bound.pipe, bound.call.location, bound.call) for bound in calls)
    return Sources(files, LIBRARY, building.identity(), sites)


@functools.cache
def _headers() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(building.INCLUDE_DIR.glob("*.h"))}


def _interface(kernel: ir.Kernel, calls: list[ops.Bound], chip: Chip, names: cpp.Identifiers) -> Interface:
    units = ir.units(kernel)
    events = [bound for bound in calls if bound.instruction.ordering is ops.Ordering.CORES]
    takes_sync_address = bool(events) and chip.arch is Arch.A3
    # Blocks that wait for each other must all be on the chip at once.
    meet = any(bound.attributes.get("mode", "inter_block") == "inter_block" for bound in events)
    resident = chip.cube_cores if ir.Unit.CUBE in units else chip.vector_cores
    suffix = "mix_aiv" if takes_sync_address and ir.Unit.CUBE not in units else "kernel"
    scalars = [param for param in kernel.params if isinstance(param, ir.Var)]
    read = set(ir.find(kernel.body, ir.Var))
    return Interface(
        names.fresh(f"{kernel.name.removesuffix('_kernel')}_{suffix}"),
        tuple(param for param in kernel.params if isinstance(param, ir.Pointer)),
        tuple(dict.fromkeys((*scalars, *(step.target for step in kernel.tiling if step.target in read)))),
        takes_sync_address,
        resident if meet else _MOST_BLOCKS,
    )


def _device(
    kernel: ir.Kernel, options: Options, steps: list[Step], ranges: ir.Ranges, face: Interface, names: cpp.Identifiers
) -> tuple[str, list[Path]]:
    chip, units = options.chip, sorted(ir.units(kernel))
    out, scratch = MappedWriter(KERNEL_SOURCE, options.source_comments), Scratch(steps, chip)
    pointers = (*face.pointers, *(workspace.pointer for workspace in kernel.workspaces))
    params = [f"__gm__ uint8_t* {names.of(pointer, pointer.name)}" for pointer in pointers]
    params += [f"{argument_type(var.dtype)} {names.of(var, var.name)}" for var in face.constants]
    params += ["uint64_t sync_address"] * face.takes_sync_address
    headers: dict[Path, None] = {}
    of_threads = MappedWriter(KERNEL_SOURCE, options.source_comments)
    with out.braces(f'extern "C" __global__ AICORE void {face.entry}({", ".join(params)})'):
        for unit in units:
            out.add(f"#{'if' if unit is units[0] else 'elif'} defined({_MACROS[unit]})")
            has_twin = len(units) > 1 and unit is ir.Unit.VECTOR
            builtins = {"block_idx": "int64(get_block_idx())", "block_num": "int64(get_block_num())"}
            builtins["subblock_idx"] = "int64(get_subblockid())" if has_twin else "int64(0)"
            builtins["subblock_num"] = f"int64({1 + has_twin})"
            core = Core(unit, len(units) > 1, chip, out, Scalars(names, builtins), scratch, ranges)
            start, body = len(out.lines), Body(kernel, core, of_threads)
            body.write(steps)
            headers |= body.headers
            out.lines[start:start] = [f"  {line}" for line in _prologue(core, face)]
            out.location = None
        out.add("#endif")

    head = [
        cpp.comment(f"{kernel.name}, for the {chip.name}."),
        "#include <stdint.h>",
        "",
        "#include <pto/pto-inst.hpp>",
        "",
    ]
    head += ["#if defined(__DAV_CUBE__) || defined(__DAV_VEC__)", '#include "npu_kernel.h"']
    head += [*(f"#include {cpp.string(path.name)}" for path in headers), "#endif", ""]
    if face.takes_sync_address and ir.Unit.CUBE not in units:
        head += [f"PTO_SYNCALL_AIV_KERNEL_META({face.entry});", ""]
    if of_threads.lines:
        head += ["#if defined(__DAV_VEC__)", '#include "npu_simt.h"', "namespace simt {", *of_threads.lines]
        head += ["}  // namespace simt", "#endif", ""]
    out.lines[:0] = head
    return out.text(), list(headers)


def _prologue(core: Core, face: Interface) -> list[str]:
    lines = ["set_ffts_base_addr(sync_address);"] * face.takes_sync_address
    if core.unit is ir.Unit.VECTOR and core.chip.arch is Arch.A3:
        lines.append("set_mask_norm(); set_vector_mask(-1, -1);")
    lines += ["npu::Depths depths;"] * core.notes_depths
    for named in core.spell.used:
        if named not in face.constants:
            length = f"[{named.length}]" if isinstance(named, ir.Array) else ""
            lines.append(f"{cpp.scalar_type(named.dtype)} {core.spell.names.of(named, named.name)}{length}{{}};")
    return lines


def _host(kernel: ir.Kernel, face: Interface, names: cpp.Identifiers, command: str) -> str:
    spell, out = Scalars(names, None), cpp.Writer()
    scalars = [param for param in kernel.params if isinstance(param, ir.Var)]
    words = [
        f"tiling[{index}].{'real' if var.dtype.is_float else 'integer'}" for index, var in enumerate(face.constants)
    ]
    offsets = [f"tiling[{len(words) + index}].integer" for index in range(len(kernel.workspaces))]
    out.add(f"// {command}", cpp.comment(f"The host's side of {kernel.name}: tiling and launch."))
    out.add(f'#include "{KERNEL_SOURCE}"', '#include "npu_tiling.h"', "", "namespace host {", "")
    counts = len(face.pointers), len(scalars), len(words) + len(offsets), int(face.takes_sync_address)
    out.add(f'extern "C" const NpuSignature AutofuseSignature{{{", ".join(map(str, counts))}}};', "")
    with out.braces(
        'extern "C" const char* AutofuseTiling(NpuWord* tiling, uint32_t* block_dim, int64* workspace_bytes)'
    ):
        out.add("has_faulted = false;")
        for var, word in zip(scalars, words, strict=False):
            value = f"npu::rounded<{cpp.lane_type(var.dtype)}>({word})" if var.dtype.is_float else word
            out.add(f"const {cpp.scalar_type(var.dtype)} {spell(var)} = {value};")
        targets = dict.fromkeys(step.target for step in kernel.tiling)
        out.add(*(f"{cpp.scalar_type(var.dtype)} {spell(var)}{{}};" for var in targets))
        for step in kernel.tiling:
            try:
                out.add(f"{spell(step.target)} = {spell(step.value)};")
            except NpuError as error:
                raise error.at(step.location) from None
        out.add(*(f"{word} = {spell(var)};" for var, word in zip(face.constants, words, strict=True)))
        out.add("*workspace_bytes = 0;")
        for workspace, offset in zip(kernel.workspaces, offsets, strict=True):
            out.add(f"{offset} = reserve(workspace_bytes, {spell(ir.cast(workspace.size, ir.INDEX))});")
        out.add(f"return finish({spell(kernel.block_dim)}, {face.most_blocks}, block_dim);")

    arguments = [f"(uint8_t*)launch->pointers[{index}]" for index in range(len(face.pointers))]
    arguments += [f"(uint8_t*)launch->workspace + launch->{offset}" for offset in offsets]
    arguments += [f"({argument_type(var.dtype)})launch->{w}" for var, w in zip(face.constants, words, strict=True)]
    arguments += ["(uint64_t)launch->sync_address"] * face.takes_sync_address
    out.add("")
    with out.braces('extern "C" int AutofuseLaunch(const NpuLaunch* launch)'):
        out.add(f"{face.entry}<<<launch->block_dim, nullptr, launch->stream>>>(")
        out.add(*(f"    {argument}{',' * (index < len(arguments))}" for index, argument in enumerate(arguments, 1)))
        out.lines[-1] += ");"
        out.add("return 0;")
    out.add("", "}  // namespace host")
    return out.text()
