"""Writes a lowered kernel as two C++ files: the cores' code, and the host's tiling and launch."""

from __future__ import annotations

from npu_core import ir, ops
from npu_core.analysis.outline import Step, flatten, outline
from npu_core.chips import Space
from npu_core.ops import cpp
from npu_core.pipeline import Options, Sources, wrapper
from npu_core.targets.sim import native
from npu_core.targets.sim.body import Body
from npu_core.targets.sim.fusion import TRACED_SPACES, Plan, plan_fast, plan_steps
from npu_core.targets.sim.reference.body import ReferenceBody
from npu_core.targets.sim.reference.elements import Elements
from npu_core.targets.sim.scalars import Scalars

KERNEL_SOURCE = "kernel.cpp"
LIBRARY = "kernel.so"

_TILING = """\
extern "C" NPU_EXPORT npu::Status AutofuseTiling(const npu::Request* request, void* packed, int64* blocks,
                                                 int64* workspace_sizes)"""
_FOR_WRAPPER = """\
extern "C" NPU_EXPORT npu::Status AutofuseLaunch(const npu::Request* request, const void* packed, int64 block_dim,
                                                 const int64* workspace_bytes, char* workspace) {
  return npu::launch(program, *request, packed, block_dim, workspace_bytes, workspace);
}

extern "C" NPU_EXPORT const npu::Program AutofuseProgram = program;"""
_FOR_PYTHON = """\
extern "C" NPU_EXPORT int npu_launch(const npu::Request* request) {
  return npu::submit(program, *request, tile_and_launch);
}"""


def generate(kernel: ir.Kernel, options: Options) -> Sources:
    ranges = ir.Ranges(kernel)
    steps = outline(kernel, ranges)
    spell: Scalars
    body: Body
    if kernel.level is ir.Level.REFERENCE:
        plan, spell = Plan(), Elements(kernel, cpp.Identifiers())
        body = ReferenceBody(spell, ranges, options)
    else:
        plan = plan_fast(steps, options.skip_copies) if options.mode == "fast" else plan_steps(steps)
        spell = Scalars(kernel, cpp.Identifiers())
        body = Body(spell, plan, ranges, options)
        body.announces_variables = options.mode == "step" and any(call.result for call in ir.calls(kernel.body))
    constants = [*kernel.scalar_params, *dict.fromkeys(assignment.target for assignment in kernel.tiling)]
    variables = [var for var in dict.fromkeys(ir.find(kernel.body, ir.Var)) if var not in constants]
    for var in (*constants, *variables):
        spell(var)  # The user's variables get the first pick of names.
    unpacking = f"const auto [{', '.join(map(spell, constants))}] = *static_cast<const Arguments*>(packed);"
    body.write_kernel(steps, [unpacking] if constants else [])
    declarations = body.declarations()
    host = _host_source(kernel, spell, body, constants, options.wrapper)

    out = cpp.Writer()
    out.add(cpp.comment(f"{kernel.name}, for the simulator of the {options.chip.name} in {options.mode} mode."))
    headers = {path.name: path.read_text(encoding="utf-8") for path in body.headers} | dict(options.headers)
    out.add("#include <npu/kernel.h>")
    if any(isinstance(step.statement, ir.VectorFunction) for step in flatten(steps)):
        out.add(f"#define NPU_OBSERVED {int(options.mode == 'step')}", "#include <npu/registers.h>")
    out.add(*(f'#include "{name}"' for name in headers), "")
    out.add("namespace {", "", "using npu::int64;", "")
    with out.braces("struct Arguments", ";"):
        out.add(*(f"{cpp.scalar_type(var.dtype)} {spell(var)};" for var in constants))
    out.add("", *spell.tile_specs.values(), "", *spell.definitions)
    out.add(*(f"NPU_APART void {name}{definition}" for definition, name in body.functions.items()))
    out.add("void entry(npu::Core& core, const void* packed) {")
    if constants:
        out.add(f"  {unpacking}")
    out.add(*(f"  {cpp.scalar_type(var.dtype)} {spell(var)}{{}};" for var in variables))
    for array in dict.fromkeys(ir.find(kernel.body, ir.Array)):
        out.add(f"  {cpp.scalar_type(array.dtype)} {spell.names.of(array, array.name)}[{array.length}]{{}};")
    out.add(*(f"  {line}" for line in declarations), *body.out.lines, "}", "")
    _write_program(out, kernel, options, steps, plan, spell, body)
    out.add("", "}  // namespace")
    files = {KERNEL_SOURCE: out.text(), options.host_source: host, **headers}
    if options.wrapper:
        files[wrapper.SOURCE] = native.wrapper_source()
    return Sources(files, LIBRARY, native.identity(options), tuple(site for site, _ in body.sites))


