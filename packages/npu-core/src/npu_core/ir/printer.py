"""Writes a kernel as text, in a subset of Python's syntax. `parser` reads it back."""

from __future__ import annotations

import json
import keyword
import math

from npu_core.chips import Pipe
from npu_core.diagnostics import Location
from npu_core.ir import expr as e
from npu_core.ir import memory as m
from npu_core.ir import statements as s
from npu_core.ir.dtypes import DType
from npu_core.ir.names import Names
from npu_core.ir.traversal import blocks_of, find, walk

TEXT_VERSION = 3
"""Version 2 adds `user_sync` and NZ tensors, and version 3 `is_value` and `private`.

A kernel is written in the oldest version that can hold it.
"""

INFIX = {
    "add": ("+", 2),
    "sub": ("-", 2),
    "mul": ("*", 3),
    "div": ("/", 3),
    "floordiv": ("//", 3),
    "mod": ("%", 3),
    "eq": ("==", 1),
    "ne": ("!=", 1),
    "lt": ("<", 1),
    "le": ("<=", 1),
    "gt": (">", 1),
    "ge": (">=", 1),
}
RESERVED = (*keyword.kwlist, "block_idx", "block_num", "subblock_idx", "subblock_num", "block_dim", "inf", "nan")


def to_text(node: e.Node, *, locations: bool = True) -> str:
    """The text form of a kernel, or of an expression or operand for a message."""
    printer = _Printer(locations)
    return printer.kernel(node) if isinstance(node, s.Kernel) else printer.value(node)


def _escape_keyword(op: str) -> str:
    return f"{op}_" if keyword.iskeyword(op) else op


