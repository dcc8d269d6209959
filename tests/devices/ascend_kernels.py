"""Kernels that between them hold all that the target `ascend` can write.

Most are made from the instruction table, so a new instruction is among them as soon as it has a spelling. What no
such kernel reaches is written out in `BY_HAND`.
"""

import contextlib
import itertools
import math
import re
from dataclasses import dataclass, replace

from npu_core import ir, ops, pipeline
from npu_core.chips import Arch, Space
from npu_core.errors import InvalidKernelError
from npu_core.ir import DType, Layout
from npu_core.passes.verify_call import check_call

SIZE = 64
MEMORY, N = ir.Pointer("memory", DType.U8), ir.Var("n")
MOST_OPTION_SETS = 32
ENUMERATOR = re.compile(r"(?<=::)[A-Z]\w*")
LAYOUTS = {
    Space.GM: (Layout.ND, Layout.DN),
    Space.UB: (Layout.ND, Layout.DN, Layout.NZ),
    Space.L1: (Layout.NZ, Layout.ZN, Layout.ND, Layout.ZZ, Layout.NN),
    Space.L0A: (Layout.NZ, Layout.ZZ),
    Space.L0B: (Layout.ZN,),
    Space.L0C: (Layout.NZ,),
    Space.BIAS: (Layout.ND,),
    Space.SCALING: (Layout.ND,),
    Space.SCALE_LEFT: (Layout.ZZ,),
    Space.SCALE_RIGHT: (Layout.NN,),
}
SHAPES = {Space.BIAS: (1, SIZE), Space.SCALING: (1, SIZE), Space.SCALE_LEFT: (SIZE, 2), Space.SCALE_RIGHT: (2, SIZE)}
HELD = {
    Space.BIAS: {DType.F32, DType.I32},
    Space.SCALING: {DType.I64, DType.U64},
    Space.SCALE_LEFT: {DType.F8E8M0},
    Space.SCALE_RIGHT: {DType.F8E8M0},
}
RESULTS_OF_TRANSFERS = (DType.F32, DType.F16, DType.BF16, DType.I8, DType.F8E4M3, DType.HF8)


@dataclass(frozen=True)
class Form:
    """How an operand is given."""

    kind: str
    space: Space = Space.UB
    layout: Layout = Layout.ND


