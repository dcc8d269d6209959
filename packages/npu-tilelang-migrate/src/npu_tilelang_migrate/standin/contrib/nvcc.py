"""`tilelang.contrib.nvcc`, as far as it tells which GPU there is. Projects choose their tile sizes by that."""

from __future__ import annotations

from typing import Any

from npu_core.torch_compat.cuda_as_npu import COMPUTE_CAPABILITY


def get_target_compute_version(target: Any = None) -> str:
    return ".".join(map(str, COMPUTE_CAPABILITY))


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor, *_ = map(int, compute_version.split("."))
    return major, minor
