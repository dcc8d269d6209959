"""Scalar expressions and windows as C++."""

from __future__ import annotations

from string import Template

from npu_core import ir, ops
from npu_core.chips import Space
from npu_core.ops import cpp
from npu_core.targets.expressions import Expressions


class Scalars(Expressions):
    """Spells the values of one kernel. A fault in one is reported at the statement `site`."""

    def __init__(self, kernel: ir.Kernel, names: cpp.Identifiers) -> None:
        super().__init__(names)
        self.site = -1
        self.tile_specs: dict[str, str] = {}
        """The declaration of each tile that has been spelled, by its C++ name."""
        self.definitions: list[str] = []
        """The lines of the functions that spelled values call."""
        self.pointers = kernel.pointers

    def window(self, window: ir.Window, is_written: bool) -> str:
        """The call that makes a window and checks its bounds, which in GM are tighter for one that is written."""
        return self._tile(window) if isinstance(window, ir.Tile) else self._view(window, is_written)

    def _tile(self, tile: ir.Tile) -> str:
        kind = tile.type
        spec = self.names.of((tile.name, kind), f"{tile.name}_tile")
        fields = (cpp.string(tile.name), f"npu::Space::{kind.space}", f"npu::Layout::{kind.layout}")
        numbers = (kind.dtype.bits, kind.rows, kind.cols, kind.pitch, kind.block)
        self.tile_specs[spec] = f"constexpr npu::TileSpec {spec}{{{', '.join(map(str, (*fields, *numbers)))}}};"
        args = [*map(self, (tile.address, tile.rows, tile.cols, tile.row, tile.col))]
        args += ["-1" if tile.pitch is None else self(tile.pitch), str(-1 if tile.subblock is None else tile.subblock)]
        for default in ("-1", "-1", "0", "0"):
            if args[-1] != default:
                break
            args.pop()
        return f"core.tile({self.site}, {spec}, {', '.join(args)})"

    def _view(self, view: ir.View, is_written: bool) -> str:
        tensor = view.base
        assert isinstance(tensor, ir.Tensor), "the verifier allows no buffer in a placed kernel"
        axes = [[*map(self._index, axis)] for axis in zip(tensor.shape, tensor.strides, view.offsets, strict=True)]
        if tensor.block:
            axes[-1].append(str(tensor.block))
        extents = ", ".join(f"{{{', '.join(axis)}}}" for axis in axes) or "{1, 0, 0}"
        place = f"{self.pointers.index(tensor.pointer)}, {tensor.dtype.bits}, {self(tensor.offset)}"
        use = ", npu::Use::write" if is_written else ""
        return f"core.view({self.site}, {place}, {{{extents}}}, {self._dims(view)}{use})"

    def _dims(self, view: ir.View) -> str:
        return ", ".join(
            f"{{{self._index(dim.size)}, {-1 if dim.axis is None else dim.axis}, {self._index(dim.step)}}}"
            for dim in view.dims
        )

    def _builtin(self, name: str) -> str:
        return f"core.{name}"

    def _checked(self, function: str, args: list[str]) -> str:
        return f"{function}({', '.join([str(self.site), *args])})"

    def _by_instruction(self, node: ir.Apply, args: list[str]) -> str:
        """Use the instruction's own meaning, and take one lane of the result."""
        source, result = node.args[-1].dtype, cpp.lane_type(node.dtype)
        tiles = [ir.Tile.whole("", ir.TileType(Space.UB, value.dtype, 1, 1), 0) for value in (node, *node.args)]
        truncates = node.op == "cast" and source.is_float and not node.dtype.is_float
        bound = ops.bind(ir.call(node.op, *tiles, mode="trunc") if truncates else ir.call(node.op, *tiles))
        words = type_words(bound)
        for argument, text in zip(bound.arguments[1:], args, strict=True):
            kind = cpp.lane_type(argument.value.dtype)
            words[f"held_{argument.port.name}"] = held = f"npu::splat<{kind}>({text})"
            words[argument.port.name] = f"{kind}::widen({held})"
        assert isinstance(bound.instruction.meaning, ops.Lanes), "the verifier allows only elementwise instructions"
        return f"npu::first<{result}>({result}::narrow({fill_in(bound.instruction.meaning.code, bound, words)}))"


def type_words(bound: ops.Bound) -> dict[str, str]:
    """What `$T` and `$T_port` stand for in an instruction's code, and its attributes."""
    words = {name: cpp.literal(value) for name, value in bound.attributes.items()}
    words |= {f"T_{argument.port.name}": cpp.lane_type(argument.value.dtype) for argument in bound.arguments}
    return words | ({} if bound.dtype is None else {"T": cpp.lane_type(bound.dtype)})


def fill_in(code: ops.Code, bound: ops.Bound, words: dict[str, str]) -> str:
    return Template(code if isinstance(code, str) else code(bound)).substitute(words)
