"""Names in the manner of CANN's. A chip may run several kernels for an operator, under other names."""

from __future__ import annotations

import torch

_TYPES = {
    "addmm": "MatMulV2",
    "bmm": "BatchMatMulV2",
    "clone": "TensorMove",
    "copy": "TensorMove",
    "mean": "ReduceMean",
    "mm": "MatMulV2",
    "sum": "ReduceSum",
    "to_copy": "Cast",
    "zero": "ZerosLike",
}
"""Benchmarks filter by some of these, such as to leave out the operator that clears the L2 cache."""
_DTYPES = {torch.float32: "FLOAT", torch.float64: "DOUBLE", torch.bfloat16: "DT_BF16"}


def of_operator(name: str) -> tuple[str, str]:
    """The name and the type of the kernel for an operator such as `add_`."""
    bare = name.replace("_for_cpu", "").strip("_").removeprefix("npu_")
    joined = bare.title().replace("_", "")
    type = _TYPES.get(bare, joined)
    return f"aclnn{'Inplace' if name.endswith('_') else ''}{joined}_{type}", type


def of_dtype(dtype: torch.dtype) -> str:
    return _DTYPES.get(dtype) or str(dtype).removeprefix("torch.").upper()