class _Printer:
    def __init__(self, locations: bool) -> None:
        self._locations = locations
        self._names = Names(RESERVED)
        self._name_of: dict[object, str] = {}
        self._declarations: list[str] = []
        self._declared: set[e.Var] = set()
        self._lines: list[str] = []

    def kernel(self, kernel: s.Kernel) -> str:
        params = ", ".join(
            f"{self._name(p, p.name)}: {f'pointer({p.dtype})' if isinstance(p, m.Pointer) else p.dtype}"
            for p in kernel.params
        )
        for var in find((kernel.tiling, kernel.body), e.Var):
            self._name(var, var.name)
        self._declare_counters(kernel.body)
        self._line(1, "with host:")
        self._block(kernel.tiling, 2, may_be_empty=True)
        for workspace in kernel.workspaces:
            name = self._name(workspace.pointer, workspace.pointer.name)
            self._line(2, f"{name} = workspace({workspace.pointer.dtype}, {self.value(workspace.size)})")
        self._line(2, f"block_dim = {self.value(kernel.block_dim)}")
        self._block(kernel.body, 1, may_be_empty=True)
        name = Names(keyword.kwlist).fresh(kernel.name if kernel.name.isidentifier() else "kernel")
        renamed = "" if name == kernel.name else f", name={kernel.name!r}"
        has_layouts = any(isinstance(key, m.Tensor) and key.layout is not m.Layout.ND for key in self._name_of)
        has_values = any(isinstance(key, m.Buffer) and key.is_value for key in self._name_of)
        has_private = any(isinstance(one, s.For) and one.private for one in walk(kernel.body))
        version = 3 if has_values or has_private else 2 if kernel.user_sync is not None or has_layouts else 1
        head = [
            f"@{kernel.level}(version={version}{renamed}{self._user_sync(kernel.user_sync)})",
            f"def {name}({params}):{self._location_comment(kernel.location)}",
        ]
        return "\n".join([*head, *self._declarations, *self._lines, ""])

    def _user_sync(self, user_sync: s.UserSync | None) -> str:
        if user_sync is None:
            return ""
        # A buffer's declaration keeps its name, but a pointer is read back under the name that it has in the text.
        pointers = {key.name: name for key, name in self._name_of.items() if isinstance(key, m.Pointer)}
        groups = [[pointers.get(name, name) for name in group] for group in user_sync.groups]
        pipes = [pipe.value for pipe in Pipe if pipe in user_sync.within_pipes]
        barriers = True if len(pipes) == len(Pipe) else pipes
        text = f", user_sync={groups!r}" + (f", user_barriers={barriers!r}" if pipes else "")
        return text if user_sync.scalar_flags else text + ", user_scalar_flags=False"

    def _declare_counters(self, body: s.Block) -> None:
        """A loop's head has no room for the dtype of its counter."""
        for var in (loop.var for loop in find(body, e.Node) if isinstance(loop, s.For | s.Axis | s.Threads)):
            if var.dtype is not e.INDEX and var not in self._declared:
                self._declarations.append(f"    {self._target(var)}")

    def _name(self, key: object, wanted: str) -> str:
        if key not in self._name_of:
            self._name_of[key] = self._names.fresh(wanted if wanted.isidentifier() else "unnamed")
        return self._name_of[key]

    def _declare(self, key: object, wanted: str, kind: str, *args: str) -> str:
        if key not in self._name_of:
            name = self._name(key, wanted)
            if kind != "tensor" and name != wanted:
                args = (*args, f"name={wanted!r}")
            self._declarations.append(f"    {name} = {kind}({', '.join(args)})")
        return self._name_of[key]

    def _location_comment(self, location: Location | None) -> str:
        if location is None or not self._locations:
            return ""
        places = (
            f"{json.dumps(place.file)}:{place.line}"
            + ("" if place.column is None else f":{place.column}")
            + (f" in {json.dumps(place.function)}" if place.function else "")
            for place in location.chain()
        )
        return "  # at " + " from ".join(places)

    def _line(self, depth: int, text: str, location: Location | None = None) -> None:
        self._lines.append("    " * depth + text + self._location_comment(location))

    def _block(self, block: s.Block, depth: int, may_be_empty: bool = False) -> None:
        for statement in block:
            self._line(depth, self._head(statement), statement.location)
            if inner := blocks_of(statement):
                self._block(inner[0], depth + 1)
            if isinstance(statement, s.If) and statement.otherwise:
                self._line(depth, "else:")
                self._block(statement.otherwise, depth + 1)
        if not block and not may_be_empty:
            self._line(depth, "pass")

    def _target(self, var: e.Var) -> str:
        first = var not in self._declared
        self._declared.add(var)
        return self.value(var) + (f": {var.dtype}" if first and var.dtype is not e.INDEX else "")

    def _head(self, statement: s.Statement) -> str:
        match statement:
            case s.Assign(target, value):
                return f"{self._target(target)} = {self.value(value)}"
            case s.Call(op, operands, attributes, result):
                args = [*map(self.value, operands), *(f"{name}={value!r}" for name, value in attributes)]
                text = f"{_escape_keyword(op)}({', '.join(args)})"
                return text if result is None else f"{self._target(result)} = run.{text}"
            case s.For(var, start, stop, step, _, stages, private):
                bounds = self._list((start, stop) if step == e.ONE else (start, stop, step))
                bounds += "" if stages == 1 else f", stages={stages}"
                bounds += f", private={list(private)}" if private else ""
                return f"for {self.value(var)} in range({bounds}):"
            case s.Parallel(axes):
                extents = ", ".join(f"({self.value(axis.extent)}, {axis.capacity})" for axis in axes)
                return f"for {self._list(tuple(axis.var for axis in axes)) or '()'} in parallel({extents}):"
            case s.Threads(var, count, _, private):
                own = f", private=[{self._list(private)}]" if private else ""
                return f"for {self.value(var)} in threads({count}{own}):"
            case s.Barrier():
                return "with all_threads:"
            case s.VectorFunction():
                return "with vector_function:"
            case s.Atomic(op, base, indices, value, mask, result):
                text = f"atomic.{_escape_keyword(op)}({self._list((m.Element(base, indices, mask), value))})"
                return text if result is None else f"{self._target(result)} = {text}"
            case s.While(condition):
                return f"while {self.value(condition)}:"
            case s.If(condition):
                return f"if {self.value(condition)}:"
            case s.Section(unit):
                return f"with {unit}:"
            case s.Store(base, indices, value, mask, atomic):
                return f"{self.value(m.Element(base, indices, mask))} {'+=' if atomic else '='} {self.value(value)}"
            case s.Reduce(base, indices, value, op, accumulate):
                how = "accumulate" if accumulate else "reduce"
                return f"{self.value(m.Element(base, indices))} = {how}.{op}({self.value(value)})"
        return type(statement).__name__.lower()

    def _list(self, nodes: tuple[e.Node | None, ...]) -> str:
        return ", ".join(map(self.value, nodes))

    def value(self, node: e.Node | None, context: int = 0) -> str:
        match node:
            case e.Const(value, dtype):
                plain = dtype in (e.INDEX, DType.BOOL) or (dtype is DType.F32 and math.isfinite(value))
                return repr(value) if plain else f"{dtype}({value!r})"
            case e.Var(name) | m.Pointer(name):
                return self._name(node, name)
            case e.Builtin(name):
                return name
            case e.Apply(op, args) if op in INFIX:
                symbol, level = INFIX[op]
                text = f"{self.value(args[0], max(level, 2))} {symbol} {self.value(args[1], level + 1)}"
                return f"({text})" if level < context else text
            case e.Apply("cast" | "bitcast" as op, args, dtype):
                return f"{op}({self._list(args)}, {dtype})"
            case e.Apply(op, args):
                return f"{_escape_keyword(op)}({self._list(args)})"
            case m.Element(base, indices, mask):
                where = "" if mask is None else f".where({self.value(mask)})"
                return f"{self.value(base)}{where}[{self._list(indices) or '()'}]"
            case m.Broadcast(source, axis):
                return f"{self.value(source)}.along({axis})"
            case m.View():
                return self._view(node)
            case m.Tile():
                return self._tile(node)
            case m.Tensor(pointer, dtype, shape, strides, offset, layout):
                parts = [self.value(pointer), str(dtype), f"[{self._list(shape)}]", f"[{self._list(strides)}]"]
                parts += [] if offset == e.ZERO else [self.value(offset)]
                parts += [] if layout is m.Layout.ND else [f"layout={layout.value!r}"]
                return self._declare(node, pointer.name.upper(), "tensor", *parts)
            case m.Buffer(name, dtype, sizes, space, at, is_value):
                place = [] if at is None else [self.value(at) if isinstance(at, m.Buffer) else str(at)]
                place += ["is_value=True"] if is_value else []
                return self._declare(node, name, "buffer", space, str(dtype), str(list(sizes)), *place)
            case m.Register(name, dtype, unaligned):
                return self._declare(node, name, "register", str(dtype), *(["unaligned=True"] if unaligned else []))
            case m.Array(name, dtype, length):
                return self._declare(node, name, "array", str(dtype), str(length))
        return repr(node)

    def _view(self, view: m.View) -> str:
        base = self.value(view.base)
        if view == m.View.of(view.base):
            return base
        start = f"{base}[{self._list(view.offsets) or '()'}]"
        if len(view.dims) <= view.base.rank and view == m.View.of(view.base, view.offsets, view.shape):
            return f"{start}.window({self._list(view.shape)})"
        dims = (
            f"({self.value(d.size)}, {d.axis}{'' if d.step == e.ONE else f', {self.value(d.step)}'})" for d in view.dims
        )
        return f"{start}.window({', '.join(dims)})"

    def _tile(self, tile: m.Tile) -> str:
        kind = tile.type
        shape = f"[{kind.rows}, {kind.cols}]"
        name = self._declare((tile.name, kind), tile.name, "tile", kind.space, str(kind.dtype), shape, kind.layout)
        args = [self.value(tile.address)]
        if tile.shape != (e.Const(kind.rows), e.Const(kind.cols)):
            args.append(self._list(tile.shape))
        args += [f"{key}={self.value(at)}" for key, at in (("row", tile.row), ("col", tile.col)) if at != e.ZERO]
        args += [] if tile.pitch is None else [f"pitch={self.value(tile.pitch)}"]
        args += [] if tile.subblock is None else [f"subblock={tile.subblock}"]
        return f"{name}.at({', '.join(args)})"
