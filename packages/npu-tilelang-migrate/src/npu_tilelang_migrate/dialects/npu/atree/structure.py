"""The A tree's launch, views and hints, and the names that cannot run here."""

from __future__ import annotations

import math
from typing import Any

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.shared import structure
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.constructs import Grid, as_shape
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary(view=structure.view, reshape=structure.view)

_REPEATS = """brcb gatherb bilinear_interpolation wholereducemax wholereducemin wholereducesum block_reduce_max
block_reduce_min block_reduce_sum sort32 init_sort_buf"""
_EXPERIMENTS = "sub abs mins reduce_sum reduce_sum_mask gathermask fill sum datacachecleanandinvalid"
NAMES.refuse(*(f"tile.{name}" for name in _REPEATS.split()), reason="it works on the chip's raw blocks and repeats")
NAMES.refuse(*(f"tile.{name}_experiment" for name in _EXPERIMENTS.split()), reason="it is experimental")
NAMES.refuse(
    *(f"shmem_{name}_nbi" for name in ("put", "get", "ub_put", "ub_get")), reason="a kernel runs on one device only"
)
NAMES.refuse("set_deq_scale", reason="casts and the way out of L0C take no scale", hint="cast, then `T.tile.mul`")
NAMES.refuse("alloc_local", reason="the NPU has no threads", hint="use `T.alloc_var` or `T.alloc_ub`")


@NAMES.function("Kernel")
def kernel(*blocks: Any, **options: Any) -> Grid:
    """With `threads`, a kernel has no `vid`."""
    if options.get("threads") not in (None, 1, 2, [1], [2]):
        raise TileLangError(f"a block has 1 or 2 vector cores, not `threads={options['threads']}`")
    return Grid(as_shape(blocks), 2 if options.get("threads") is None else 1, options)


@NAMES.function()
def use_swizzle(cid: Any, *shapes: Any, **options: Any) -> Any:
    """Another order of the same tiles changes no result."""
    return cid


@NAMES.instruction()
def annotate_address(out: ATreeLowering, address_map: Any) -> None:
    """The lowering reads the addresses before it allocates."""


@NAMES.instruction(writes="dst")
def reinterpretcast(out: ATreeLowering, dst: Any, src: Any, casttype: str) -> None:
    """From here on, `dst` names the bytes of `src`."""
    target, source = out.window(dst), out.window(src)
    vector.in_ub(out, target, source)
    assert isinstance(source.base, ir.Buffer)
    if not isinstance(dst, m.Buffer) or not isinstance(src, m.Buffer):
        raise TileLangError("`T.reinterpretcast` takes whole buffers", kind="BAD_ARGUMENTS")
    if math.prod(target.capacities) * target.dtype.bits > math.prod(source.capacities) * source.dtype.bits:
        raise TileLangError(f"{target} has more bytes than {source}", kind="WRONG_SHAPE")
    out.buffers[dst] = out.viewed(source.base, target.dtype, target.capacities)
