"""The verifiers of all levels. They refuse what is malformed, and what the chip cannot do, at the user's line."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from npu_core import ir, ops
from npu_core.analysis.units import is_one_program, unit_of
from npu_core.chips import MAX_SIMT_THREADS, Chip, Space
from npu_core.errors import InvalidKernelError, UnsupportedError, attach_location
from npu_core.ops.cube import is_staged_by_pass
from npu_core.passes.verify_call import check_call, check_region, check_tensor, check_window
from npu_core.passes.verify_reference import check_reference

MAX_ARRAY_BYTES = 256 * 1024
_REDUCTIONS = ("sum", "prod", "max", "min")
_BITWISE = ("and", "or", "xor", "not", "shl", "shr")
_OF_BOOLS = ("and", "or", "xor", "not", "min", "max", "select", "cast", "bitcast", *ir.COMPARISONS)


def verify(kernel: ir.Kernel, chip: Chip) -> None:
    """Check a kernel at its own level."""
    with attach_location(kernel.location):
        _Verifier(kernel, chip).run()


@dataclass(frozen=True)
class _Place:
    unit: ir.Unit | None = None
    in_section: bool = False
    in_loop: bool = False
    in_region: bool = False
    unit_region: ir.VectorFunction | ir.Threads | None = None


class _Verifier:
    def __init__(self, kernel: ir.Kernel, chip: Chip) -> None:
        self._kernel, self._chip = kernel, chip
        self._constants = set(kernel.scalar_params)
        self._known = set(self._constants)
        self._pointers = set(kernel.pointers)
        self._named: dict[str, ir.Node] = {}
        self._is_reference = kernel.level is ir.Level.REFERENCE
        self._is_one_program = is_one_program(kernel)

    def run(self) -> None:
        kernel = self._kernel
        names = [param.name for param in kernel.params] + [workspace.pointer.name for workspace in kernel.workspaces]
        if len(set(names)) < len(names):
            raise InvalidKernelError(f"two parameters of `{kernel.name}` have the same name")
        for assignment in kernel.tiling:
            if (target := assignment.target) in self._constants:
                raise InvalidKernelError(f"the parameter `{target.name}` is assigned", location=assignment.location)
            self._check_on_host(assignment.value, target.dtype)
            self._known.add(target)
        for size in (kernel.block_dim, *(workspace.size for workspace in kernel.workspaces)):
            self._check_on_host(size, None)
        self._constants = set(self._known)
        self._known |= ir.assigned(kernel.body)
        units = ir.units(kernel)
        self._check_block(kernel.body, _Place(next(iter(units)) if len(units) == 1 else None))
        if kernel.user_sync is not None:
            self._check_user_sync(kernel.user_sync)
        if self._is_reference:
            check_reference(kernel, self._constants)
        arrays = [node for node in self._named.values() if isinstance(node, ir.Array)]
        if sum(max(array.dtype.bytes_for(array.length), array.length) for array in arrays) > MAX_ARRAY_BYTES:
            raise InvalidKernelError(f"the scalar arrays of `{kernel.name}` take more than {MAX_ARRAY_BYTES} bytes")

    def _check_user_sync(self, user_sync: ir.UserSync) -> None:
        if self._kernel.level is not ir.Level.LOGICAL:
            raise InvalidKernelError(f"a {self._kernel.level} kernel has no `user_sync`, since no pass adds sync to it")
        known = {pointer.name for pointer in self._pointers}
        known |= {name for name, node in self._named.items() if isinstance(node, ir.Buffer)}
        names = Counter(name for group in user_sync.groups for name in group)
        if not names:
            raise InvalidKernelError("`user_sync` names no pointer or buffer")
        for name, count in names.items():
            if name not in known:
                raise InvalidKernelError(f"`user_sync` names `{name}`, which is no pointer or buffer of the kernel")
            if count > 1:
                raise InvalidKernelError(f"`user_sync` names `{name}` more than once")

    def _check_on_host(self, value: ir.Expr, dtype: ir.DType | None) -> None:
        if any(isinstance(node, ir.Builtin | ir.Element) for node in ir.find(value, ir.Expr)):
            raise InvalidKernelError(f"the host cannot work out `{ir.to_text(value)}`")
        self._check_values(value, _Place())
        _expect(value, dtype)

    def _check_block(self, block: ir.Block, place: _Place) -> None:
        for statement in block:
            with attach_location(statement.location):
                inner = self._check_statement(statement, place)
            for body in ir.blocks_of(statement):
                self._check_block(body, inner)

    def _check_statement(self, statement: ir.Statement, place: _Place) -> _Place:
        """Check one statement, and give the place of those inside it."""
        kind = type(statement).__name__
        if place.in_region and not isinstance(statement, ir.Assign | ir.Store | ir.Reduce):
            raise InvalidKernelError(f"a region of per-element code cannot hold a `{kind}`")
        if self._is_one_program:
            place = replace(place, unit=unit_of(statement))
            _check_one_unit(statement)
        head = ir.without_blocks(statement)
        self._check_values(head, place)
        for var in ir.assigned((head,)) & self._constants:
            raise InvalidKernelError(f"`{var.name}` comes from the host, and cannot be assigned")
        match statement:
            case ir.Assign(target, value):
                _expect(value, target.dtype)
            case ir.Call():
                check_call(bound := ops.bind(statement), self._chip, self._kernel.level, place.unit)
                check_region(bound, place.unit_region)
            case ir.Return() | ir.Section() | ir.VectorFunction() | ir.Threads() if place.unit_region:
                raise InvalidKernelError(f"a `{type(place.unit_region).__name__}` cannot hold a `{kind}`")
            case ir.VectorFunction() | ir.Threads() if self._kernel.level is ir.Level.PLACED:
                self._check_unit_region(statement, place)
                return replace(place, unit_region=statement, in_loop=False)
            case ir.VectorFunction():
                raise InvalidKernelError("only a placed kernel can hold a `VectorFunction`")
            case ir.For(var, start, stop, step):
                for value in (var, start, stop, step):
                    _expect(value, None)
                if ir.static(step) == 0:
                    raise InvalidKernelError("the step of this loop is zero")
                return replace(place, in_loop=True)
            case ir.While(condition) | ir.If(condition):
                _expect(condition, ir.DType.BOOL)
                return replace(place, in_loop=place.in_loop or isinstance(statement, ir.While))
            case ir.Break() | ir.Continue() if not place.in_loop:
                raise InvalidKernelError(f"`{kind.lower()}` is outside any loop")
            case ir.Section(unit):
                if place.in_section and place.unit is not unit:
                    raise InvalidKernelError(f"a {unit} section inside a {place.unit} section would never run")
                return replace(place, unit=unit, in_section=True)
            case ir.Parallel(axes):
                self._check_parallel(axes, place)
                return replace(place, in_region=not self._is_reference, in_loop=False)
            case ir.Atomic() | ir.Threads() | ir.Barrier() if not self._is_reference:
                raise InvalidKernelError(f"only a kernel of the reference level can hold `{kind}`")
            case ir.Threads() | ir.Barrier():
                return replace(place, in_loop=False)
            case ir.Atomic(op, base, indices, value, mask, result):
                self._check_element(element := ir.Element(base, indices, mask), place)
                _check_apply(ir.Apply(op, (element, value), base.dtype), False)
                for operand in (value, ir.apply(op, element, element), result or value):
                    _expect(operand, base.dtype)
            case ir.Store(base, indices, value, mask):
                self._check_element(element := ir.Element(base, indices, mask), place)
                _expect(value, element.dtype)
            case ir.Reduce(base, indices, value, op):
                if not place.in_region or op not in _REDUCTIONS:
                    raise InvalidKernelError(f"a reduction stands in a region, and is one of {', '.join(_REDUCTIONS)}")
                self._check_element(ir.Element(base, indices), place)
                _expect(value, base.dtype)
        return place

    def _check_parallel(self, axes: tuple[ir.Axis, ...], place: _Place) -> None:
        if self._kernel.level is ir.Level.PLACED:
            raise InvalidKernelError("a placed kernel has no per-element code")
        if place.unit is not ir.Unit.VECTOR:
            raise InvalidKernelError("per-element code runs on vector cores", kind="WRONG_SECTION")
        for axis in axes:
            _expect(axis.extent, None)
            if axis.capacity < 1 or not 0 <= (ir.static(axis.extent) or 0) <= axis.capacity:
                raise InvalidKernelError(
                    f"the extent of `{axis.var.name}` is not from 0 to its capacity {axis.capacity}"
                )

    def _check_unit_region(self, region: ir.VectorFunction | ir.Threads, place: _Place) -> None:
        what = "SIMT threads" if isinstance(region, ir.Threads) else "vector functions"
        if not self._chip.has_vector_regions:
            raise UnsupportedError(f"the {self._chip.name} has no {what}", hint="they need an Ascend950")
        if place.unit is not ir.Unit.VECTOR:
            raise InvalidKernelError(f"{what} run on vector cores", kind="WRONG_SECTION")
        if isinstance(region, ir.Threads) and not 1 <= region.count <= MAX_SIMT_THREADS:
            raise InvalidKernelError(f"a core runs from 1 to {MAX_SIMT_THREADS} threads, not {region.count}")

    def _check_values(self, tree: ir.Node, place: _Place) -> None:
        for node in ir.find(tree, ir.Node):
            if isinstance(node, ir.Var | ir.Pointer | ir.Buffer | ir.Array):
                self._check_name(node)
            elif isinstance(node, ir.Apply):
                _check_apply(node, place.in_region)
            elif isinstance(node, ir.Element):
                self._check_element(node, place)
            elif isinstance(node, ir.Tensor):
                check_tensor(node, self._kernel.level)
            elif isinstance(node, ir.View | ir.Tile):
                check_window(node, self._chip, self._kernel.level)

    def _check_name(self, node: ir.Var | ir.Pointer | ir.Buffer | ir.Array) -> None:
        if self._named.setdefault(node.name, node) != node:
            raise InvalidKernelError(f"`{node.name}` names two different things")
        match node:
            case ir.Var() if node not in self._known:
                raise InvalidKernelError(f"nothing gives `{node.name}` a value")
            case ir.Pointer() if node not in self._pointers:
                raise InvalidKernelError(f"`{node.name}` is not a parameter or a workspace")
            case ir.Buffer() if self._kernel.level is ir.Level.PLACED:
                raise InvalidKernelError(f"the buffer `{node.name}` has no address in a placed kernel")
            case ir.Buffer(shape=shape) if min(shape, default=1) < 1:
                raise InvalidKernelError(f"the buffer `{node.name}` must have sizes of 1 or more")
            case ir.Buffer(space=Space.GM, at=at) if at is not None or self._is_reference:
                raise InvalidKernelError(f"the buffer `{node.name}` is in GM, which needs a logical kernel and no `at`")
            case ir.Buffer(at=ir.Buffer(space=Space.GM) as owner):
                raise InvalidKernelError(f"the buffer `{node.name}` cannot share the bytes of `{owner.name}` in GM")
            case ir.Buffer(at=at) if at is not None and self._is_reference:
                raise InvalidKernelError(f"the buffer `{node.name}` cannot be given a place in a reference kernel")
            case ir.Array(length=length) if length < 1:
                raise InvalidKernelError(f"the array `{node.name}` is empty")

    def _check_element(self, element: ir.Element, place: _Place) -> None:
        base = element.base
        if not (place.in_region or self._is_reference) and not (isinstance(base, ir.Array) and element.mask is None):
            raise InvalidKernelError(f"`{base.name}` is indexed outside a region", hint="use `getval` or `setval`")
        if len(element.indices) != base.rank:
            raise InvalidKernelError(f"`{base.name}` has {base.rank} axes, but {len(element.indices)} indices")
        for index in element.indices:
            _expect(index, None)
        if element.mask is not None:
            _expect(element.mask, ir.DType.BOOL)


def _check_one_unit(statement: ir.Statement) -> None:
    """The passes that split one program order its cores only through GM."""
    if isinstance(statement, ir.Call) and unit_of(statement) is ir.Unit.CUBE and not is_staged_by_pass(statement):
        for view in (view for view in ir.find(statement, ir.View) if view.space is Space.UB):
            raise InvalidKernelError(
                f"`{statement.op}` cannot pass `{view.name}` between the two kinds of core without sections",
                hint="pass the tile through a buffer in GM",
                kind="WRONG_SPACE",
            )


def _expect(value: ir.Expr, dtype: ir.DType | None) -> None:
    """`None` stands for any integer."""
    if not (value.dtype.is_integer if dtype is None else value.dtype is dtype):
        raise InvalidKernelError(f"`{ir.to_text(value)}` is {value.dtype}, where {dtype or 'an integer'} is needed")


def _check_apply(node: ir.Apply, in_region: bool) -> None:
    instruction, dtype = ops.lookup(node.op), node.args[-1].dtype
    if not instruction.is_elementwise or len(node.args) != len(instruction.ports) - 1:
        raise InvalidKernelError(f"`{node.op}` is not a function of {len(node.args)} values")
    if node.op == "select":
        _expect(node.args[0], ir.DType.BOOL)
    if node.op == "bitcast" and node.dtype.bits != dtype.bits:
        raise InvalidKernelError(f"`bitcast` from {dtype} to {node.dtype} changes the width")
    declared = [found for dtypes in (instruction.dtypes or {}).values() for found in dtypes]
    only_floats = bool(declared) and all(found.is_float for found in declared)
    if (
        (dtype.is_float and node.op in _BITWISE)
        or (only_floats and not dtype.is_float and not (in_region and node.op in ("floor", "ceil", "trunc", "round")))
        or (dtype is ir.DType.BOOL and not in_region and node.op not in _OF_BOOLS)
    ):
        raise InvalidKernelError(f"`{node.op}` does not take {dtype}", hint="cast the operands first")
