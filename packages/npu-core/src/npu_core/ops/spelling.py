"""How an instruction is written on a device target."""

from __future__ import annotations

from npu_core.chips import Chip
from npu_core.errors import NoSpellingError
from npu_core.ops.binding import Bound


def spell(bound: Bound, chip: Chip, target: str) -> str:
    """The template that a call's declaration gives for `target`. A call that has none is an error at its line."""
    spelling = bound.instruction.spelling.get(target)
    try:
        code = spelling if spelling is None or isinstance(spelling, str) else spelling(bound, chip)
    except NoSpellingError as error:
        raise refusal(bound, chip, target, error) from None
    if code is None:
        raise refusal(bound, chip, target)
    return code


def refusal(bound: Bound, chip: Chip, target: str, cause: NoSpellingError | None = None) -> NoSpellingError:
    """The error that names a call which a target cannot write."""
    reason, hint = ("", "") if cause is None else (f": {cause.diagnostic.message}", cause.diagnostic.hint)
    what = f"`{bound.call.op}`" + (f" of {bound.dtype}" if bound.dtype else "")
    return NoSpellingError(
        f"the target `{target}` cannot write {what} for the {chip.name}{reason}",
        hint=hint or "use other instructions here",
        location=bound.call.location,
    )
