"""Chooses how a call is written: its spelling, the unit that does the work, and the scratch memory that it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from string import Template

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.chips import FRACTAL_ROWS, VECTOR_BYTES, Chip, Space
from npu_core.ir import DType, Layout
from npu_core.ops.pto.tiles import BY_ELEMENT, SCRATCH_BYTES, is_aligned
from npu_core.targets.ascend import TARGET, windows
from npu_core.targets.ascend.scalars import SLOW_FUNCTIONS, has_scalar_form


@dataclass(frozen=True)
class Form:
    step: Step
    bound: ops.Bound
    """The call, with its windows as PTO takes them."""
    code: str

    @property
    def words(self) -> set[str]:
        return set(Template(self.code).get_identifiers())

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.bound.instruction.meaning, ops.Lanes) and self.bound.window("dst").space is Space.UB

    @property
    def unaligned(self) -> list[ir.Tile]:
        """The operands in UB that may start inside a block, where the vector unit cannot."""
        tiles = (tile for _, tile in self.bound.memory() if isinstance(tile, ir.Tile) and tile.space is Space.UB)
        return [tile for tile in tiles if not is_aligned(tile)]

    @property
    def may_use_vectors(self) -> bool:
        """Whether the vector unit may be able to do an elementwise call where its operands lie."""
        is_misaligned = any(None not in (ir.static(tile.row), ir.static(tile.col)) for tile in self.unaligned)
        return self.code != BY_ELEMENT and not is_misaligned and all(map(_suits_vectors, self.bound.arguments))

    @property
    def may_need_scalars(self) -> bool:
        return not self.may_use_vectors or bool(self.unaligned)

    @property
    def overwrites_source(self) -> bool:
        """Whether `$fresh` cannot be the destination itself."""
        written, *read = self.step.uses
        return "fresh" in self.words and any(written.overlaps(use) for use in read)

    @property
    def goes_in_pieces(self) -> bool:
        """Whether the vector unit needs temporaries in the shape of the result, which must then fit the scratch."""
        return self.overwrites_source or "work" in self.words

    @property
    def is_staged(self) -> bool:
        """Whether operands that the vector unit cannot reach are copied to the scratch for it."""
        op, values = self.bound.call.op, [argument.value for argument in self.bound.arguments]
        is_wanted = op in SLOW_FUNCTIONS or not has_scalar_form(op) or any(value.dtype.is_coded for value in values)
        is_plain = all(value.dtype.bits >= 8 and not isinstance(value, ir.Broadcast) for value in values)
        has_slots = len(list(self.bound.memory())) < STAGING_SLOTS and "tmp" not in self.words
        return is_wanted and is_plain and has_slots and self.code != BY_ELEMENT

    def scratch(self) -> dict[str, ir.TileType]:
        """The scratch tiles that it needs, by their words."""
        words = self.words
        if self.is_elementwise:
            is_staged = self.may_need_scalars and self.is_staged
            words = words if self.may_use_vectors or is_staged else set()
            if is_staged or (self.may_use_vectors and self.goes_in_pieces):
                words |= {"tmp"}
        bound = self.bound
        own = words - {argument.port.name for argument in bound.arguments} - bound.attributes.keys()
        return {word: scratch_type(word, bound) for word in SCRATCH_WORDS if word in own}


STAGING_SLOTS = 4
SCRATCH_WORDS = ("tmp", "block", "zeros")


def form_of(step: Step, chip: Chip) -> Form:
    assert step.bound is not None
    bound = _by_rows(step.bound)
    return Form(step, bound, ops.spell(bound, chip, TARGET))


def scratch_type(word: str, bound: ops.Bound) -> ir.TileType:
    if word == "tmp":
        return ir.TileType(Space.UB, DType.U8, 1, SCRATCH_BYTES)
    if word == "block":
        dtype = bound.dtype or DType.U8
        return ir.TileType(Space.UB, dtype, 1, VECTOR_BYTES // dtype.bytes_for(1))
    factor, result = bound.window("lhs").dtype, bound.window("dst")
    assert isinstance(result, ir.Tile)
    lines = ir.round_up(max(result.type.rows, result.type.cols), FRACTAL_ROWS)
    return ir.TileType(Space.L1, factor, lines, max(FRACTAL_ROWS, 8 * ir.BLOCK_BYTES // factor.bits), Layout.NZ)


def _suits_vectors(argument: ops.Argument) -> bool:
    value, tile = argument.value, argument.window
    is_column = isinstance(value, ir.Broadcast) and value.axis == 1
    layouts = (Layout.ND, Layout.DN) if is_column else (Layout.ND,)
    return not isinstance(tile, ir.Tile) or tile.type.layout in layouts


def _by_rows(bound: ops.Bound) -> ops.Bound:
    """The same call with canonical windows, and transposed all over if that makes its leading tile ND or NZ."""
    untransposed = _with_canonical_windows(bound, transpose=False)
    lead = ir.window_of(untransposed.get(bound.instruction.domain))
    is_by_columns = isinstance(lead, ir.Tile) and lead.type.layout in (Layout.DN, Layout.ZN)
    if lead is None or not (is_by_columns and lead.space in (Space.UB, Space.L1) and _can_transpose(bound)):
        return untransposed
    axis = {"axis": 1 - int(bound.attributes["axis"])} if "axis" in bound.attributes else {}
    return replace(_with_canonical_windows(untransposed, transpose=True), attributes={**bound.attributes, **axis})


def _can_transpose(bound: ops.Bound) -> bool:
    """Whether a call can be transposed. One that uses an element's row or column needs an `axis` to swap too."""
    meaning = bound.instruction.meaning
    if isinstance(meaning, ops.Lanes) and "axis" not in bound.attributes:
        code = meaning.code if isinstance(meaning.code, str) else meaning.code(bound)
        return {"row", "col"}.isdisjoint(Template(code).get_identifiers())
    return isinstance(meaning, ops.Lanes | ops.Fold | ops.Copy)


def _with_canonical_windows(bound: ops.Bound, transpose: bool) -> ops.Bound:
    arguments = (replace(argument, value=_canonical(argument.value, transpose)) for argument in bound.arguments)
    return replace(bound, arguments=tuple(arguments))


def _canonical(value: ir.Operand, transpose: bool) -> ir.Operand:
    if isinstance(value, ir.Expr | ir.Register):
        return value
    window = value.source if isinstance(value, ir.Broadcast) else value
    window = window.transposed() if transpose else window
    window = windows.canonical(window) if isinstance(window, ir.Tile) else window
    return ir.Broadcast(window, value.axis ^ transpose) if isinstance(value, ir.Broadcast) else window
