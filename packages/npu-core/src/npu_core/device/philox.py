"""torch's stateless `philox_rand`, which it has only for CUDA and torch_npu adds for a chip."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_library = torch.library.Library("rngprims", "IMPL")


def _philox_rand(
    size: Sequence[int],
    seed: Tensor,
    offset: Tensor,
    stride: Sequence[int] | None,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """The numbers depend on the seed and the offset alone, but are not a chip's. The offset advances by their count."""
    generator = torch.Generator().manual_seed(hash((int(seed), int(offset))))
    values = torch.rand(size, generator=generator, dtype=dtype, device="cpu")
    return values.to(device or seed.device), torch.tensor(values.numel(), device="cpu")


def register_philox() -> None:
    _library.impl("philox_rand", _philox_rand, "PrivateUse1")
