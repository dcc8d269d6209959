"""The instructions that order pipes and cores, and those that print."""

from __future__ import annotations

from npu_core.chips import HARDWARE_FLAG_IDS, Arch, Chip, Space
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, Expr, static
from npu_core.ops.binding import Bound

_EVENT_MODES = {"inter_block": 0, "inter_subblock": 1, "intra_block": 2}
_CORES = {"all": "$cores_of_kernel", "vector": "SyncCoreType::AIVOnly", "cube": "SyncCoreType::AICOnly"}


def flag(bound: Bound, chip: Chip) -> str:
    number = bound.get("id")
    assert isinstance(number, Expr)
    known = static(number)
    if known is not None and known >= HARDWARE_FLAG_IDS:
        raise NoSpellingError(
            f"the chip has {HARDWARE_FLAG_IDS} flags for each pair of pipes",
            hint=f"use at most {HARDWARE_FLAG_IDS} different ids between these two pipes",
        )
    event = "npu::flag($id)" if known is None else f"EVENT_ID{known}"
    return f"{bound.call.op}(PIPE_$src, PIPE_$dst, {event})"


def barrier(bound: Bound, chip: Chip) -> str:
    return "" if bound.pipe in chip.in_order_pipes else "pipe_barrier(PIPE_$pipe)"


def event(bound: Bound, chip: Chip) -> str:
    verb, mode = bound.call.op.partition("_")[0], str(bound.attributes["mode"])
    if chip.arch is Arch.A5 and mode in ("intra_block", "unicast_block"):
        return (
            f"npu::{verb}_in_block<PIPE_$pipe>($id)"
            if mode == "intra_block"
            else f"{verb}_intra_block(PIPE_$pipe, $id)"
        )
    if mode not in _EVENT_MODES:
        raise NoSpellingError("it has no event for one vector core alone")
    if verb == "set":
        return f"ffts_cross_core_sync(PIPE_$pipe, getFFTSMsg({_EVENT_MODES[mode]}, $id))"
    return "wait_flag_dev(PIPE_$pipe, $id)" if chip.arch is Arch.A5 else "wait_flag_dev($id)"


def sync_all(bound: Bound, chip: Chip) -> str:
    return f"SYNCALL<{_CORES[str(bound.attributes['cores'])]}>()"


def printing(message: str, bound: Bound) -> str:
    """`message` is a format in C's own terms, as a literal."""
    return f"cce::printf({message})" if bound.get("values") is None else f"cce::printf({message}, $printed_values)"


def dump(heading: str, bound: Bound) -> str:
    src = bound.window("src")
    if src.space not in (Space.GM, Space.UB) or src.dtype is DType.MASK or src.dtype.is_coded:
        raise NoSpellingError("the scalar unit prints only numbers in UB and GM", hint="copy them there first")
    return f"{printing(heading, bound)}; npu::dump($src)"
