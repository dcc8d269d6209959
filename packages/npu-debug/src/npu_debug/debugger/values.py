"""Reads what the user's names stand for out of a core that has stopped, as numbers and torch tensors."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import torch

from npu_core import ir
from npu_core.base.tensor_memory import span_in_elements
from npu_core.chips import FRACTAL_ROWS, Space
from npu_core.ir import DType, Layout
from npu_debug.debugger.marks import KeptTile
from npu_debug.debugger.watch import Position, Watch, memory_at

_REGISTER_BYTES = 256
_FLOAT8 = {DType.F8E4M3: torch.float8_e4m3fn, DType.F8E5M2: torch.float8_e5m2}


class _AbsentError(Exception):
    """A value cannot be shown. The argument says why."""


class StoppedCore:
    """It may be used only until the core goes on. Tiles are copied, and tensors in GM are views of the run's memory."""

    def __init__(self, watch: Watch, position: Position) -> None:
        self._watch, self._build, self.position = watch, watch.build, position
        self.mark = watch.build.marks[position.mark]

    @property
    def thread(self) -> int | None:
        return None if self.mark.thread is None else int(self._variable(self.mark.thread))

    def identity(self) -> dict[str, Any]:
        """The names that say which core this is."""
        at = self.position
        names = {"core": at.number, "unit": at.unit, "block_idx": at.block_idx, "subblock_idx": at.subblock_idx}
        return names | {"thread": self.thread}

    def frames(self, only: Collection[str] | None = None) -> list[dict[str, Any]]:
        """The variables of each function in the chain of calls, innermost first."""
        known = [
            {name: self.value(value) for name, value in names.items() if only is None or name in only}
            for names in self.mark.scopes.frames
        ]
        return [known[depth] if depth < len(known) else {} for depth, _ in enumerate(self.mark.location.chain())]

    def value(self, value: object) -> Any:
        """A value of `ir.Scopes`, or an `ir.Absent` if it cannot be shown."""
        try:
            return self._value(value)
        except _AbsentError as error:
            return ir.Absent(str(error))

    def _value(self, value: object) -> Any:
        match value:
            case ir.Expr():
                return self._scalar(value)
            case ir.Tile():
                return self._tile(value)
            case ir.View(ir.Buffer() as buffer):
                return self._buffer(value, buffer)
            case KeptTile():
                return self._kept_tile(value)
            case ir.Tensor():
                return self._tensor(value)
            case ir.Address():
                return self._address(value)
            case ir.Register():
                return self._register(value)
            case ir.OneOf(index, options):
                return self._value(options.get(self._index(index), ir.Absent("it has no value on this path")))
            case ir.Fields(values):
                return SimpleNamespace(**{name: self.value(part) for name, part in values.items()})
        return tuple(map(self.value, value)) if isinstance(value, tuple) and type(value) is tuple else value

    def _scalar(self, scalar: ir.Expr) -> int | float:
        held = scalar if isinstance(scalar, ir.Const) else self.mark.scalars[scalar]
        if isinstance(held, ir.Var):
            return self._variable(held)
        if isinstance(held, ir.Const):
            return torch.tensor(held.value, dtype=held.dtype.to_torch(), device="cpu").item()
        raise _AbsentError("only the other kind of core has it")

    def _index(self, scalar: ir.Expr) -> int:
        return int(scalar.value if isinstance(scalar, ir.Const) else self._scalar(scalar))

    def _variable(self, var: ir.Var) -> int | float:
        dtype = var.dtype
        kind = "float" if dtype.is_float else "bool" if dtype.is_bool else dtype.torch_name
        value: int | float = getattr(ctypes, f"c_{kind}").from_address(self._watch.slot(self.position, var)).value
        return value

    def _tile(self, tile: ir.Tile) -> torch.Tensor:
        if (start := self._watch.slot(self.position, tile.space)) is None:
            raise _AbsentError(f"a tile in {tile.space.name}, which this core lacks")
        kind, address = tile.type, self._index(tile.address)
        row, col, rows, cols = map(self._index, (tile.row, tile.col, tile.rows, tile.cols))
        if min(row, col, rows, cols) < 0 or row + rows > kind.rows or col + cols > kind.cols:
            raise _AbsentError(
                f"[{rows}, {cols}] elements at [{row}, {col}] leave this tile of [{kind.rows}, {kind.cols}]"
            )
        pitch = kind.pitch if tile.pitch is None else self._index(tile.pitch)
        down, across = (torch.arange(first, first + count, device="cpu") for first, count in ((row, rows), (col, cols)))
        offsets = _offsets(kind, pitch, down[:, None], across)
        size = kind.dtype.bytes_for(int(offsets.max()) + 1 if offsets.numel() else 0)
        if address < 0 or pitch < 0 or address + size > self._build.simulation.artifact.options.chip.memory[kind.space]:
            raise _AbsentError(f"this tile, at byte {address}, leaves {kind.space.name}")
        return _elements(memory_at(start + address, size), kind.dtype)[offsets]

    def _buffer(self, view: ir.View, buffer: ir.Buffer) -> torch.Tensor:
        if buffer.name in self._build.buffers:
            actual, start = self._build.buffers[buffer.name], self._watch.slot(self.position, buffer.name) or 0
            memory = memory_at(start, buffer.dtype.bytes_for(math.prod(actual.shape)))
            whole = _elements(memory, buffer.dtype).view(actual.shape)
            if actual.rank > buffer.rank and self.thread is None:
                return whole.clone()
            whole = whole[self.thread] if actual.rank > buffer.rank else whole
        elif (kept := self._watch.kept(self.position, buffer.name)).size:
            whole = _typed(kept.copy(), buffer.dtype).view(buffer.shape)
        else:
            raise _AbsentError(f"a buffer in {buffer.space.name} that this core has not written")
        sizes = {dim.axis: self._index(dim.size) for dim in view.dims}
        starts = map(self._index, view.offsets)
        return whole[
            tuple(slice(at, at + sizes[axis]) if axis in sizes else at for axis, at in enumerate(starts))
        ].clone()

    def _kept_tile(self, tile: KeptTile) -> torch.Tensor:
        if not (kept := self._watch.kept(self.position, tile.key)).size:
            raise _AbsentError(f"a tile in {tile.type.space.name} that this core has not written")
        return _typed(kept.copy(), tile.type.dtype).view(tile.type.rows, tile.type.cols)[: kept.rows, : kept.cols]

    def _register(self, register: ir.Register) -> torch.Tensor:
        if (start := self._watch.slot(self.position, register.name)) is None:
            raise _AbsentError("a register that nothing reads from here on")
        memory = memory_at(start, _REGISTER_BYTES).clone()
        return (memory & 1).bool() if register.dtype is DType.MASK else _elements(memory, register.dtype)

    def _argument(self, pointer: ir.Pointer) -> torch.Tensor | None:
        params = (param.name for param in self._build.kernel.params)
        argument: torch.Tensor | None = dict(zip(params, self._watch.args, strict=True)).get(pointer.name)
        return argument

    def _memory_of(self, pointer: ir.Pointer, offset: int) -> torch.Tensor:
        """The bytes from `offset` to the end of a pointer's storage. A workspace ends with the run, so it is copied."""
        storage = self._watch.storage([known.name for known in self._build.kernel.pointers].index(pointer.name))
        if not storage.data:
            raise _AbsentError("a null pointer")
        if not storage.begin <= storage.data + offset <= storage.end:
            raise _AbsentError(f"byte {offset} is outside the storage of `{pointer.name}`")
        memory = memory_at(storage.data + offset, storage.end - storage.data - offset, owner := self._argument(pointer))
        return memory.clone() if owner is None else memory

    def _address(self, address: ir.Address) -> torch.Tensor:
        pointer, offset = address.pointer, self._index(address.offset)
        argument = self._argument(pointer)
        if argument is not None and offset == 0 and argument.dtype == _torch_dtype(pointer.dtype):
            return argument
        return _elements(self._memory_of(pointer, offset), pointer.dtype)

    def _tensor(self, tensor: ir.Tensor) -> torch.Tensor:
        elements = _elements(self._memory_of(tensor.pointer, self._index(tensor.offset)), tensor.dtype)
        shape, strides = ([*map(self._index, numbers)] for numbers in (tensor.shape, tensor.strides))
        if block := tensor.block:
            shape, strides = [*shape[:-1], shape[-1] // block, block], [*strides, 1]
        if min((*shape, *strides), default=0) < 0 or span_in_elements(shape, strides) > len(elements):
            raise _AbsentError(f"the shape {shape} with the strides {strides} leaves the storage of `{tensor.name}`")
        strided = elements.as_strided(shape, strides)
        return strided.flatten(-2) if block else strided


def is_in_gm(value: object) -> bool:
    """Whether a value of `ir.Scopes` is a tensor in GM, or a place in one."""
    if isinstance(value, ir.OneOf):
        return any(map(is_in_gm, value.options.values()))
    return isinstance(value, ir.Address) or getattr(value, "space", None) is Space.GM


def _offsets(kind: ir.TileType, pitch: int, row: torch.Tensor, col: torch.Tensor) -> torch.Tensor:
    """How many elements from a tile's start each position lies, in the layouts that `ir.Layout` describes."""
    across, along = (col, row) if kind.layout in (Layout.DN, Layout.ZN, Layout.NN) else (row, col)
    if kind.layout in (Layout.ND, Layout.DN):
        return across * pitch + along
    strip, in_line = along // kind.block, along % kind.block
    if kind.layout in (Layout.NZ, Layout.ZN):
        return (strip * pitch + across) * kind.block + in_line
    in_fractal = across % FRACTAL_ROWS * kind.block + in_line
    return (across // FRACTAL_ROWS * pitch + strip * kind.block) * FRACTAL_ROWS + in_fractal


def _torch_dtype(dtype: DType) -> torch.dtype:
    return _FLOAT8.get(dtype) or dtype.to_torch()


def _typed(memory: torch.Tensor, dtype: DType) -> torch.Tensor:
    """Bytes in which each element takes at least one. Types that torch lacks are shown as their codes."""
    if dtype.is_bool:
        return memory != 0
    size = dtype.bytes_for(1)
    if len(memory) < size:
        return torch.empty(0, dtype=_torch_dtype(dtype), device="cpu")
    return memory[: len(memory) // size * size].view(_torch_dtype(dtype))


def _elements(memory: torch.Tensor, dtype: DType) -> torch.Tensor:
    """The elements that are packed in bytes. The first of a byte is in its low bits."""
    if dtype.bits < 8:
        shifts = torch.arange(0, 8, dtype.bits, dtype=torch.uint8, device="cpu")
        memory = (memory[:, None] >> shifts & (1 << dtype.bits) - 1).flatten()
    return _typed(memory, dtype)
