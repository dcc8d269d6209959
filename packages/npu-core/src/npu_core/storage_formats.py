"""torch_npu's storage formats, and the labels that stand for them on the simulated device.

A labelled storage keeps torch's own order, so eager operators need not know of formats. A kernel that reads raw
memory is given a copy in the chip's order: see `npu_core.pipeline.formats`.
"""

from __future__ import annotations

import enum
import math
import weakref
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from npu_core.chips import FRACTAL_ROWS


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    def __str__(self) -> str:
        return self.name


PLAIN = frozenset({Format.NCHW, Format.NHWC, Format.ND, Format.NCDHW})
"""In all other formats, a tensor's strides do not describe its memory."""
FRACTAL = frozenset(format for format in Format if format.name.startswith("FRACTAL_NZ"))


@dataclass
class Label:
    """The format of a storage, with the shape and element size of the tensor that was cast."""

    format: Format
    shape: tuple[int, ...]
    itemsize: int
    block: int = 0
    """The columns of one fractal, which torch_npu calls C0. Only the NZ formats have it."""
    padded: Tensor | None = None
    """The matrices with their padding, as the last kernel that wrote them left it."""

    @property
    def padded_shape(self) -> tuple[int, ...]:
        *batches, rows, cols = self.shape
        return *batches, rows + -rows % FRACTAL_ROWS, cols + -cols % self.block

    def unpadded(self) -> Self:
        """The label of a copy, whose padding is zeros again."""
        return replace(self, padded=None)

    def to_text(self) -> str:
        """Saved tensors hold this text, so later releases must read it."""
        return ",".join(map(str, (self.format.value, self.itemsize, self.block, *self.shape)))

    @classmethod
    def from_text(cls, text: str) -> Self:
        format, itemsize, block, *shape = map(int, text.split(","))
        return cls(Format(format), tuple(shape), itemsize, block)


labels: dict[int, Label] = {}
"""By the `id` of the storage's Python object, which torch keeps for as long as the storage lives."""


def set_label(tensor: Tensor, format: Format, block: int = 0) -> None:
    """Label the storage of a new, contiguous tensor."""
    attach(tensor.untyped_storage(), Label(format, tuple(tensor.shape), tensor.itemsize, block))


def share_label(source: Tensor, twin: Tensor) -> None:
    """Give a tensor's label, if it has one, to another storage that stands for the same memory."""
    if label := label_of(source):
        attach(twin.untyped_storage(), label)


def attach(storage: torch.UntypedStorage, label: Label) -> None:
    labels[id(storage)] = label
    weakref.finalize(storage, labels.pop, id(storage), None).atexit = False


def label_of(tensor: Tensor) -> Label | None:
    return label_of_storage(tensor.untyped_storage()) if labels and tensor.layout is torch.strided else None


def label_of_storage(storage: torch.UntypedStorage) -> Label | None:
    """A storage that was resized has no label any more."""
    label = labels.get(id(storage))
    return label if label and math.prod(label.shape) * label.itemsize == storage.nbytes() else None


def format_of(tensor: Tensor) -> Format:
    return label.format if (label := label_of(tensor)) else default_format(tensor)


def default_format(tensor: Tensor) -> Format:
    return {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.ndim, Format.ND)


def pack(storage: torch.UntypedStorage, label: Label) -> Tensor:
    """A copy of an NZ storage as a chip holds it. Its axes are the batches, strips of columns, rows and columns."""
    padded = values = _elements(storage, label)
    if label.padded_shape != label.shape:
        padded = values.new_zeros(label.padded_shape) if label.padded is None else label.padded.clone()
        padded[..., : label.shape[-2], : label.shape[-1]] = values
    strips: Tensor = padded.unflatten(-1, (padded.shape[-1] // label.block, label.block))
    return strips.transpose(-2, -3).clone(memory_format=torch.contiguous_format)


def unpack(packed: Tensor, storage: torch.UntypedStorage, label: Label) -> None:
    """Give a storage what was written to the result of `pack`."""
    padded = packed.transpose(-2, -3).flatten(-2)
    if label.padded_shape != label.shape:
        label.padded = padded
    _elements(storage, label).copy_(padded[..., : label.shape[-2], : label.shape[-1]])


def _elements(storage: torch.UntypedStorage, label: Label) -> Tensor:
    """A storage as integers, which every bit pattern survives. Autograd does not see writes to this tensor."""
    dtype = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(label.itemsize, torch.complex128)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage).view(label.shape)
