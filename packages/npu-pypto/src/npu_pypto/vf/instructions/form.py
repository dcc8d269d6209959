"""What the declarations of all instructions on registers share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Literal

from npu_core import ir
from npu_core.chips import Arch, Chip
from npu_core.errors import NoSpellingError
from npu_core.ir import DType
from npu_core.ops import Access, Bound, Code, Instruction, Native, Option, Port, Spread

REGISTER_BYTES = 256
NATIVE = Path(__file__).parent / "native"

INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
SIGNED = frozenset(dtype for dtype in INTEGERS if dtype.is_signed)
REALS = frozenset({DType.F16, DType.F32})
FLOATS = REALS | {DType.BF16}
NUMBERS = INTEGERS | FLOATS
DATA = frozenset(DType) - {DType.MASK}

_MOVED_AS_THEY_ARE = NUMBERS | {DType.F8E4M3, DType.F8E5M2}


def size_of(dtype: DType) -> int:
    """The bytes of a lane. The 4-bit types go in pairs, and a mask has a bit for each byte."""
    return max(dtype.bits // 8, 1)


def source(
    name: str, dtype: DType | Literal["main", "integer", "any"] = "main", scalar: bool = False, optional: bool = False
) -> Port:
    return Port(name, dtype=dtype, register=True, scalar=scalar, optional=optional)


def result(name: str = "dst", dtype: DType | Literal["main", "any"] = "main") -> Port:
    return Port(name, Access.WRITE, dtype=dtype, register=True)


def value(name: str, dtype: DType | Literal["main"] = ir.INDEX) -> Port:
    return Port(name, Access.VALUE, dtype=dtype)


MASK = source("mask", DType.MASK)
SIZE = Option(None, (1, 2, 4, 8))


def is_mask(bound: Bound) -> bool:
    return bound.dtype is DType.MASK


def lane_size(bound: Bound) -> int:
    """The attribute `size`, or else that of the main dtype."""
    return int(bound.attributes.get("size") or size_of(bound.dtype or DType.U8))


def declare_in(
    header: str,
    name: str,
    doc: str,
    ports: Sequence[Port],
    dtypes: Iterable[DType],
    code: Code,
    spelling: Code,
    options: Mapping[str, Option] | None = None,
    definition: str = "",
    check: Callable[[Bound, Chip], None] | None = None,
) -> Instruction:
    """An instruction `vf_<name>`, with its C++ in `header`. In `code` and `spelling`, `$N` is the bytes of a lane.

    In `spelling`, `$B` is its bits, `$U` the unsigned type of its width, and `$P` the type
    through which it moves. `$as_port` is a register read as `$P`, and `$at` points to byte `$offset` of `$tile`.
    """

    def on_host(bound: Bound) -> str:
        return Template(code if isinstance(code, str) else code(bound)).safe_substitute(N=lane_size(bound))

    def on_device(bound: Bound, chip: Chip) -> str:
        text = spelling if isinstance(spelling, str) else spelling(bound)
        return Template(text).safe_substitute(_template_fields(bound))

    return Instruction(
        f"vf_{name}",
        doc,
        tuple(ports),
        dtypes={Arch.A5: frozenset(dtypes)},
        options=options or {},
        # The meanings follow undefined lanes themselves, through the marks of registers. `--trap-nan` reads this.
        spread=Spread.ELEMENT if header == "lanes" and name != "repeat" else Spread.NONE,
        regions=(ir.VectorFunction,),
        meaning=Native(on_host, definition),
        header=NATIVE / f"pypto_vf_{header}.h",
        spelling={"ascend": on_device},
        check=check,
    )


def narrow_only(spelling: Code) -> Callable[[Bound], str]:
    """`spelling`, for an instruction that the chip lacks for 64-bit lanes."""

    def checked(bound: Bound) -> str:
        require_narrow(bound)
        return spelling if isinstance(spelling, str) else spelling(bound)

    return checked


def require_narrow(bound: Bound) -> None:
    """Refuse a spelling for 64-bit lanes, which the chip works on only as pairs of 32-bit ones."""
    if lane_size(bound) == 8:
        raise NoSpellingError("the chip has it for lanes of up to 32 bits", hint="work on the two 32-bit halves")


def _template_fields(bound: Bound) -> dict[str, object]:
    size = lane_size(bound)
    unsigned = f"uint{8 * min(size, 4)}_t"
    is_plain = bound.dtype in _MOVED_AS_THEY_ARE and size_of(bound.dtype) == size < 8
    moved = "$T" if is_plain else unsigned
    cast = "" if is_plain else f"(RegTensor<{moved}>&)"
    views = {f"as_{argument.port.name}": f"{cast}${argument.port.name}" for argument in bound.arguments}
    start = "$tile" if bound.get("offset") == ir.ZERO else "($tile + $offset)"
    return {"N": size, "B": 8 * size, "U": unsigned, "P": moved, "at": f"(__ubuf__ {moved}*){start}", **views}
