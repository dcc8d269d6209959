"""Elementwise instructions: on the vector unit where it can reach their operands, and otherwise on the scalar unit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npu_core import ir
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, Layout
from npu_core.ops import cpp
from npu_core.ops.pto.tiles import SCRATCH_BYTES
from npu_core.targets.ascend.forms import STAGING_SLOTS, Form
from npu_core.targets.ascend.scalars import converted, has_scalar_form
from npu_core.targets.ascend.words import CoreCode, Words

_PIECE_COLUMNS = 32
"""This many elements fill whole blocks, whatever their dtype."""


def write_elementwise(core: CoreCode, form: Form, words: Words) -> None:
    writer = _Elementwise(core, form, words)
    if not form.may_use_vectors:
        writer.scalar()
    elif not form.may_need_scalars:
        writer.vector()
    else:
        names = ", ".join(map(words.window, form.unaligned))
        words.declare()
        with writer.scope(f"if (npu::aligned({names}))"):
            writer.vector()
        core.out.lines.pop()
        with writer.scope("} else"):
            writer.scalar()


class _Elementwise:
    def __init__(self, core: CoreCode, form: Form, words: Words) -> None:
        self._core, self._form, self._bound, self._words = core, form, form.bound, words
        self._wanted = form.words
        self._tiles = {argument.port.name: words.tile(argument.port.name) for argument, _ in form.bound.memory()}

    @contextlib.contextmanager
    def scope(self, head: str) -> Iterator[None]:
        outer, given = dict(self._core.declared), dict(self._words.given)
        with self._core.out.braces(head):
            yield
        self._core.declared, self._words.given = outer, given

    def vector(self) -> None:
        words, overlaps = self._words, self._form.overwrites_source
        if not self._form.goes_in_pieces:
            words.given |= {"fresh": words["dst"]} if "fresh" in self._wanted else {}
            self._write_instruction()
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
        if self._form.is_staged:
            self._staged()
            return
        if not has_scalar_form(self._bound.call.op) or any(tile.dtype.is_coded for tile in self._tiles.values()):
            raise NoSpellingError("its tiles must all be ND, and start on blocks")
        value = self._element()
        target, shape = self._place("dst"), ", ".join(map(self._core.spell, self._tiles["dst"].shape))
        self._words.declare()
        setter = "set_bit" if self._tiles["dst"].dtype is DType.MASK else "set"
        self._core.out.add(f"for (npu::Sweep at({shape}); at.next();) npu::{setter}({target}, {value});")

    def _staged(self) -> None:
        """Run it on the vector unit, on aligned copies that the scalar unit makes."""
        words, out = self._words, self._core.out
        whole_tiles = {port: words[port] for port in self._tiles}
        with self._pieces(SCRATCH_BYTES // STAGING_SLOTS) as slot:
            for index, port in enumerate(self._tiles):
                self._define_word(port, slot.format(words[f"T_{port}"], index))
                if port != "dst":
                    out.add(f"piece.take({words[port]}, {whole_tiles[port]});")
            if "work" in self._wanted:
                self._define_word("work", slot.format(words["T"], STAGING_SLOTS - 1))
            words.given["fresh"] = words["dst"]
            self._write_instruction()
            out.add(f"piece.give({whole_tiles['dst']}, {words['dst']});")

    @contextlib.contextmanager
    def _pieces(self, slot_bytes: int) -> Iterator[str]:
        """A loop over pieces that each fit a slot of the scratch tile. It gives the pattern of a tile in a slot."""
        words = self._words
        is_comparison = self._tiles["dst"].dtype is DType.MASK and self._bound.dtype is not DType.MASK
        lead = self._tiles["a" if is_comparison else "dst"]
        room = slot_bytes // max(tile.dtype.bytes_for(1) for tile in self._tiles.values())
        longest = -(-lead.type.cols // 8) if lead.dtype is DType.MASK else ir.static(lead.cols) or lead.type.cols
        cols = min(ir.round_up(longest, _PIECE_COLUMNS), room)
        rows = min(ir.static(lead.rows) or lead.type.rows, room // cols)
        name, tmp = words.window(lead), words["tmp"]
        words.declare()
        with self.scope(f"for (npu::Pieces<{rows}, {cols}> piece({name}); piece.next();)"):
            yield f"piece.scratch<{{}}>({tmp}, {{}} * {slot_bytes})"

    def _define_word(self, word: str, value: str) -> None:
        name = self._words.given[word] = self._core.spell.names.fresh(f"{word}_piece")
        self._words.given[f"bits_{word}"] = name
        self._core.out.add(f"auto {name} = {value};")

    def _write_instruction(self) -> None:
        text = self._words.fill_in(self._form.code)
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
            args.append(placeholder := ir.Var(f"the element of {port}", DType.BOOL if dtype is DType.MASK else dtype))
            read = f"npu::{'get_bit' if dtype is DType.MASK else 'get'}({self._place(port)})"
            spell.substitutions[placeholder] = f"bool({read})" if dtype is DType.BOOL else read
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
