"""What the 32 threads of a warp do together: syncs, shuffles, votes and reductions."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeGuard

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.structure import linear_thread_index
from npu_tilelang_migrate.dialects.shared.structure import allocate
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Instruction, Vocabulary, reader

if TYPE_CHECKING:
    from npu_tilelang_migrate.dialects.gpu.lockstep import LockstepLowering

NAMES = Vocabulary()

WARP_SIZE = 32
FULL_MASK = 0xFFFFFFFF
REDUCTIONS = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or"}
"""For each `T.warp_reduce_*`, the operation that combines two values."""
_UINT32 = m.DType("uint32")


def _exchanged(lowering: LockstepLowering, value: ir.Expr) -> tuple[ir.Buffer, ir.Expr]:
    """A buffer with every thread's value, and where this thread's warp starts in it. Idle threads give zero."""
    builder, count = lowering.builder, lowering.thread_count
    slots = builder.buffer("lanes", value.dtype, (ir.round_up(count, WARP_SIZE),))
    clear = (ir.Store(slots, (ir.Const(at),), ir.const(0, value.dtype)) for at in range(count, slots.shape[0]))
    builder.body.append(ir.Barrier(tuple(clear), location=builder.location))
    builder.store(slots, (lowering.thread,), ir.select(lowering.active, value, 0))
    builder.body.append(ir.Barrier(location=builder.location))
    return slots, lowering.thread // WARP_SIZE * WARP_SIZE


def _of_active_threads(lowering: LockstepLowering, value: m.Scalar, dtype: m.DType) -> ir.Var:
    """The bits of a value. Idle threads do not work it out, since it may read where they must not."""
    held = lowering.builder.var("value", lowering.stored_dtype(dtype))
    with lowering.where(lowering.active):
        lowering.builder.assign(held, lowering.stored(value, dtype))
    return held


def _shuffle(
    lowering: LockstepLowering, mode: str, value: m.Expr, lane: m.Scalar, width: m.Scalar, result: m.Load
) -> None:
    """As in PTX, a warp is cut into groups of `width`, and a thread whose source is out of reach keeps its value."""
    given, size = (ir.cast(_of_active_threads(lowering, x, m.INT32), ir.INDEX) for x in (lane, width))
    given, own = ir.apply("and", given, WARP_SIZE - 1), lowering.thread % WARP_SIZE
    slots, first = _exchanged(lowering, _of_active_threads(lowering, value, result.dtype))
    with lowering.where(lowering.active):
        start = lowering.as_variable("group", ir.apply("and", own, -size))
        sources = {"sync": start + given % size, "xor": ir.apply("xor", own, given), "down": own + given}
        source = lowering.as_variable("source", sources.get(mode, own - given))
        is_in_reach = ir.apply("ge", source, start) if mode == "up" else ir.apply("lt", source, start + size)
        found = ir.Element(slots, (first + ir.select(is_in_reach, source, own),))
        lowering.write_stored(result.buffer, (ir.ZERO,), found)


def _reduce(lowering: LockstepLowering, kind: str, value: m.Expr, result: m.Load) -> None:
    """A butterfly from the far lanes to the near ones, which is the order of TileLang's sums."""
    other = m.Load(lowering.temporary("other", (1,), result.dtype, "var"), (0,))
    with lowering.where(lowering.active):
        lowering.on_store(m.Store(result, value))
    for distance in (16, 8, 4, 2, 1):
        _shuffle(lowering, "xor", result, distance, WARP_SIZE, other)
        with lowering.where(lowering.active):
            lowering.on_store(m.Store(result, m.apply(REDUCTIONS[kind], result, other)))


def _match(lowering: LockstepLowering, value: m.Expr, wanted: m.Scalar, mask: m.Scalar, result: m.Load) -> None:
    """One bit for each active lane in `mask` whose `value` has the bits of this thread's `wanted`."""
    builder = lowering.builder
    bits = m.DType(f"uint{value.dtype.bits}") if value.dtype.is_float else value.dtype
    value, wanted = (m.bitcast(m.cast(x, value.dtype), bits) for x in (value, wanted))
    slots, first = _exchanged(lowering, _of_active_threads(lowering, value, bits))
    present, _ = _exchanged(lowering, ir.as_expr(True))
    with lowering.where(lowering.active):
        found, own = builder.var("matches", ir.DType.U32), lowering.as_variable("own", lowering.stored(wanted, bits))
        builder.assign(found, ir.const(0, ir.DType.U32))
        with builder.loop("lane", 0, WARP_SIZE) as lane:
            is_equal = ir.apply("eq", ir.Element(slots, (first + lane,)), own)
            bit = ir.cast(ir.apply("and", is_equal, ir.Element(present, (first + lane,))), ir.DType.U32)
            builder.assign(found, ir.apply("or", found, ir.apply("shl", bit, ir.cast(lane, ir.DType.U32))))
        lowering.write(result.buffer, (ir.ZERO,), ir.apply("and", found, lowering.scalar(mask, ir.DType.U32)))


