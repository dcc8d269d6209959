"""The way out of an Acc tile, on which values can be rectified, converted and split between vector cores."""

from __future__ import annotations

from dataclasses import dataclass

from npu_pypto.errors import ArgumentError
from npu_pypto.values.base import Value
from npu_pypto.values.enums import ReluPreMode, STPhase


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
