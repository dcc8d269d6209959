"""Makes up the tensors and scalars of a launch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.structure import thread_extents
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.read.signatures import FREE_SIZES
from npu_tilelang_migrate.migrate.verify.indices import IndexUse, index_uses

Style = Literal["plain", "gentle", "sparse"]
STYLES: tuple[Style, ...] = ("plain", "gentle", "sparse")
"""Gentle values are positive and small, for kernels that take roots or read bytes as exponents. Sparse ones have rows
with no, one or many zeros and rows of zeros alone, for kernels that only ask whether an element is zero."""

_DOUBLINGS = 4
_MOST_THREADS = 1024
"""No GPU launches a larger block."""
_GAP = 32
"""The elements between two rows of a tensor whose stride only the call gives. A port must not take it for dense."""


class UnknownSize(Exception):
    pass


@dataclass(frozen=True)
class Signature:
    """A kernel with a value for each of its run-time sizes."""

    kernel: m.Kernel
    parameters: list[m.Buffer | m.Var]
    """What a call passes."""
    symbols: dict[str, int]

    @classmethod
    def of(cls, kernel: m.Kernel, made: Sequence[int], given: Mapping[str, Any]) -> Signature:
        """`made` are the positions of the parameters that a call leaves out."""
        found = cls(kernel, [param for at, param in enumerate(kernel.params) if at not in made], {})
        tensors = [*m.find(kernel.params, m.Buffer), *kernel.allocated]
        for name in dict.fromkeys(name for tensor in tensors for name in _symbols(tensor.shape)):
            usual = FREE_SIZES[len(found.symbols) % len(FREE_SIZES)]
            found.symbols[name] = given[name] if type(given.get(name)) is int else usual
        if any(
            math.prod(found.size(size) or 1 for size in thread_extents(one)) > _MOST_THREADS for one in kernel.launches
        ):
            raise UnknownSize(f"a block has more than {_MOST_THREADS} threads with the sizes that were tried")
        grid = [extent for launch in kernel.launches for extent in launch.grid]
        for _ in range(_DOUBLINGS):  # A grid such as `n // 128` must have a block.
            short = _symbols([extent for extent in grid if found.size(extent) == 0])
            found.symbols.update({name: 2 * found.symbols[name] for name in short if name in found.symbols})
        for tensor in tensors:
            if any(size is None or size < 0 for size in map(found.size, tensor.shape)):
                raise UnknownSize(f"`{tensor.name}` has no valid shape with the sizes that were tried")
        return found

    @property
    def elements(self) -> int:
        tensors = (*m.find(self.kernel.params, m.Buffer), *self.kernel.allocated)
        return sum(math.prod(self.shape(tensor)) for tensor in tensors)

    @property
    def elements_on_chip(self) -> int:
        return sum(math.prod(self.shape(made.buffer)) for made in m.find(self.kernel.launches, m.Allocate))

    @property
    def blocks(self) -> int:
        """An extent that only the data gives counts as 1."""
        grids = ([self.size(extent) for extent in launch.grid] for launch in self.kernel.launches)
        return sum(math.prod(1 if size is None else max(size, 0) for size in grid) for grid in grids)

    def shape(self, tensor: m.Buffer) -> tuple[int, ...]:
        return tuple(self.size(size) or 0 for size in tensor.shape)

    def size(self, size: m.Scalar, more: Mapping[str, int] | None = None) -> int | None:
        if isinstance(size, m.Op):
            args = [self.size(arg, more) for arg in size.args]
            value = None if None in args else args[0] if size.op == "cast" else m.apply(size.op, *args)
            return m.static(value) if value is not None else None
        if isinstance(size, m.Var):
            known = {**(more or {}), **self.symbols}
            return known.get(size.name) if size.value is None else self.size(size.value, more)
        return m.static(size)

    def arguments(self, given: Mapping[str, Any], style: Style) -> list[Any]:
        generator, uses = torch.Generator().manual_seed(0), index_uses(self.kernel, self.size)
        pitches: dict[str, int] = {}
        return [
            self._tensor(param, uses.get(param), pitches, generator, style)
            if isinstance(param, m.Buffer)
            else self.symbols.get(param.name, given.get(param.name, 0.75 if param.dtype.is_float else 3))
            for param in self.parameters
        ]

    def _tensor(
        self, param: m.Buffer, use: IndexUse | None, pitches: dict[str, int], generator: torch.Generator, style: Style
    ) -> torch.Tensor:
        shape, dtype = self.shape(param), param.dtype
        if dtype.bits < 8:  # Several elements share a byte.
            shape, dtype, use = (*shape[:-1], shape[-1] * dtype.bits // 8), m.DType("int8"), None
        if dtype.is_float:
            drawn = torch.randn(shape, generator=generator, device="cpu")
            dense = drawn.abs() + 0.25 if style == "gentle" else drawn
        else:
            dense = _integers(shape, dtype, use or IndexUse(), generator, style == "gentle")
        if style == "sparse" and shape and (use is None or use == IndexUse()):
            dense = dense * _sparse_mask(shape, generator)
        dense = dense.to(dtype.as_torch())
        if param.strides is None or not dense.numel():
            return dense
        strides = self._strides(param, pitches)
        strides[:-1] = (stride * param.dtype.bits // dtype.bits for stride in strides[:-1])
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        ordered = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1)
        if any(outer < inner * size for (inner, size), (outer, _) in zip(ordered, ordered[1:], strict=False)):  # noqa: RUF007
            if param in written_by(self.kernel.body):
                raise UnknownSize(f"the elements of `{param.name}` overlap with the strides that were tried")
            return dense.flatten().repeat(-(-span // dense.numel()))[:span].clone().as_strided(shape, strides)
        return torch.zeros(span, dtype=dense.dtype, device="cpu").as_strided(shape, strides).copy_(dense)

    def _strides(self, param: m.Buffer, pitches: dict[str, int]) -> list[int]:
        """From the last axis to the first. `pitches` has the run-time strides that have been chosen so far."""
        strides, span = list[int](), 1
        for stride, size in reversed(list(zip(param.strides or (), self.shape(param), strict=True))):
            for name in _symbols([stride]):
                pitches.setdefault(name, span + _GAP if strides else 1)
            strides.insert(0, self.size(stride, pitches) or 0)
            span = strides[0] * size
        return strides


def _symbols(sizes: Sequence[m.Scalar]) -> list[str]:
    found = m.find(sizes, m.Var)
    return [name for var in found for name in ([var.name] if var.value is None else _symbols([var.value]))]


def _sparse_mask(shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    one = 1 / max(shape[-1], 1)
    shares = torch.tensor([0, one, 0.5, 1 - one, 1], device="cpu")
    of_rows = shares[torch.randint(len(shares), (*shape[:-1], 1), generator=generator, device="cpu")]
    return torch.rand(shape, generator=generator, device="cpu") < (of_rows if len(shape) > 1 else 0.5)


def _integers(
    shape: tuple[int, ...], dtype: m.DType, use: IndexUse, generator: torch.Generator, is_gentle: bool
) -> torch.Tensor:
    def between(low: int, high: int) -> torch.Tensor:
        return torch.randint(low, high, shape, generator=generator, device="cpu")

    if not dtype.is_integer:
        return between(0, 2)
    if use.bound is None and not use.holds_offsets:
        if is_gentle or dtype.bits > 8:  # Wide ones are often counts, divisors or what is compared with an index.
            return between(0, 3) if is_gentle else between(1, 100)
        return between(dtype.limits[0], dtype.limits[1] + 1)
    bound, count = min(use.bound or 100, dtype.limits[1]), math.prod(shape)
    if use.holds_offsets and count:
        offsets = between(0, bound + 1).sort().values
        offsets[0], offsets[-1] = 0, bound
        return offsets
    if use.scatters and count:  # All differ, or if there are too many for that, all of a row do.
        rounds = [torch.randperm(bound, generator=generator, device="cpu")] * -(-count // bound)
        return torch.cat(rounds)[:count].reshape(shape)
    return between(0, bound)
