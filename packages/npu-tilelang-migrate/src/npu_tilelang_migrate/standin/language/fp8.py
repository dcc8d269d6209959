"""`tilelang.language.fp8`. The formats are those of NVIDIA's GPUs."""

from __future__ import annotations

from typing import Any

from npu_tilelang_migrate.model import DType


def determine_fp8_type(fp8_format: str = "e4m3") -> DType:
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f"there is no fp8 format {fp8_format!r}: give 'e4m3' or 'e5m2'")
    return DType(f"float8_{fp8_format}")


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()
