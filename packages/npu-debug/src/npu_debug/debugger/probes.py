"""The instruction `probe`, through which a debugger's build of a kernel calls `native/npu_probe.h`."""

from __future__ import annotations

from pathlib import Path

from npu_core import ir, ops
from npu_core.chips import Chip, Pipe, Space
from npu_core.diagnostics import Location
from npu_core.errors import InvalidKernelError

NATIVE = Path(__file__).with_name("native")
ADDRESS = ir.Var("debugger probe")
"""The parameter that holds the address of the C++ object. No front end can make a name with a space."""

_CODE = {
    "reach": "npu::debugger::probe_at($address).reach(core, $number)",
    "keep": "npu::debugger::probe_at($address).keep(core, $number, $values)",
    **{
        action: f"npu::debugger::pass<&npu::debugger::Probe::{action}>($address, core, $number, $values)"
        for action in ("expose", "read", "wrote")
    },
}


def probe(action: str, number: int, *values: ir.Operand, location: Location | None = None) -> ir.Call:
    """A call of the probe's method `action`. It may be added only after the passes, since the verifier refuses it."""
    return ir.call(PROBE.name, ADDRESS, *values, location=location, action=action, number=number)


def _code(bound: ops.Bound) -> str:
    if bound.get("address") is None:
        return ""
    code = _CODE[str(bound.attributes["action"])]
    return code.replace(", $values", "") if bound.get("values") is None else code


def _check(bound: ops.Bound, chip: Chip) -> None:
    """IR text, such as a dump's, must not be able to call an address of its choice."""
    if bound.get("address") is not None:
        raise InvalidKernelError("only the debugger can give `probe` an address")


PROBE = ops.Instruction(
    "probe",
    "Show `values` to npu-debug's debugger, which alone can give the `address`. Without one it does nothing.",
    (
        ops.Port("address", ops.Access.VALUE, dtype=ir.INDEX, optional=True),
        ops.Port(
            "values",
            footprint=ops.Footprint.OWN,
            dtype="any",
            spaces=frozenset(Space),
            scalar=True,
            variadic=True,
            fractals=True,
        ),
    ),
    pipe=Pipe.S,
    options={"action": ops.Option("keep", tuple(_CODE)), "number": ops.Option(0), "buffer": ops.Option("")},
    spread=ops.Spread.NONE,
    meaning=ops.Native(_code),
    header=NATIVE / "npu_probe.h",
    spelling={"ascend": ""},
    check=_check,
)
