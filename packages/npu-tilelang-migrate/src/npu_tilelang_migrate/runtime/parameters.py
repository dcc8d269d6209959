"""A kernel's parameters as TileLang shows them to scripts, which make inputs from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m


@dataclass
class KernelParam:
    dtype: m.DType
    shape: list[m.Scalar]

    @classmethod
    def of(cls, param: m.Buffer | m.Var) -> KernelParam:
        return cls(param.dtype, list(getattr(param, "shape", ())))

    from_buffer = from_var = of

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.dtype.startswith("uint")

    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")

    def is_float4(self) -> bool:
        return self.dtype.startswith("float4")

    def is_boolean(self) -> bool:
        return self.dtype == m.BOOL

    def torch_dtype(self) -> Any:
        return m.DType(self.dtype).as_torch()

    def tilelang_dtype(self) -> m.DType:
        return m.DType(self.dtype)
