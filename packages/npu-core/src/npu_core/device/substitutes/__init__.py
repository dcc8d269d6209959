"""Kernels for the calls of torch's operators that a chip takes and the CPU does not."""

from __future__ import annotations

from npu_core.device.substitutes.one_hot import register_one_hot
from npu_core.device.substitutes.products import register_products
from npu_core.device.substitutes.sync_batch_norm import register_sync_batch_norm
from npu_core.device.substitutes.widening import register_widened


def register_substitutes() -> None:
    register_widened()
    register_products()
    register_sync_batch_norm()
    register_one_hot()