def operand(port, slot, form, dtype):
    name = f"{port.name}_{dtype}"
    match form.kind:
        case "absent":
            return None
        case "constant":
            return ir.const(1, DType.BOOL if dtype is DType.MASK else dtype)
        case "variable":
            return ir.cast(N, DType.BOOL if dtype is DType.MASK else dtype)
        case "register":
            return ir.Register(name, dtype, unaligned=port.access is ops.Access.UPDATE)
    shape = {"row": (1, SIZE), "column": (SIZE, 1), "line": (1, 4 * SIZE)}.get(form.kind, (SIZE, SIZE))
    shape = SHAPES.get(form.space, shape)
    if form.space is Space.GM:
        tensor = replace(ir.Tensor.dense(MEMORY, shape), dtype=dtype)
        if form.layout is Layout.NZ:
            tensor = tensor.in_fractals(16 if form.kind == "wide" else 8 * ir.BLOCK_BYTES // dtype.bits)
        view = ir.View(tensor, (ir.ZERO, ir.ZERO), tuple(map(ir.Dim, tensor.shape, (0, 1))))
        return view.transposed() if form.layout is Layout.DN else view
    address = slot * SIZE * SIZE * 8 if form.space is Space.UB and form.kind != "in place" else 0
    tile = ir.Tile.whole(name, ir.TileType(form.space, dtype, *shape, form.layout), address)
    if form.kind == "shifted":
        return replace(tile, cols=ir.Const(SIZE // 2), col=N)
    axes = {"row": 0, "column": 1, "first column": 1}
    return ir.Broadcast(tile, axes[form.kind]) if form.kind in axes else tile


def plain_forms(port, instruction):
    """A whole tile or tensor in each memory that the port takes. Only transfers get every layout."""
    if port.optional or port.variadic:
        return [Form("absent")]
    if port.register:
        return [Form("register")]
    if port.access is ops.Access.VALUE or not port.spaces:
        return [Form("constant")]
    moves = isinstance(instruction.meaning, ops.Copy) or port.spaces != {Space.UB}
    spaces = sorted(port.spaces)
    forms = [Form("whole", space, layout) for space in spaces for layout in LAYOUTS[space][: None if moves else 1]]
    # Out of L0C, a fractal of 32-bit elements may be as wide as one of 16-bit elements.
    return forms + [Form(kind, Space.GM, Layout.NZ) for kind in ("whole", "wide") if port.fractals]


def other_forms(port, plain, first, instruction):
    """An optional tile that may be in several memories is like the `first` operand."""
    forms = plain_forms(replace(port, optional=False), instruction) if port.optional else []
    if first in forms:
        forms = [first]
    if port.scalar or port.access is ops.Access.VALUE:
        forms += [Form("constant"), Form("variable")]
    if port.broadcast:
        forms += [Form("row", plain.space), Form("column", layout=Layout.DN), Form("first column")]
    if plain == Form("whole"):
        forms += [Form("shifted"), Form("in place")]
    return forms


def variations(instruction, plain):
    """The forms with one operand given in another way, with tiles of one line, and with columns wherever they fit."""
    pairs = list(zip(instruction.ports, plain, strict=True))
    for index, (port, given) in enumerate(pairs):
        for form in other_forms(port, given, plain[0], instruction):
            yield (*plain[:index], form, *plain[index + 1 :])
    yield tuple(Form("line") if form == Form("whole") else form for form in plain)
    yield tuple(Form("column", layout=Layout.DN) if port.broadcast else form for port, form in pairs)


def dtype_sets(instruction, chip):
    """A dtype for each port: each main dtype, with each other dtype for the ports that leave the choice."""
    kinds = [kind_of_dtype(port) for port in instruction.ports]
    if "main" not in kinds and "any" in kinds:
        kinds[kinds.index("any")] = "main"
    is_transfer = any(len(port.spaces) > 1 for port in instruction.ports)
    for main in [dtype for dtype in DType if instruction.accepts(dtype, chip)] or [DType.U8]:
        for other in (main, *RESULTS_OF_TRANSFERS) if is_transfer else DType:
            choices = {"main": main, "any": other, "integer": other if other.is_integer else DType.U32}
            yield tuple(choices.get(kind, kind) for kind in kinds)


def kind_of_dtype(port):
    """A scalar, and memory that an instruction takes as bytes, need not go through all dtypes by themselves."""
    if port.access is ops.Access.VALUE and port.dtype in ("any", "integer"):
        return DType.I64
    return "main" if port.access is ops.Access.SCRATCH or port.footprint is ops.Footprint.ADDRESSED else port.dtype


def option_sets(instruction):
    """Every combination of the options or, where those are many, each choice of each option."""
    choices = {
        name: option.choices or ["" if option.default is None else option.default]
        for name, option in instruction.options.items()
    }
    if math.prod(map(len, choices.values())) <= MOST_OPTION_SETS:
        return [tuple(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    first = {name: values[0] for name, values in choices.items()}
    return list(dict.fromkeys(tuple((first | {name: value}).items()) for name in choices for value in choices[name]))


def verified(instruction, forms, dtypes, attributes, chip):
    """The bound call and its kind of core, or None if the verifier refuses it."""
    if any(dtype not in HELD.get(form.space, {dtype}) for form, dtype in zip(forms, dtypes, strict=True)):
        return None
    operands = list(map(operand, instruction.ports, itertools.count(), forms, dtypes))
    while operands and operands[-1] is None:
        operands.pop()
    bound = ops.bind(ir.Call(instruction.name, tuple(operands), attributes))
    if instruction.has_result:
        bound = replace(bound, call=replace(bound.call, result=ir.Var("result", bound.dtype or DType.I64)))
    for unit in (ir.Unit.VECTOR, ir.Unit.CUBE):
        try:
            check_call(bound, chip, ir.Level.PLACED, unit)
            return bound, unit
        except InvalidKernelError as error:
            if error.diagnostic.kind != "WRONG_SECTION":
                break
    return None


def calls_of(instruction, chip):
    """The forms, dtypes, bound call and kind of core of the calls that the verifier accepts."""
    plains = list(itertools.product(*(plain_forms(port, instruction) for port in instruction.ports)))
    options, takes_lines = option_sets(instruction), any(port.broadcast for port in instruction.ports)
    for plain, dtypes in itertools.product(plains, dict.fromkeys(dtype_sets(instruction, chip))):
        accepted = [found for each in options if (found := verified(instruction, plain, dtypes, each, chip))]
        yield from ((plain, dtypes, *found) for found in accepted)
        # An instruction may refuse its plain form, and take only a row or a column.
        tried = [bound.call.attributes for bound, _ in accepted[:2]] or (options[:1] if takes_lines else [])
        for attributes, forms in itertools.product(tried, dict.fromkeys(variations(instruction, plain))):
            if found := verified(instruction, forms, dtypes, attributes, chip):
                yield forms, dtypes, *found


def kernels_of(bound, unit, name):
    """A kernel for each place where a call may stand."""
    call, regions = bound.call, bound.instruction.regions
    bodies = {ir.VectorFunction: ir.VectorFunction((call,)), ir.Threads: ir.Threads(ir.Var("thread"), SIZE, (call,))}
    places = [(unit, bodies[region]) for region in regions] or [(unit, call)]
    if not regions and all(window.space is Space.GM for _, window in bound.memory()):
        places = [(each, call) for each in ir.Unit]
    for index, (each, statement) in enumerate(places):
        yield ir.Kernel(f"{name}_{index}", ir.Level.PLACED, (MEMORY, N), (ir.Section(each, (statement,)),))


def sources_of(kernel, chip):
    options = pipeline.Options(chip, "ascend", source_comments=False)
    return pipeline.generate(pipeline.lower(kernel, options), options)


def from_the_table(chip):
    """The sources of kernels of one call each. A call is left out if it shows nothing new, or if it is refused."""
    seen, numbers = set(), itertools.count()
    for instruction in (each for each in ops.table().values() if "ascend" in each.spelling):
        for forms, dtypes, bound, unit in calls_of(instruction, chip):
            with contextlib.suppress(InvalidKernelError):
                op, template = instruction.name, ops.spell(bound, chip, "ascend")
                calls = ENUMERATOR.sub("", template)
                shown = {(op, calls, dtypes), (op, calls, forms), (op, bound.call.attributes), (forms, dtypes)}
                if not shown <= seen:
                    name = "_".join(map(str, (op, *dict.fromkeys(dtypes), next(numbers))))
                    yield from [sources_of(kernel, chip) for kernel in kernels_of(bound, unit, name)]
                    seen |= shown


BY_HAND = """
@placed(version=1)
def by_hand(memory: pointer(u8), n: i64):
    Scales = tensor(memory, f8e8m0, [64, 4, 2], [8, 2, 1])
    a = tile(ub, f32, [64, 64], ND)
    places = tile(ub, i32, [64, 64], ND)
    staged = tile(l1, f16, [64, 64], NZ)
    pairs = tile(l1, f8e8m0, [64, 2], ZZ)
    left = tile(l0a, f16, [64, 64], {left})
    right = tile(l0b, f16, [64, 64], ZN)
    total = tile(l0c, f32, [64, 64], NZ)
    slots = array(i64, 4)
    with cube:
        matmul(total.at(0), left.at(0, 64, 0), right.at(0, 0, 64))
        fillpad(staged.at(0), staged.at(0, 7, 9), f16(0.0))
        {on_the_950}
    with vector:
        v: f32 = cast(n, f32)
        for i in range(0, 8, n):
            slots[i] = n // i + n % i + n / i + rem(n, i) + abs(n)
        v = pow(exp(v), log(v)) + sqrt(v)
        take(a.at(0), a.at(0), places.at(16384))
        printf(v, n, cast(n, u8), format='%f %d %u')
        setval(a.at(0, 1, 1), cast(bitcast(cast(n, i16), bf16), f32))
"""
SCALES = "load_scales(pairs.at(0), {}, {}, axis=1)".format(
    *(f"Scales[0, 1, {half}].window((64, 0, 1), (1, 1, 1))" for half in (0, 1))
)


def by_hand(chip):
    left, on_the_950 = ("NZ", SCALES) if chip.arch is Arch.A5 else ("ZZ", "")
    return [sources_of(ir.parse(BY_HAND.format(left=left, on_the_950=on_the_950)), chip)]


def translation_unit(all_sources, unit):
    """One text with the kernels that have code for a kind of core, each under its own names."""
    parts = []
    for number, text in enumerate(sources.files["kernel.cpp"] for sources in all_sources):
        if re.search(rf"if defined\(__DAV_{unit}__\)$", text.partition("AICORE")[2], re.M):
            entry = re.search(r"AICORE void (\w+)", text)[1]
            names = dict.fromkeys([entry, *re.findall(r"simt::(\w+)>", text)])
            parts += [*(f"#define {name} {name}_{number}" for name in names), f'#line 1 "{entry}"', text]
            parts += [f"#undef {name}" for name in names]
    return "\n".join(parts)
