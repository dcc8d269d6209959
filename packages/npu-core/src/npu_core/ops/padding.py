"""Filling what lies around a tile's valid window."""

from __future__ import annotations

from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import InvalidKernelError
from npu_core.ir import DType, static
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Access, Footprint, Instruction, Native, Port
from npu_core.ops.dtype_sets import NUMBERS, on
from npu_core.ops.pto import vector as pto

_SPACES = frozenset({Space.UB, Space.L1})


def _check(bound: Bound, chip: Chip) -> None:
    if bound.get("src") is None:
        return
    dst, src = bound.window("dst"), bound.window("src")
    if dst.space is not src.space:
        raise InvalidKernelError(
            f"`fillpad` stays in one memory, and cannot go from {src.space.name} to {dst.space.name}",
            kind="WRONG_SPACE",
            hint="`move` the tile first",
        )
    sizes = zip(("rows", "columns"), map(static, dst.shape[-2:]), map(static, src.shape[-2:]), strict=True)
    for axis, room, size in sizes:
        if room is not None and size is not None and size > room:
            raise InvalidKernelError(
                f"`{src.name}` has {size} {axis}, but `{dst.name}` has only {room}", kind="WRONG_SHAPE"
            )


INSTRUCTIONS = (
    Instruction(
        "fillpad",
        "Copy `src` to the top left of `dst`, and set the rest of `dst` to `value`. The two may be one tile.",
        (
            Port("dst", Access.WRITE, Footprint.OWN, spaces=_SPACES),
            Port("src", footprint=Footprint.OWN, spaces=_SPACES, optional=True),
            Port("value", Access.VALUE),
        ),
        pipe=lambda bound: Pipe.V if bound.window("dst").space is Space.UB else Pipe.MTE2,
        dtypes=on(NUMBERS | {DType.BOOL}),
        meaning=Native("npu::fillpad(core, $site, $dst, npu::optional($src), npu::bits_of<$T>($value))"),
        check=_check,
        spelling={"npuir": "@fillpad", "ascend": pto.fill_around},
    ),
)
