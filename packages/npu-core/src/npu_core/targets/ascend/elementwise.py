"""Elementwise instructions: on the vector unit where it can reach their operands, and otherwise on the scalar unit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from string import Template

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, Layout
from npu_core.ops import cpp
from npu_core.ops.pto.tiles import BY_ELEMENT, SCRATCH_BYTES, is_aligned
from npu_core.targets.ascend.scalars import NoScalarFormError, converted, element_type
from npu_core.targets.ascend.words import CoreCode, Words

_PIECE_COLUMNS = 32
"""This many elements fill whole blocks, whatever their dtype."""
_STAGING_SLOTS = 4


def write_elementwise(core: CoreCode, step: Step, bound: ops.Bound, code: str, words: Words) -> None:
    writer = _Elementwise(core, step, bound, code, words)
    tiles = [tile for _, tile in bound.memory() if isinstance(tile, ir.Tile)]
    unaligned = [tile for tile in tiles if not is_aligned(tile)]
    is_misaligned = any(ir.static(tile.row) is not None and ir.static(tile.col) is not None for tile in unaligned)
    if code == BY_ELEMENT or is_misaligned or not all(map(_suits_vectors, bound.arguments)):
        writer.scalar()
    elif not unaligned:
        writer.vector()
    else:
        names = ", ".join(map(words.window, unaligned))
        words.declare()
        with writer.scope(f"if (npu::aligned({names}))"):
            writer.vector()
        core.out.lines.pop()
        with writer.scope("} else"):
            writer.scalar()


def _suits_vectors(argument: ops.Argument) -> bool:
    value, tile = argument.value, argument.window
    is_column = isinstance(value, ir.Broadcast) and value.axis == 1
    layouts = (Layout.ND, Layout.DN) if is_column else (Layout.ND,)
    return not isinstance(tile, ir.Tile) or tile.type.layout in layouts


class _Elementwise:
    def __init__(self, core: CoreCode, step: Step, bound: ops.Bound, code: str, words: Words) -> None:
        self._core, self._step, self._bound, self._code, self._words = core, step, bound, code, words
        self._wanted = set(Template(code).get_identifiers())
        self._tiles = {argument.port.name: words.tile(argument.port.name) for argument, _ in bound.memory()}

    @contextlib.contextmanager
    def scope(self, head: str) -> Iterator[None]:
        outer, given = dict(self._core.declared), dict(self._words.given)
        with self._core.out.braces(head):
            yield
        self._core.declared, self._words.given = outer, given

    def vector(self) -> None:
        words, (written, *read) = self._words, self._step.uses
        overlaps = "fresh" in self._wanted and any(written.overlaps(use) for use in read)
        if not overlaps and "work" not in self._wanted:
            words.given |= {"fresh": words["dst"]} if "fresh" in self._wanted else {}
            text = words.fill_in(self._code)
            words.declare()
            self._core.out.add(words.fenced(f"{text};"))
            return
        whole_tiles = {port: words[port] for port in self._tiles}
        with self._pieces(SCRATCH_BYTES // 2) as slot:
            for port, tile in self._tiles.items():
                is_column = isinstance(self._bound.get(port), ir.Broadcast)
                method = "of_mask" if tile.dtype is DType.MASK and self._bound.dtype is not DType.MASK else "of"
                self._define_word(port, f"piece.{'of_column' if is_column else method}({whole_tiles[port]})")
            if "work" in self._wanted:
                self._define_word("work", slot.format(words["T"], 0))
            if overlaps:
                self._define_word("fresh", slot.format(words["T_dst"], 1))
            else:
                words.given["fresh"] = words["dst"]
            self._write_instruction()
            if overlaps:
                self._core.out.add(f"npu::vector_barrier(); npu::copy({words['dst']}, {words['fresh']});")

    def scalar(self) -> None:
        try:
            value = self._element()
        except NoScalarFormError:
            self._staged()
            return
        target, shape = self._place("dst"), ", ".join(map(self._core.spell, self._tiles["dst"].shape))
        self._words.declare()
        setter = "set_bit" if self._tiles["dst"].dtype is DType.MASK else "set"
        self._core.out.add(f"for (npu::Sweep at({shape}); at.next();) npu::{setter}({target}, {value});")

    def _staged(self) -> None:
        """Run a function that only the vector unit has, on aligned copies that the scalar unit makes."""
        words, out = self._words, self._core.out
        is_plain = all(a.value.dtype.bits >= 8 and not isinstance(a.value, ir.Broadcast) for a in self._bound.arguments)
        if self._code == BY_ELEMENT or not is_plain or len(self._tiles) >= _STAGING_SLOTS or "tmp" in self._wanted:
            raise NoSpellingError("its tiles must all be ND, and start on blocks")
        whole_tiles = {port: words[port] for port in self._tiles}
        with self._pieces(SCRATCH_BYTES // _STAGING_SLOTS) as slot:
            for index, port in enumerate(self._tiles):
                self._define_word(port, slot.format(words[f"T_{port}"], index))
                if port != "dst":
                    out.add(f"piece.take({words[port]}, {whole_tiles[port]});")
            if "work" in self._wanted:
                self._define_word("work", slot.format(words["T"], _STAGING_SLOTS - 1))
            words.given["fresh"] = words["dst"]
            self._write_instruction()
            out.add(f"piece.give({whole_tiles['dst']}, {words['dst']});")

    @contextlib.contextmanager
    def _pieces(self, slot_bytes: int) -> Iterator[str]:
        """A loop over pieces that each fit a slot of the scratch tile. It gives the pattern of a tile in a slot."""
        words, out = self._words, self._core.out
        is_comparison = self._tiles["dst"].dtype is DType.MASK and self._bound.dtype is not DType.MASK
        lead = self._tiles["a" if is_comparison else "dst"]
        room = slot_bytes // max(tile.dtype.bytes_for(1) for tile in self._tiles.values())
        longest = -(-lead.type.cols // 8) if lead.dtype is DType.MASK else ir.static(lead.cols) or lead.type.cols
        cols = min(ir.round_up(longest, _PIECE_COLUMNS), room)
        rows = min(ir.static(lead.rows) or lead.type.rows, room // cols)
        name, tmp = words.window(lead), words["tmp"]
        words.declare()
        out.add("npu::take_scratch();")
        with self.scope(f"for (npu::Pieces<{rows}, {cols}> piece({name}); piece.next();)"):
            yield f"piece.scratch<{{}}>({tmp}, {{}} * {slot_bytes})"

    def _define_word(self, word: str, value: str) -> None:
        name = self._words.given[word] = self._core.spell.names.fresh(f"{word}_piece")
        self._words.given[f"bits_{word}"] = name
        self._core.out.add(f"auto {name} = {value};")

    def _write_instruction(self) -> None:
        text = self._words.fill_in(self._code)
        self._words.declare()
        self._core.out.add(f"{text};")

    def _place(self, port: str) -> str:
        """A tile and the coordinates in it of the element `at`. A mask's bits run along its lines."""
        value, tile = self._bound.get(port), self._tiles[port]
        place = ["at.row", "at.col"]
        if isinstance(value, ir.Broadcast):
            place[value.axis] = "0"
        if tile.dtype is DType.MASK and tile.type.layout is Layout.DN:
            tile, place = tile.transposed(), place[::-1]
        return ", ".join([self._words.window(tile), *place])

    def _element(self) -> str:
        """The result for the element `at`."""
        bound, spell, op = self._bound, self._core.spell, self._bound.call.op
        result = self._tiles["dst"].dtype
        args: list[ir.Expr] = []
        for argument in bound.arguments[1:]:
            port, dtype = argument.port.name, argument.value.dtype
            if isinstance(argument.value, ir.Expr):
                args.append(argument.value)
                continue
            if dtype.is_coded:
                raise NoScalarFormError(f"the scalar unit has no {element_type(dtype)}")
            args.append(placeholder := ir.Var(f"the element of {port}", DType.BOOL if dtype is DType.MASK else dtype))
            read = f"npu::{'get_bit' if dtype is DType.MASK else 'get'}({self._place(port)})"
            spell.substitutions[placeholder] = f"bool({read})" if dtype is DType.BOOL else read
        if result.is_coded:
            raise NoScalarFormError(f"the scalar unit has no {element_type(result)}")
        match op:
            case "fill" | "broadcast":
                return spell(args[0])
            case "iota":
                spell.substitutions[index := ir.Var("the index")] = "at.col" if bound.attributes["axis"] else "at.row"
                return spell(args[0] + ir.cast(index, result))
            case "cast":
                mode, saturates = str(bound.attributes["mode"]), bool(bound.attributes["saturate"])
                return converted(spell(args[0]), args[0].dtype, result, mode, saturates)
            case "bitcast":
                return spell(ir.bitcast(args[0], result))
            case "div" | "rem" if result.is_integer:
                function = "quotient" if op == "div" else "remainder"
                return f"npu::{function}<{cpp.scalar_type(result)}>({', '.join(map(spell, args))})"
        return spell(ir.Apply(op, tuple(args), DType.BOOL if result is DType.MASK else result))
