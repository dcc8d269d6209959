"""Shuffles, votes and reductions of a warp as maps. The threads are the lanes of a tile, so they meet in a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import warps
from npu_tilelang_migrate.dialects.gpu.warps import WARP_SIZE
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nodes import EXCHANGE, For, Map

if TYPE_CHECKING:
    from npu_tilelang_migrate.migrate.transform.elements import Elements


def translate(out: Elements, call: m.Call) -> None:
    given = call.arguments
    if call.instruction is warps.SYNC:
        return  # A port runs each statement for all threads before the next.
    if given.get("kind", "sum") not in nodes.REDUCTIONS:
        raise Refusal(
            f"`T.{call.name}` works on the bits of a whole warp, which npuir cannot gather from a tile",
            hint="reduce 0s and 1s with `T.warp_reduce_sum`, `T.warp_reduce_max` or `T.warp_reduce_min`",
        )
    if not out.issuers:
        raise Refusal(
            f"`T.{call.name}` needs the threads of a warp, and this runs in one thread",
            hint="index by `T.get_thread_binding()`, or use `T.reduce_sum` and its kin on a fragment",
        )
    value, result = out.scalar(given["value"]), out.scalar(given["result"])
    found: m.Scalar
    if call.instruction is warps.SHUFFLE:
        source = _source(out, given["mode"], out.scalar(given["lane"]), out.scalar(given["width"]))
        found = m.Load(_published(out, value, result.dtype), (source,))
    elif call.instruction is warps.MATCH:
        found = _matching(out, value, out.scalar(given["wanted"]), out.scalar(given["mask"]), result.dtype)
    else:
        width = out.scalar(given.get("width", WARP_SIZE))
        found = _reduced(out, given["kind"], value, result.dtype, width)
    out.emit(Map(result, found))


def _published(out: Elements, value: m.Scalar, dtype: m.DType) -> m.Buffer:
    """A buffer that holds each thread's value at the thread's number."""
    number, count = out.thread_number()
    buffer = m.Buffer("lanes", (count,), dtype, EXCHANGE)
    out.emit(Map(m.Load(buffer, (number,)), value))
    return buffer


def _source(out: Elements, mode: str, given: Any, width: Any) -> m.Scalar:
    """The thread that each reads from. As in PTX, one whose source is out of its group's reach keeps its own value."""
    number, _ = out.thread_number()
    given, place = (simplified(x) for x in (m.apply("mod", given, WARP_SIZE), number % width))
    if mode == "sync":
        return simplified(number - place + m.apply("mod", given, width))
    if mode == "xor":
        partner = m.apply("xor", number, given)
        is_near = algebra.at_most(m.apply("add", given, 1), width) or algebra.equal(width, WARP_SIZE)
        source = partner if is_near else m.apply("select", partner < number - place + width, partner, number)
    elif mode == "down":
        source = m.apply("select", m.apply("add", place, given) < width, number + given, number)
    else:
        source = m.apply("select", m.apply("ge", place, given), number - given, number)
    return out.held("source", simplified(source))  # npuir's scalars have no `xor`, and its tiles have.


def _matching(out: Elements, value: m.Scalar, wanted: m.Scalar, mask: m.Scalar, dtype: m.DType) -> m.Scalar:
    """For each thread, a bit for each one in its warp that takes part and has the `wanted` value."""
    number, count = out.thread_number()
    if m.dtype_of(value).is_float:
        value, wanted = (m.bitcast(one, m.DType(f"uint{m.dtype_of(value).bits}")) for one in (value, wanted))
    lanes, every = _published(out, value, m.dtype_of(value)), nodes.lane("i", count)
    is_active = m.Buffer("is_active", (count,), m.INT32, "shared")
    out.emit(Map(m.Load(is_active, (every,)), 0, (every,)))
    out.emit(Map(m.Load(is_active, (number,)), 1))
    bits, turn = (
        m.Load(m.Buffer("votes", (), dtype, "var"), ()),
        Counter("vote", m.INT32, m.Role.LOOP, extent=WARP_SIZE),
    )
    other = simplified(number // WARP_SIZE * WARP_SIZE + (WARP_SIZE - 1) - turn)  # The highest bit comes first.
    agrees = m.apply("logical_and", m.Load(is_active, (other,)) != 0, m.Load(lanes, (other,)) == wanted)
    out.emit(Map(bits, m.cast(0, dtype)))
    with out.collecting() as body:
        out.emit(Map(bits, m.apply("or", bits << 1, m.cast(agrees, dtype))))
    out.emit(For(turn, tuple(body)))
    return m.apply("and", bits, m.cast(mask, dtype))  # type: ignore[no-any-return]


def _reduced(out: Elements, kind: str, value: m.Scalar, dtype: m.DType, width: m.Scalar) -> m.Load:
    """The total of each thread's group of `width` threads."""
    number, count = out.thread_number()
    if algebra.equal(count, width):
        total = m.Load(m.Buffer("total", (), dtype, EXCHANGE), ())
        out.emit(Map(total, value, tuple(out.issuers), op=kind, clear=True))
        return total
    lanes = _published(out, value, dtype)
    group, member = nodes.lane("warp", simplified(m.apply("ceildiv", count, width))), nodes.lane("lane", width)
    totals = m.Buffer("totals", (group.extent,), dtype, EXCHANGE)
    row = m.Load(lanes, (group * width + member,))
    out.emit(Map(m.Load(totals, (group,)), row, (group, member), op=kind, clear=True))
    return m.Load(totals, (simplified(number // width),))
