"""The least time in which a chip could do an operator: that of its traffic or its arithmetic, whichever is longer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from npu_core.base.tensor_memory import span_in_bytes
from npu_core.chips import BLOCK_BYTES, FRACTAL_ROWS, VECTOR_BYTES, Chip, Pipe, Unit
from npu_core.profiling.timing import Timing

_CYCLES_PER_REPEAT = 2
"""What the cycle model takes to add two tiles."""
_BYTES_PER_CORE = 32 << 10
"""An operator is taken to start a vector core for each of these that it moves, since starting one costs time."""
_GATHERS = frozenset({"embedding", "gather", "index", "index_select", "take"})
_SCATTERS = ("index_put", "index_copy", "index_add", "scatter", "_cache")
"""Parts of the names of the operators that change only some elements of their destination."""


@dataclass(frozen=True)
class Work:
    gm_bytes: int
    vector_bytes: int = 0
    """What passes through the vector unit once."""
    cube_flops: int = 0
    """A multiplication and an addition count as two."""
    factor_bytes: int = 2
    """The size of the elements that the cube multiplies."""


def work_of(name: str, reads: Sequence[Tensor], writes: Sequence[Tensor], flops: int = 0) -> Work:
    """The work of an operator that moves each of its tensors once. `name` has no namespace, such as `add_`."""
    read, written = [*map(_distinct_bytes, reads)], [*map(_distinct_bytes, writes)]
    if name in _GATHERS:
        read = [min(size, sum(written)) for size in read]
    elif any(part in name for part in _SCATTERS):
        in_place = [any(tensor is changed for changed in writes) for tensor in reads]
        if any(in_place):
            read = [size for size, is_destination in zip(read, in_place, strict=True) if not is_destination]
            written = [min(size, max(read, default=0)) for size in written]
    if flops:
        matrices = [tensor.itemsize for tensor in reads if tensor.ndim > 1 and tensor.dtype is not torch.bool]
        return Work(sum(read) + sum(written), 0, flops, min(matrices, default=2))
    return Work(sum(read) + sum(written), max((*read, *written), default=0))


def estimate(work: Work, chip: Chip) -> Timing:
    """All cores share the work evenly, and transfers overlap it. The launch costs what it does in the cycle model."""
    flops_per_cycle = 2 * FRACTAL_ROWS * FRACTAL_ROWS * BLOCK_BYTES / work.factor_bytes
    memory = work.gm_bytes / (chip.gm_bytes_per_cycle * chip.cube_cores)
    if work.cube_flops:
        unit, pipe, cores = Unit.CUBE, Pipe.M, chip.cube_cores
        arithmetic = work.cube_flops / flops_per_cycle / cores
    else:
        unit, pipe, cores = Unit.VECTOR, Pipe.V, chip.vector_cores
        arithmetic = work.vector_bytes / VECTOR_BYTES * _CYCLES_PER_REPEAT / cores
    busy = {pipe.value: arithmetic / chip.clock_mhz, Pipe.MTE2.value: memory / chip.clock_mhz}
    launch = chip.launch_cycles(work.gm_bytes / _BYTES_PER_CORE / chip.vector_cores) if work.gm_bytes else 0
    return Timing("roofline", max(busy.values()) + launch / chip.clock_mhz, cores, {unit.value: busy})


def _distinct_bytes(tensor: Tensor) -> int:
    """A tensor that was expanded has more elements than memory."""
    return min(tensor.nbytes, span_in_bytes(tensor))
