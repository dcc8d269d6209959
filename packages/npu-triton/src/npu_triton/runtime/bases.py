"""Passes a kernel's tensors through a compiled graph as places in the tensors that they are views of.

A graph takes each argument for a value: it may compute only a view's own elements, and may copy one argument apart from
another that shares its memory. A kernel takes a pointer, which reaches past the view and sees writes through others.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor

from npu_triton.torch_compat.storages import base_of


def split(written: Sequence[Tensor], read: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor], list[int]]:
    """The bases that are written, those that are only read, and the places of the tensors in them.

    A place is the index of a base, an offset in bytes, a rank, and then the sizes and the strides.
    """
    tensors = [*written, *read]
    own_bases = [base_of(tensor) for tensor in tensors]
    bases: dict[int, Tensor] = {}
    places: list[int] = []
    written_count = 0
    for position, (tensor, base) in enumerate(zip(tensors, own_bases, strict=True)):
        storage = tensor.untyped_storage()
        if any(one.untyped_storage() is storage for one in written):
            # `detach` and views as another dtype share memory, yet name no base.
            base = max((one for one in own_bases if one.untyped_storage() is storage), key=_bytes_in, default=base)
        bases.setdefault(id(base), base)
        places += [*bases].index(id(base)), _start_of(tensor) - _start_of(base), tensor.dim()
        places += *tensor.shape, *tensor.stride()
        if position < len(written):
            written_count = len(bases)
    found = [*bases.values()]
    return found[:written_count], found[written_count:], places


def views(bases: Sequence[Tensor], places: Sequence[int], dtypes: Sequence[torch.dtype]) -> Iterator[Tensor]:
    """The tensors that `split` was given."""
    numbers = iter(places)
    for dtype in dtypes:
        index, offset, rank = itertools.islice(numbers, 3)
        base, sizes, strides = bases[index], [*itertools.islice(numbers, rank)], [*itertools.islice(numbers, rank)]
        start = (_start_of(base) + offset) // dtype.itemsize
        typed = base if base.dtype == dtype else base.new_empty(0, dtype=dtype).set_(base.untyped_storage())
        yield typed.as_strided(sizes, strides, start)


def _start_of(tensor: Tensor) -> int:
    return cast(int, tensor.storage_offset()) * tensor.itemsize


def _bytes_in(tensor: Tensor) -> int:
    return tensor.numel() * tensor.itemsize
