"""The slices that the npuir compiler ignores in Developer mode.

In that mode a buffer is a value, and the code generator of each instruction must cut a slice out of it and put the
result back. Several do not (`src/target/codegen_npuir_dev.cc`), and work on the whole buffer without a word.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.buffers import difference

_ALWAYS_WHOLE = {
    **dict.fromkeys(("vbrc", "arange", "vsin", "vcos", "verf", "vtanh"), ("dst",)),
    **dict.fromkeys(("fill", "clear"), ("buffer",)),
    **dict.fromkeys(("vcast", "cumsum", "reshape"), ("src", "dst")),
    "vsigmoid": ("A", "B"),
    "vselect": ("Cond", "A", "B"),
}
"""For each instruction, the parameters whose slices are lost."""
UNARY = ("vexp", "vln", "vrelu", "vsqrt", "vrsqrt", "vabs", "vrec", "vnot")
BINARY = (
    "vadd",
    "vsub",
    "vmul",
    "vdiv",
    "vmax",
    "vmin",
    "vand",
    "vor",
    "vxor",
    "vshl",
    "vshr",
    "vpow",
    "vcmp",
    "vexp2",
)
"""The instructions of each of these two families share a code generator. `vexp2` starts with a `vmul`."""


@dataclass(frozen=True)
class IgnoredSlice:
    """A call that names a part of a buffer, where the compiler takes all of it."""

    call: m.Call
    buffer: m.Buffer
    as_compiled: m.Call | None
    """The call on whole buffers, if that gives the elements that the author named the values that were meant."""

    @property
    def message(self) -> str:
        start = f"in Developer mode the npuir compiler gives `T.{self.call.name}` all of `{self.buffer}`, not this part"
        return start if self.as_compiled is None else f"{start}, so the rest of the result is overwritten too"

    @property
    def hint(self) -> str:
        advice = "give the part a buffer of its own, and move it with `T.copy`"
        return advice if self.as_compiled is None else f"name the whole buffers; to keep the rest, {advice}"

    @property
    def error(self) -> TileLangError:
        return TileLangError(self.message, hint=self.hint, location=self.call.location, kind="IGNORED_SLICE")


def ignored_slices(kernel: m.Kernel) -> Iterator[IgnoredSlice]:
    """They are found in a kernel for Developer mode. A call with sizes that the linter does not know is passed over."""
    for call in m.find(kernel.body, m.Call):
        if (name := call.main_name) == "gemm":
            # A product that is smaller than its buffer lands at the start of it, and leaves the rest alone.
            product = call.arguments["C"]
            if isinstance(product, m.Memory) and m.is_known(product.starts) and not _starts_at_zero(product):
                yield IgnoredSlice(call, product.buffer, None)
        elif name in (*_ALWAYS_WHOLE, *UNARY, *BINARY) and (found := _in_vector_instruction(call, name)):
            yield found


def _in_vector_instruction(call: m.Call, name: str) -> IgnoredSlice | None:
    size = call.arguments.get("size")
    parts = {key: _part(value, size) for key, value in call.arguments.items() if isinstance(value, m.Memory)}
    if not m.is_known([size, [(part.starts, part.shape, part.buffer.shape) for part in parts.values()]]):
        return None
    lost = {key: parts[key] for key in _taken_whole(name, parts) if key in parts and not _is_whole(parts[key])}
    if not lost:
        return None
    written = call.instruction.writes
    buffer = next((part for key, part in lost.items() if key == written), next(iter(lost.values()))).buffer
    # A slice of `cumsum` fails before the code generator, and one of `reshape` changes which element goes where.
    if name in ("cumsum", "reshape") or written not in parts or not all(map(_starts_at_zero, lost.values())):
        return IgnoredSlice(call, buffer, None)
    shapes = {key: (part.shape, part.buffer.shape if key in lost else part.shape) for key, part in parts.items()}
    result = shapes.pop(str(written))
    if not all(_stays_paired(*source, *result) for source in shapes.values()):
        return IgnoredSlice(call, buffer, None)
    arguments = {key: lost[key].buffer if key in lost else value for key, value in call.arguments.items()}
    arguments.pop("size", None)
    return IgnoredSlice(call, buffer, replace(call, arguments=arguments))


def _taken_whole(name: str, parts: dict[str, m.Operand]) -> Sequence[str]:
    first = parts["A"].shape if "A" in parts else ()
    if name in UNARY:  # It cuts out only a source whose size is known at compile time.
        return ("A", "B") if any(m.static(size) is None for size in first) else ()
    if name in BINARY:  # One element counts as a scalar, which only the second operand can be.
        return ("A",) if all(m.static(size) == 1 for size in first) else ()
    return _ALWAYS_WHOLE[name]


def _part(memory: m.Memory, size: Any) -> m.Operand:
    """The elements that an argument names. `size` is for the last axes, and a slice ignores it."""
    if isinstance(memory, m.Slice) or (isinstance(memory, m.Buffer) and not isinstance(size, list | tuple)):
        return m.Operand(memory.buffer, memory.starts, memory.shape)
    rank = memory.buffer.rank
    given = size if isinstance(size, list | tuple) and all(map(m.is_scalar, size)) else ()
    return m.Operand(memory.buffer, memory.starts, (*[1] * rank, *given)[-rank:])


def _starts_at_zero(part: m.Operand | m.Memory) -> bool:
    return all(m.static(start) == 0 for start in part.starts)


def _is_whole(part: m.Operand) -> bool:
    return _starts_at_zero(part) and all(map(_equal, part.shape, part.buffer.shape))


def _equal(a: m.Scalar, b: m.Scalar) -> bool:
    return m.static(difference(a, b)) == 0


def _stays_paired(*shapes: Sequence[m.Scalar]) -> bool:
    """Whether each element of a result comes from the same element of a source, both as written and as compiled."""
    return all(
        m.static(taken) == 1 or (_equal(named, result_named) and _equal(taken, result_taken))
        for named, taken, result_named, result_taken in zip(*map(reversed, shapes), strict=False)
    )
