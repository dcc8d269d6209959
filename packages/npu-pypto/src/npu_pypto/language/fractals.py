"""Transfers of `pl.NZ` tensors. Here any window works. Huawei's compiler gets only the whole tensor right."""

from __future__ import annotations

from npu_core import ir
from npu_core.chips import FRACTAL_ROWS, Space
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.values.tensors import Tensor

_SIXTEEN_WIDE = ir.DType.I32
"""On the way out of L0C the chip can split fractals of f32 into halves of 32 bytes, but not those of this type."""


def view(emitter: Emitter, tensor: Tensor, plain: ir.View, tile: ir.Tile, stores: bool) -> ir.View:
    """The view of an NZ tensor that has the offsets and sizes of `plain`."""
    assert isinstance(plain.base, ir.Tensor)
    block = FRACTAL_ROWS if tile.space is Space.L0C and tensor.dtype is _SIXTEEN_WIDE else tensor.block
    is_from_start = all(ir.static(start) == 0 for start in plain.offsets)
    if what := _refused_tensor(tensor) or (
        _refused_store(tensor, tile, is_from_start) if stores else _refused_load(tile)
    ):
        hint = "declare it ND, with the shape that its bytes have, and copy them as they lie"
        emitter.warn("PL_VENDOR_REFUSES", f"Huawei's compiler refuses {what}", hint)
    elif not is_from_start or [dim.axis for dim in plain.dims] != [0, 1] or _is_other_shape(tensor, tile):
        emitter.warn(
            "PL_NZ_ORDER",
            f"Huawei's compiler moves other elements than this window of the NZ tensor `{tensor.name}`: it counts"
            " offsets as if the tensor were ND, and takes a static tensor whole",
            "move the whole tensor from [0, 0], or declare it ND with the shape that its bytes have",
        )
    return ir.View(plain.base.in_fractals(block), plain.offsets, plain.dims)


def _refused_tensor(tensor: Tensor) -> str:
    sizes = [ir.static(size) for size in tensor.shape]
    if len(sizes) != 2:
        return "an NZ tensor with more than two axes"
    if tensor.dtype.is_coded:
        return "an NZ tensor of 8-bit floats or 4-bit elements"
    rows, cols = sizes
    if rows and cols and (rows % FRACTAL_ROWS or cols % tensor.block):
        return f"an NZ tensor whose static shape is not made of whole fractals of [{FRACTAL_ROWS}, {tensor.block}]"
    return ""


def _refused_load(tile: ir.Tile) -> str:
    return "" if tile.type.layout is ir.Layout.NZ else f"a load from an NZ tensor into a {tile.type.layout} tile"


def _refused_store(tensor: Tensor, tile: ir.Tile, is_from_start: bool) -> str:
    if tile.space is not Space.L0C:
        return "a store to an NZ tensor from any but an Acc tile"
    if None in map(ir.static, tensor.shape):
        return "a store to an NZ tensor of dynamic shape"
    return "" if is_from_start else "a store to an NZ tensor at other offsets than [0, 0]"


def _is_other_shape(tensor: Tensor, tile: ir.Tile) -> bool:
    sizes, valid = ([*map(ir.static, shape)] for shape in (tensor.shape, tile.shape))
    return None not in (*sizes, *valid) and sizes != valid
