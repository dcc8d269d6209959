"""The GPU's instructions as maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import gemm, reductions
from npu_tilelang_migrate.dialects.gpu.warps import is_warp_operation
from npu_tilelang_migrate.dialects.gpu.windows import near_and_far, window
from npu_tilelang_migrate.migrate.errors import Refusal, review_note
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.transform import atomics, nodes, phases, warps
from npu_tilelang_migrate.migrate.transform.elements import Elements


def translate(out: Elements, call: m.Call) -> None:
    name, given = call.name, call.arguments
    if name == "copy":
        _copy(out, given["src"], given["dst"])
    elif name in ("fill", "clear"):
        target = _window(given["buffer"])
        lanes, mask = _lanes(out, target)
        out.map(_at(target, lanes), given.get("value", 0), lanes, mask=mask)
    elif name == "transpose":
        source, target = _window(given["src"]), _window(given["dst"])
        lanes, mask = _lanes(out, source)
        out.map(_at(target, [*lanes[:-2], *lanes[:-3:-1]]), _at(source, lanes), lanes, mask=mask)
    elif name in reductions.NAMES and "out" in given:
        _reduce(out, given.get("reduce_type", name.removeprefix("reduce_")), given)
    elif name == "cumsum":
        source, target = _window(given["src"]), _window(given["src"] if given["dst"] is None else given["dst"])
        lanes, mask = _lanes(out, source)
        along = lanes[given["dim"]]
        order = [*(lane for lane in lanes if lane is not along), along]
        op = "cumsum" if nodes.is_lane(along) else ""
        out.map(_at(target, lanes), _at(source, lanes), order, mask=mask, op=op, reverse=bool(given["reverse"]))
    elif name in gemm.NAMES:
        _gemm(out, given)
    elif atomics.needs_turns(call):
        _atomic_in_turns(out, call)
    elif name == "atomic_add":
        _atomic_add(out, given["dst"], given["value"], out.issuers_of(call))
    elif is_warp_operation(call):
        warps.translate(out, call)
    elif name == "sync_grid":
        message = "a port's blocks cannot wait for each other, so one core runs them all, one phase after the other"
        hint = "that is right but slow: write one kernel for each phase"
        out.program.notes.append(review_note(message, call.location, hint))
        out.emit(phases.GridBarrier())
    elif name in ("print", "device_assert"):
        out.program.notes.append(review_note(f"the port leaves this `T.{name}` out", call.location))
    elif name not in ("sync_threads", "finalize_reducer", "annotate_layout", "annotate_safe_value"):
        raise Refusal(f"`T.{name}` has no port", hint="write it with `T.Parallel`, or add a migration rule for it")


def _window(operand: Any, like: Sequence[m.Scalar] = ()) -> m.Operand:
    found = window(operand, like)
    return m.Operand(found.buffer, found.starts, tuple(map(algebra.simplified, found.shape)))


def _lanes(
    out: Elements, span: m.Operand, other: m.Operand | None = None
) -> tuple[list[m.Scalar], tuple[m.Scalar, ...]]:
    """A lane for each axis of a window, or zero where it has one element. `other` is the far side of a copy."""
    rooms: list[Any] = [None if nodes.is_global(span.buffer) else size for size in span.buffer.shape]
    if other is not None and not nodes.is_global(other.buffer):
        for axis, twin in zip(span.axes, other.axes, strict=False):
            rooms[axis] = other.buffer.shape[twin] if rooms[axis] is None else rooms[axis]
    made = [
        out.lane("ijkl"[axis % 4], size, room) for axis, (size, room) in enumerate(zip(span.shape, rooms, strict=True))
    ]
    return [lane for lane, _ in made], tuple(test for _, mask in made for test in mask)


def _at(span: m.Operand, offsets: Sequence[m.Scalar]) -> m.Load:
    return m.Load(span.buffer, tuple(start + offset for start, offset in zip(span.starts, offsets, strict=True)))


def _along(span: m.Operand, lanes: Sequence[m.Scalar]) -> m.Load:
    """The element of a window whose axes of more than one element follow `lanes`."""
    if len(span.axes) != len(lanes):
        raise Refusal(
            f"the axes of {span} cannot be paired with those of the other operand for all sizes",
            hint="give both the same axes, and index the others by one element",
        )
    offsets = dict(zip(span.axes, lanes, strict=True))
    return _at(span, [offsets.get(axis, 0) for axis in range(len(span.shape))])


def _copy(out: Elements, src: Any, dst: Any, op: str = "", issuers: Sequence[m.Scalar] = ()) -> None:
    """As on the GPU, the side that is nearer to the threads gives the extents."""
    source, target = _window(src, getattr(dst, "shape", ())), _window(dst, getattr(src, "shape", ()))
    near, far = near_and_far(source, target)
    lanes, mask = _lanes(out, near, far)
    lanes = [lanes[axis] for axis in near.axes]
    out.map(_along(target, lanes), _along(source, lanes), [*issuers, *lanes], mask=mask, op=op)


def _reduce(out: Elements, kind: str, given: Any) -> None:
    op = kind.removeprefix("abs")
    if op not in nodes.REDUCTIONS:
        raise Refusal(f"npuir has no reduction `{kind}`", hint="reduce 0s and 1s with `T.reduce_max` or `T.reduce_min`")
    source, target = _window(given["buffer"]), _window(given["out"])
    lanes, mask = _lanes(out, source)
    value: m.Scalar = _at(source, lanes)
    if not (source.buffer.dtype.is_float and target.buffer.dtype.is_float):
        value = m.cast(value, target.buffer.dtype)
    kept = [lanes[axis] for axis in source.axes if axis != given["dim"] % len(lanes)]
    value = abs(value) if kind != op else value
    keeps_nan = target.buffer.dtype.bits == 16 and bool(given.get("nan_propagate"))
    out.map(_along(target, kept), value, lanes, mask=mask, op=op, clear=bool(given["clear"]), keeps_nan=keeps_nan)


def _gemm(out: Elements, given: Any) -> None:
    a, b, c = (_window(given[name]) for name in "ABC")
    turned = bool(given["transpose_A"]), bool(given["transpose_B"])
    extents = (*c.shape[-2:], a.shape[-2 if turned[0] else -1])
    i, j, k = (nodes.lane(name, out.scalar(extent)) for name, extent in zip("ijk", extents, strict=True))
    if any(len(side.axes) != 2 for side in (a, b, c)):
        raise Refusal("an operand of this GEMM is no matrix", hint="multiply in `T.Parallel`, and use `T.reduce_sum`")
    if any(out.is_guarded(_along(side, (i, j))) for side in (a, b, c)):
        hint = "copy it into a shared buffer first"
        raise Refusal("an operand of this GEMM is a view of a tensor, or has a layout or a safe value", hint=hint)
    product = m.Op(
        "mul", (_along(a, (k, i) if turned[0] else (i, k)), _along(b, (j, k) if turned[1] else (k, j))), c.buffer.dtype
    )
    clear = out.scalar(given["clear_accum"])
    out.map(_along(c, (i, j)), product, (i, j, k), op="gemm", clear=clear if isinstance(clear, m.Expr) else bool(clear))


def _atomic_in_turns(out: Elements, call: m.Call) -> None:
    op, dst, value = (call.arguments[name] for name in ("op", "dst", "value"))
    message = f"npuir's only atomic is an addition that returns nothing, so here the port does `T.{call.name}` in turns"
    hint = "that is right but slow: write a partial result for each block, and join those in a second kernel"
    out.program.notes.append(review_note(message, call.location, hint))
    if isinstance(dst, m.Load) and m.is_scalar(value):
        atomics.thread_by_thread(out, call)
        return
    if out.issuers_of(call):
        hint = "make it on one element at a time"
        raise Refusal(f"each thread makes this `T.{call.name}` on a whole window of its own", hint=hint)
    target = _window(dst, getattr(value, "shape", ()))
    source = target if m.is_scalar(value) else _window(value, getattr(dst, "shape", ()))
    near, far = near_and_far(source, target)
    lanes, mask = _lanes(out, near, far)
    lanes = [lanes[axis] for axis in near.axes]
    element, operand = _along(target, lanes), value if m.is_scalar(value) else _along(source, lanes)
    out.map(element, m.apply(op, element, m.cast(operand, element.dtype)), lanes, mask=mask)


def _atomic_add(out: Elements, dst: Any, value: Any, issuers: Sequence[m.Scalar]) -> None:
    if isinstance(value, m.Buffer | m.Slice):
        _copy(out, value, dst, "atomic", issuers)
        return
    target = _window(dst)
    lanes, mask = _lanes(out, target)
    out.map(_at(target, lanes), value, [*issuers, *lanes], mask=mask, op="atomic")
