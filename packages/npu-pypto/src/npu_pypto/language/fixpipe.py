"""The way out of an Acc tile, on which values can be rectified, converted and split between vector cores."""

from __future__ import annotations

from dataclasses import dataclass, replace

from npu_core import ir
from npu_pypto.errors import ArgumentError, DTypeError, UnsupportedFeatureError
from npu_pypto.tracing.emitter import Emitter
from npu_pypto.tracing.issue import issue
from npu_pypto.values.base import Value
from npu_pypto.values.datatypes import spell
from npu_pypto.values.enums import AccToVecMode, ReluPreMode, STPhase, member
from npu_pypto.values.tiles import Tile

_FRACTAL = 16


@dataclass(frozen=True)
class Options:
    """What a store or a move was given, unchecked."""

    relu_pre_mode: Value
    scale: Value
    phase: Value = None
    acc_to_vec_mode: Value = None

    def require_none(self) -> None:
        for name, value in vars(self).items():
            if value not in (None, ReluPreMode.NoRelu, STPhase.Unspecified):
                raise ArgumentError(f"`{name}` works only on the way out of an Acc tile", hint="leave it out")

    def attributes(self) -> dict[str, ir.Attribute]:
        """Those of the core's `drain`."""
        if self.scale is not None:
            raise UnsupportedFeatureError(
                "`scale` is not supported: this front end has no quantisation",
                hint="move the Acc tile to a Vec tile, and use pl.mul and pl.cast",
            )
        relu = member(self.relu_pre_mode or ReluPreMode.NoRelu, ReluPreMode, "relu_pre_mode")
        phase = member(self.phase or STPhase.Unspecified, STPhase, "phase")
        return {"relu": relu is ReluPreMode.NormalRelu, "phase": phase.value}


def to_gm(emitter: Emitter, view: ir.View, acc: Tile, atomic: bool, options: Options) -> None:
    attributes = options.attributes()
    _check_conversion(acc, view.dtype)
    # With a phase, the unit flag orders the Acc tile in place of its mutex.
    locked = [acc] if attributes["phase"] == "none" else []
    issue(emitter, "drain", [view, acc.window(emitter)], locked, None, atomic=atomic, **attributes)


def to_vector(emitter: Emitter, dst: Tile, acc: Tile, read: ir.Tile, options: Options) -> None:
    """Give the window `read` of `acc` to one vector core, or a half to each."""
    attributes = options.attributes()
    _check_conversion(acc, dst.dtype)
    mode = member(options.acc_to_vec_mode or AccToVecMode.SingleModeVec0, AccToVecMode, "acc_to_vec_mode")
    if mode is AccToVecMode.DualModeSplitM:
        half = emitter.let("half", ir.ceil_div(read.rows, 2))
        parts = {0: replace(read, rows=half), 1: replace(read, row=read.row + half, rows=read.rows - half)}
    elif mode is AccToVecMode.DualModeSplitN:
        half = emitter.let("half", ir.minimum(ir.ceil_div(read.cols, 2 * _FRACTAL) * _FRACTAL, read.cols))
        parts = {0: replace(read, cols=half), 1: replace(read, col=read.col + half, cols=read.cols - half)}
    else:
        parts = {mode.value: read}
    for subblock, part in parts.items():
        written = replace(dst.sized(*part.shape), subblock=subblock)
        issue(emitter, "drain", [written, part], [dst, acc], None, **attributes)


def _check_conversion(acc: Tile, dtype: ir.DType) -> None:
    if dtype is not acc.dtype and not (dtype.is_float and acc.dtype.is_float):
        raise DTypeError(
            f"`{acc.name}` holds {spell(acc.dtype)}, which cannot leave it as {spell(dtype)}",
            hint="FP32 leaves as FP32, FP16 or BF16, and INT32 as INT32",
        )