SYNC = Instruction(lambda lowering, mask=None: None, name="sync_warp")
SHUFFLE = Instruction(_shuffle, writes="result")
REDUCE = Instruction(_reduce, writes="result")
MATCH = Instruction(_match, writes="result")
"""The last three stand before the expression that has their value, which reads the variable `result`."""


def is_warp_operation(statement: m.Statement) -> TypeGuard[m.Call]:
    return isinstance(statement, m.Call) and statement.instruction in (SYNC, SHUFFLE, REDUCE, MATCH)


def _emit(name: str, instruction: Instruction, dtype: m.DType, **arguments: Any) -> m.Load:
    result = m.Load(allocate("var", 1, dtype), (0,))
    result.buffer.name = name
    reader().emit(m.Call(name, instruction, {**arguments, "result": result}))
    return result


def _typed(value: Any) -> m.Expr:
    return m.cast(value, m.dtype_of(m.scalar(value)))


def shuffle(mode: str, value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = FULL_MASK) -> m.Load:
    """The mask only says which threads come, and here all that are active do."""
    if m.static(width) not in (None, 1, 2, 4, 8, 16, 32):
        raise TileLangError(f"the width of a shuffle is a power of two up to 32, not {width}", kind="BAD_ARGUMENTS")
    arguments = {"mode": mode, "value": _typed(value), "lane": m.scalar(delta), "width": m.scalar(width)}
    return _emit(f"shfl_{mode}", SHUFFLE, _typed(value).dtype, **arguments)


@NAMES.function()
def shfl_sync(value: Any, srcLane: Any, width: Any = WARP_SIZE, mask: Any = FULL_MASK) -> m.Load:
    return shuffle("sync", value, srcLane, width)


def _tvm_shuffle(mode: str, mask: Any, value: Any, lane: Any, width: Any, warp_size: Any, dtype: Any = None) -> m.Load:
    return shuffle(mode, value, lane, width)


def _warp_reduce(kind: str, value: Any) -> m.Load:
    return _emit(f"warp_reduce_{kind}", REDUCE, _typed(value).dtype, kind=kind, value=_typed(value))


def _votes(name: str, predicate: Any, wanted: bool, mask: Any) -> m.Load:
    vote = m.cast(m.apply("ne", predicate, 0), m.INT32)
    return _emit(name, MATCH, _UINT32, value=vote, wanted=int(wanted), mask=m.scalar(mask))


@NAMES.function("ballot_sync", "ballot")
def ballot_sync(predicate: Any, mask: Any = FULL_MASK) -> m.Expr:
    return m.cast(_votes("ballot_sync", predicate, True, mask), "uint64")


@NAMES.function()
def any_sync(predicate: Any, mask: Any = FULL_MASK) -> m.Expr:
    return m.cast(_votes("any_sync", predicate, True, mask) != 0, m.INT32)


@NAMES.function()
def all_sync(predicate: Any, mask: Any = FULL_MASK) -> m.Expr:
    return m.cast(_votes("all_sync", predicate, False, mask) == 0, m.INT32)


@NAMES.function()
def match_any_sync(value: Any, mask: Any = FULL_MASK) -> m.Load:
    return _emit("match_any_sync", MATCH, _UINT32, value=_typed(value), wanted=_typed(value), mask=m.scalar(mask))


@NAMES.function()
def get_lane_idx(warp_size: Any = None) -> Any:
    return linear_thread_index() % (WARP_SIZE if warp_size is None else warp_size)


@NAMES.function("get_warp_idx", "get_warp_idx_sync")
def get_warp_idx(warp_size: Any = None) -> Any:
    return linear_thread_index() // (WARP_SIZE if warp_size is None else warp_size)


@NAMES.function()
def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Any:
    return get_warp_idx(warp_size) // (4 if warps_per_group is None else warps_per_group)


NAMES.update(sync_warp=SYNC)
NAMES.update({f"shfl_{mode}": functools.partial(shuffle, mode) for mode in ("xor", "up", "down")})
NAMES.update({f"tvm_warp_shuffle_{mode}": functools.partial(_tvm_shuffle, mode) for mode in ("up", "down")})
NAMES.update(tvm_warp_shuffle=functools.partial(_tvm_shuffle, "sync"))
NAMES.update({f"warp_reduce_{kind}": functools.partial(_warp_reduce, kind) for kind in REDUCTIONS})
