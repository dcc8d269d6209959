"""The cube unit: matrix products, and the way out of L0C."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npu_core.chips import Arch, Chip, Pipe, Space
from npu_core.errors import InvalidKernelError, UnsupportedError
from npu_core.ir import ONE, Call, DType, View, static
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import SWITCH, Access, Footprint, Instruction, Native, Option, Port, Spread
from npu_core.ops.dtype_sets import FLOATS, on
from npu_core.ops.pto import transfer as pto
from npu_core.ops.transfer import ATOMIC, atomic_or

if TYPE_CHECKING:
    from torch import Tensor

ACCUMULATORS = {**dict.fromkeys(FLOATS, DType.F32), DType.I8: DType.I32}
"""The dtype of a product, by that of its factors."""
_DRAINED = {DType.F32: FLOATS, DType.I32: frozenset({DType.I32})}
_PHASE = {"phase": Option("none", ("none", "partial", "final"))}


def _port(name: str, space: Space, access: Access = Access.READ, *, optional: bool = False) -> Port:
    is_factor = space in (Space.L0A, Space.L0B)
    return Port(name, access, Footprint.OWN, "main" if is_factor else "any", frozenset({space}), optional=optional)


def is_staged_by_pass(call: Call) -> bool:
    """Whether a call is a `matmul` of a logical kernel whose factors a pass has yet to take to L0A and L0B."""
    views = [view for view in call.operands[:3] if isinstance(view, View) and len(view.dims) == 2]
    is_plain = call.op == "matmul" and len(views) == 3 and views[0].space is Space.L0C and not call.attributes
    return is_plain and all(view.space in (Space.GM, Space.UB, Space.L1) for view in views[1:])


def _check_matmul(bound: Bound, chip: Chip) -> None:
    if bound.get("acc") is not None and bound.get("bias") is not None:
        raise UnsupportedError("`matmul` starts from `acc` or from `bias`, not both", hint="add the bias to the first")
    lhs = bound.window("lhs")
    (m, k), n = lhs.shape[-2:], bound.window("rhs").shape[-1]
    shapes = {"dst": (m, n), "lhs": (m, k), "rhs": (k, n), "acc": (m, n), "bias": (ONE, n)}
    for argument, window in bound.memory():
        what = f"`{argument.port.name}` of `matmul`"
        if argument.port.dtype != "main" and window.dtype is not ACCUMULATORS[lhs.dtype]:
            raise InvalidKernelError(
                f"{what} is {window.dtype}, but products of {lhs.dtype} are summed in {ACCUMULATORS[lhs.dtype]}",
                kind="WRONG_DTYPE",
            )
        sizes = zip(("rows", "columns"), window.shape[-2:], shapes[argument.port.name], strict=True)
        for axis, given, needed in sizes:
            if None not in (static(given), static(needed)) and static(given) != static(needed):
                raise InvalidKernelError(
                    f"{what} has {static(given)} {axis}, where {static(needed)} are needed",
                    kind="WRONG_SHAPE",
                    hint="[m, k] times [k, n] gives [m, n], and a bias is [1, n]",
                )


def _product(lhs: Tensor, rhs: Tensor, acc: Tensor | None = None, bias: Tensor | None = None, **_: object) -> Tensor:
    exact = sum((start.double() for start in (acc, bias) if start is not None), lhs.double() @ rhs.double())
    return exact.float() if lhs.is_floating_point() else exact.long().int()


def _check_drain(bound: Bound, chip: Chip) -> None:
    dst, src = bound.window("dst"), bound.window("src")
    if dst.dtype not in _DRAINED[src.dtype]:
        allowed = ", ".join(str(dtype) for dtype in DType if dtype in _DRAINED[src.dtype])
        raise InvalidKernelError(
            f"{src.dtype} cannot leave L0C as {dst.dtype}", kind="WRONG_DTYPE", hint=f"it can leave as {allowed}"
        )
    if dst.space is Space.UB and chip.arch is not Arch.A5:
        raise UnsupportedError(f"the {chip.name} has no path from L0C to UB", hint="go through a workspace in GM")
    if bound.attributes["atomic"] and dst.space is not Space.GM:
        raise InvalidKernelError(f"an atomic add goes to GM, not to {dst.space.name}", kind="WRONG_SPACE")


INSTRUCTIONS = (
    Instruction(
        "matmul",
        "`dst = lhs @ rhs`, plus `acc` (which may be `dst`) or the row `bias`. Each element starts from that, or from"
        " zero, and takes one fused multiply-add in f32 for each k, in ascending order; i8 is summed in i32. With a"
        " `phase` it waits until the unit flag of `dst` is clear, and `final` then sets it. In a logical kernel, the"
        " two factors may instead be in GM, UB or L1.",
        (
            _port("dst", Space.L0C, Access.WRITE),
            _port("lhs", Space.L0A),
            _port("rhs", Space.L0B),
            _port("acc", Space.L0C, optional=True),
            _port("bias", Space.BIAS, optional=True),
        ),
        pipe=Pipe.M,
        dtypes=on(ACCUMULATORS),
        options=_PHASE,
        spread=Spread.MATMUL,
        meaning=Native(
            "npu::matmul(core, $site, npu::type_of<$T>, $dst, $lhs, $rhs, npu::optional($acc), npu::optional($bias))"
        ),
        reference=_product,
        check=_check_matmul,
        spelling={"npuir": "@matmul", "ascend": pto.matmul},
    ),
    Instruction(
        "drain",
        "Copy out of L0C: apply `relu`, round to the dtype of `dst` (ties to even), and write or, with `atomic`, add."
        " With a `phase` it waits until the unit flag of `src` is set, and `final` then clears it.",
        (
            Port(
                "dst",
                atomic_or(Access.WRITE),
                dtype="any",
                spaces=frozenset({Space.GM, Space.UB, Space.L1}),
                fractals=True,
            ),
            Port("src", spaces=frozenset({Space.L0C})),
        ),
        pipe=Pipe.FIX,
        dtypes=on(_DRAINED),
        options={"relu": SWITCH, **ATOMIC, **_PHASE},
        domain="src",
        meaning=Native(
            "npu::copy_as(core, $dst, npu::type_of<$T_dst>, $src, npu::type_of<$T>, {.relu = $relu, .atomic = $atomic})"
        ),
        reference=lambda src, relu=False, **_: src.relu() if relu else src,
        check=_check_drain,
        spelling={"npuir": hivm.drain, "ascend": pto.drain},
    ),
)
