"""Instructions with which a kernel prints, checks itself and stops.

Text goes to the process's standard output, whole lines at a time. A line that a core leaves open ends with the launch.
"""

from __future__ import annotations

from pathlib import PurePath

from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import InvalidKernelError
from npu_core.ir import DType
from npu_core.ops import cpp
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import SWITCH, Access, Footprint, Instruction, Native, Option, Port, Spread
from npu_core.ops.formats import check_format, with_lengths
from npu_core.ops.pto import control as pto

PRINTING = frozenset({"printf", "assert", "dump_data"})
"""The instructions that write to standard output."""

_VALUES = Port("values", Access.VALUE, dtype="any", variadic=True)
_DUMP_PIPES = {Space.UB: Pipe.V, Space.L0C: Pipe.FIX}


def _literal(text: str) -> str:
    """A C++ string that also passes through the code template unchanged."""
    return cpp.string(text).replace("$", "$$")


def _format(bound: Bound, lead: str = "", *, whole_lines: bool = False) -> str:
    """What a call prints: its place, `lead`, and its own format."""
    place, text = bound.call.location, str(bound.attributes["format"])
    if bound.attributes["loc"] and place is not None:
        lead = f"[{PurePath(place.file).name}:{place.line}] {lead}"
    text = lead.replace("%", "%%") + text
    if whole_lines and text and not text.endswith("\n"):
        text += "\n"
    return text


def _message(bound: Bound, lead: str = "", *, whole_lines: bool = False) -> str:
    """The `npu::Formatted` of a call."""
    text = _format(bound, lead, whole_lines=whole_lines)
    return f"{{{_literal(text)}, {{$values}}}}" if bound.get("values") is not None else f"{{{_literal(text)}}}"


def _check(bound: Bound, chip: Chip) -> None:
    dtypes = [argument.value.dtype for argument in bound.arguments if argument.port is _VALUES]
    check_format(str(bound.attributes["format"]), dtypes)


def _failure(bound: Bound) -> str:
    text = bound.attributes["text"]
    return f"Assertion failed: {text}\n" if text else "Assertion failed\n"


def _assert(bound: Bound) -> str:
    return f"if (!($condition)) npu::print(core, {_message(bound, _failure(bound), whole_lines=True)})"


def _on_chip(bound: Bound, chip: Chip) -> str:
    op = bound.call.op
    text = _literal(with_lengths(_format(bound, _failure(bound) if op == "assert" else "", whole_lines=op != "printf")))
    if op == "dump_data":
        return pto.dump(text, bound)
    return ("if (!$condition) " if op == "assert" else "") + pto.printing(text, bound)


def _trap(bound: Bound) -> str:
    one_line = " ".join(str(bound.attributes["message"]).replace("\0", " ").split())
    if bound.get("values") is not None:
        return f"npu::trap(core, $site, {_literal(one_line.replace('%', '%%').replace('%%d', '%lld'))}, $values)"
    return f'core.fault($site, "TRAP", "%s", {_literal(one_line)})'


def _check_trap(bound: Bound, chip: Chip) -> None:
    places = str(bound.attributes["message"]).count("%d")
    if bound.arguments and len(bound.arguments) != places:
        raise InvalidKernelError(f"the message of `trap` has `%d` for {places} values, not {len(bound.arguments)}")


INSTRUCTIONS = (
    Instruction(
        "printf",
        "Print `values` by `format`, whose specifiers are `%[flags][width][.precision]` and one of `d`, `i`, `u`, `x`,"
        " `f` and `p`. With `loc`, `[file:line] ` comes first.",
        (_VALUES,),
        pipe=Pipe.S,
        options={"format": Option(), "loc": SWITCH},
        spread=Spread.NONE,
        meaning=Native(lambda bound: f"npu::print(core, {_message(bound)})"),
        check=_check,
        spelling={"npuir": "@print", "ascend": _on_chip},
    ),
    Instruction(
        "dump_data",
        "Print a heading as `printf` would, and then a line for each row of `src`.",
        (Port("src", footprint=Footprint.OWN, spaces=frozenset(Space), fractals=True), _VALUES),
        pipe=lambda bound: _DUMP_PIPES.get(bound.window("src").space, Pipe.S),
        options={"format": Option(""), "loc": SWITCH},
        domain="src",
        spread=Spread.NONE,
        meaning=Native(lambda bound: f"npu::dump(core, $src, npu::type_of<$T>, {_message(bound, whole_lines=True)})"),
        check=_check,
        spelling={"npuir": "@print", "ascend": _on_chip},
    ),
    Instruction(
        "assert",
        "Unless `condition` holds, print `Assertion failed: ` and `text`, and below it `values` as `printf` would."
        " The kernel goes on.",
        (Port("condition", Access.VALUE, dtype=DType.BOOL), _VALUES),
        pipe=Pipe.S,
        options={"text": Option(""), "format": Option(""), "loc": SWITCH},
        spread=Spread.NONE,
        meaning=Native(_assert),
        check=_check,
        spelling={"ascend": _on_chip},
    ),
    Instruction(
        "trap",
        "Stop the launch with an AIC Error of kind TRAP, which says `message`. Each `%d` in it takes one of `values`.",
        (Port("values", Access.VALUE, dtype=DType.I64, variadic=True),),
        pipe=Pipe.S,
        options={"message": Option("the kernel reached a trap")},
        spread=Spread.NONE,
        meaning=Native(_trap),
        check=_check_trap,
        spelling={"npuir": "@trap", "ascend": "trap()"},
    ),
)
