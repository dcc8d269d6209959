"""Reads the elements of a tensor of any size and dtype, a piece at a time and without loss."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray

PIECE = 1 << 20


def pieces(tensor: torch.Tensor, start: int = 0) -> Iterator[tuple[int, torch.Tensor]]:
    """Flat runs of elements, row by row, each with the index of its first. Equal shapes are cut alike."""
    if tensor.numel() <= PIECE:
        yield start, tensor.reshape(-1)
        return
    row = tensor.numel() // len(tensor)
    step = max(PIECE // row, 1)
    for first in range(0, len(tensor), step):
        yield from pieces(tensor[first] if row > PIECE else tensor[first : first + step], start + first * row)


def widened(piece: torch.Tensor) -> NDArray[Any]:
    """Floats in double precision. Integers stay as they are, since a double cannot hold every int64."""
    piece = piece.detach().cpu().resolve_conj().resolve_neg()
    if piece.is_complex() or piece.is_floating_point():
        piece = piece.to(torch.complex128 if piece.is_complex() else torch.float64)
    try:
        # Memory that nothing wrote may hold a bool that is neither 0 nor 1.
        return (piece.view(torch.uint8).clamp(max=1) if piece.dtype is torch.bool else piece).numpy()
    except TypeError:
        raise NotImplementedError(f"torch cannot read the elements of {piece.dtype}") from None