def _write_program(
    out: cpp.Writer, kernel: ir.Kernel, options: Options, steps: list[Step], plan: Plan, spell: Scalars, body: Body
) -> None:
    """Write the `npu::Program` through which the runtime knows the kernel."""
    uses = [use for step in flatten(steps) for use in step.uses]
    kinds = ops.written_pointers(kernel), ops.write_only_pointers(kernel)
    pointers = [
        f"{{{cpp.string(p.name)}, {', '.join(cpp.literal(p.name in names) for names in kinds)}}}"
        for p in spell.pointers
    ]
    out.add(f"constexpr npu::PointerSpec pointers[] = {{{', '.join(pointers) or '{}'}}};")
    observable = options.mode == "step" and bool(body.sites)
    if observable:
        with out.braces("constexpr npu::Site sites[] =", ";"):
            for site, bound in body.sites:
                attributes = "".join(f"{name}={value};" for name, value in bound.attributes.items()) if bound else ""
                spread = f"npu::Spread::{bound.instruction.spread if bound else 'none'}"
                out.add(f"{{{cpp.string(site.op)}, npu::Pipe::{site.pipe}, {spread}, {cpp.string(attributes)}}},")

    sizes = [options.chip.memory.get(space, 0) for space in Space]
    poison = []
    for space, size in zip(Space, sizes, strict=True):
        surely_written = options.mode == "fast" and space in TRACED_SPACES
        reads = [use for use in uses if use.window.space is space and use.argument.reads]
        spans = [span for use in reads if use.sees_poison or not surely_written for span in use.spans]
        edges = min((begin for begin, _ in spans), default=0), max((end for _, end in spans), default=0)
        poison.append("{{{}, {}}}".format(*(min(max(edge, 0), size) for edge in edges)))
    units = ir.units(kernel)
    fields = {
        "name": cpp.string(kernel.name),
        "entry": "entry",
        "has_vector": cpp.literal(ir.Unit.VECTOR in units),
        "has_cube": cpp.literal(ir.Unit.CUBE in units),
        "resident_blocks": options.chip.cube_cores if ir.Unit.CUBE in units else options.chip.vector_cores,
        "memory": f"{{{', '.join(map(str, sizes))}}}",
        "poison": f"{{{', '.join(poison)}}}",
        "pointers": "pointers",
        "pointer_count": len(spell.pointers) - len(kernel.workspaces),
        "workspace_count": len(kernel.workspaces),
        "needs_distinct_arguments": cpp.literal(plan.needs_distinct_arguments),
        "defers": cpp.literal(bool(plan.deferred)),
        "sites": "sites" if observable else "nullptr",
        "site_count": len(body.sites) if observable else 0,
        "scalar_count": len(kernel.scalar_params),
        "argument_bytes": "sizeof(Arguments)",
    }
    with out.braces("constexpr npu::Program program", ";"):
        out.add(*(f".{name} = {value}," for name, value in fields.items()))


def _host_source(kernel: ir.Kernel, spell: Scalars, body: Body, constants: list[ir.Var], for_wrapper: bool) -> str:
    out = cpp.Writer()
    out.add(cpp.comment(f"The host's side of {kernel.name}: tiling and launch."), f'#include "{KERNEL_SOURCE}"', "")
    with out.braces(_TILING if for_wrapper else "static npu::Status tile_and_launch(const npu::Request* request)"):
        for index, var in enumerate(kernel.scalar_params):
            value = f"request->scalar<{'double' if var.dtype.is_float else 'int64'}>(program.pointer_count, {index})"
            value = f"npu::rounded<{cpp.lane_type(var.dtype)}>({value})" if var.dtype.is_float else value
            out.add(f"const {cpp.scalar_type(var.dtype)} {spell(var)} = {value};")
        out.add(*(f"{cpp.scalar_type(var.dtype)} {spell(var)}{{}};" for var in constants[len(kernel.scalar_params) :]))
        for assignment in kernel.tiling:
            body.enter(assignment)
            out.add(f"{spell(assignment.target)} = {spell(assignment.value)};")
        spell.site = -1
        sizes = ", ".join(spell(ir.cast(workspace.size, ir.INDEX)) for workspace in kernel.workspaces)
        out.add(
            f"const Arguments arguments{{{', '.join(map(spell, constants))}}};",
            f"const int64 workspace_bytes[] = {{{sizes or 0}}};",
        )
        if for_wrapper:
            out.add(
                "npu::poke(packed, arguments);",
                "npu::poke(workspace_sizes, workspace_bytes);",
                f"return npu::check_tiling(*blocks = {spell(kernel.block_dim)});",
            )
        else:
            out.add(f"return npu::launch(program, *request, &arguments, {spell(kernel.block_dim)}, workspace_bytes);")
    out.add("", _FOR_WRAPPER if for_wrapper else _FOR_PYTHON)
    return out.text()
