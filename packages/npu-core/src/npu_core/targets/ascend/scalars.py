"""Names, types and scalar expressions, for the scalar unit and for the host."""

from __future__ import annotations

import re
from collections.abc import Mapping

from npu_core import ir
from npu_core.errors import NoSpellingError
from npu_core.ir import DType
from npu_core.ops import cpp
from npu_core.targets.ascend import TARGET
from npu_core.targets.expressions import OPERATORS, Expressions

_RESERVED = """
aicore at block_dim block_idx block_num cce dcci depths half host launch linux piece pto std stream sync_address tiling
tmp trap unix errno set_flag wait_flag pipe_barrier get_buf rls_buf set_intra_block wait_intra_block wait_flag_dev
ffts_cross_core_sync getFFTSMsg set_ffts_base_addr set_mask_norm set_mask_count set_vector_mask get_block_idx
get_block_num get_subblockid subblock_idx simt threadIdx mem_bar sprclr get_ar onward halves spare pad npu_left
vabs vabsdif vadd vaddcs vadds vand vaxpy vbr vcadd vcgadd vcgmax vcgmin vci vcmax vcmin vcpadd vcvt vdintlv vdiv vdup
vexp vexpdif vgather2 vgatherb vintlv vldas vlds vldus vln vlrelu vmadd vmax vmaxs vmin vmins vmul vmula vmull vmuls
vmulscvt vneg vnot vor vpack vprelu vrelu vscatter vsel vselr vshl vshls vshr vshrs vsldb vsqrt vsqz vsstb vstar vstas
vsts vstur vstus vsub vsubcs vtrc vunpack vusqz vxor
chistv2 dhistv2 movvp pand pmov pnot por ppack psel plds psts pstu punpack pxor
"""
_VENDOR_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}|([A-Z][a-z]+){2,}|\w+_t")
"""Macros, instructions and types."""

_ELEMENT_TYPES = {
    DType.MASK: "uint8_t",
    DType.BOOL: "uint8_t",
    DType.F16: "half",
    DType.BF16: "bfloat16_t",
    DType.F32: "float",
    DType.F8E4M3: "float8_e4m3_t",
    DType.F8E5M2: "float8_e5m2_t",
    DType.F8E8M0: "float8_e8m0_t",
    DType.HF8: "hifloat8_t",
    DType.F4E2M1: "float4_e2m1x2_t",
    DType.F4E1M2: "float4_e1m2x2_t",
}
_FUNCTIONS = {
    "abs": "npu::absolute({0})",
    "min": "npu::min<{T}>({0}, {1})",
    "max": "npu::max<{T}>({0}, {1})",
    "relu": "npu::max<{T}>({0}, 0)",
    "rem": "npu::remainder<{T}>({0}, {1})",
    "shl": "npu::shift_left<{T}>({0}, {1})",
    "shr": "npu::shift_right<{T}>({0}, {1})",
    "recip": "(1.0f / ({0}))",
    "fma": "(({0}) * ({1}) + ({2}))",
    "round": "npu::to_whole<npu::Round::rint>({0})",
    **{mode: f"npu::to_whole<npu::Round::{mode}>({{0}})" for mode in ("floor", "ceil", "trunc")},
}
SLOW_FUNCTIONS = {
    "exp": "npu::exponential({0})",
    "log": "npu::logarithm({0})",
    "sqrt": "npu::square_root({0})",
    "rsqrt": "(1.0f / npu::square_root({0}))",
    "pow": "npu::raised({0}, {1})",
    "sin": "npu::shifted_sine({0}, 0)",
    "cos": "npu::shifted_sine({0}, 1)",
}
"""These take the scalar unit hundreds of steps."""
_ON_THE_HOST = {"fma": "__builtin_fmaf({0}, {1}, {2})"}
_OTHER_FORMS = frozenset({"fill", "broadcast", "iota", "cast", "bitcast", *OPERATORS})


def has_scalar_form(op: str) -> bool:
    """Whether the scalar unit can work out one element of an elementwise instruction."""
    return op in _FUNCTIONS or op in SLOW_FUNCTIONS or op in _OTHER_FORMS


def element_type(dtype: DType) -> str:
    """PTO's type for the elements of a tile. A mask is a tile of bytes."""
    if dtype.is_integer:
        return f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t"
    if dtype not in _ELEMENT_TYPES:
        raise NoSpellingError(f"it has no tiles of {dtype}")
    return _ELEMENT_TYPES[dtype]


def argument_type(dtype: DType) -> str:
    """The type in which a scalar goes from the host to the cores."""
    return "float" if dtype.is_float else "int32_t" if dtype.is_bool else element_type(dtype)


def converted(value: str, source: DType, result: DType, mode: str, saturates: bool) -> str:
    """What the instruction `cast` makes of a scalar."""
    if result.is_bool:
        return f"(({value}) != 0)"
    if source.is_float and (result.is_integer or source is result is DType.F32):
        value = f"npu::to_whole<npu::Round::{mode}>({value})"
    elif result.is_float and mode != "rint" and result.bits <= source.bits:
        raise NoSpellingError(f"the scalar unit cannot round to {result} in the mode `{mode}`")
    if result.is_float:
        return f"npu::rounded<{cpp.lane_type(result)}>({value if source.is_float else f'npu::to_float({value})'})"
    kind = cpp.scalar_type(result)
    return f"npu::saturated<{kind}>({value})" if source.is_float or saturates else f"{kind}({value})"


class Identifiers(cpp.Identifiers):
    """A name that may hide one of the vendor's gets an underscore."""

    def __init__(self) -> None:
        super().__init__(_RESERVED.split())

    def fresh(self, wanted: str) -> str:
        name = super().fresh(wanted)
        return f"{name}_" if _VENDOR_NAME.fullmatch(name) else name


class Scalars(Expressions):
    """`used` gathers the variables and arrays that have been spelled."""

    def __init__(self, names: cpp.Identifiers, builtins: Mapping[str, str] | None) -> None:
        """Without `builtins` it writes for the host."""
        super().__init__(names)
        self.used: dict[ir.Var | ir.Array, None] = {}
        self.substitutions: dict[ir.Expr, str] = {}
        """The text of variables that stand for something else."""
        self._builtins = builtins
        self._functions = _FUNCTIONS | SLOW_FUNCTIONS | (_ON_THE_HOST if builtins is None else {})

    def _spell(self, node: ir.Expr, bare: bool = False) -> str:
        if isinstance(node, ir.Var) and node in self.substitutions:
            return self.substitutions[node]
        named = node.base if isinstance(node, ir.Element) else node
        if isinstance(named, ir.Var | ir.Array):
            self.used[named] = None
        return super()._spell(node, bare)

    def _builtin(self, name: str) -> str:
        assert self._builtins is not None, "the verifier lets the tiling ask for no core"
        return self._builtins[name]

    def _checked(self, function: str, args: list[str]) -> str:
        return f"{function}({', '.join(args)})"

    def _by_instruction(self, node: ir.Apply, args: list[str]) -> str:
        source, result = node.args[-1].dtype, node.dtype
        if node.op == "cast":
            return converted(args[0], source, result, "rint" if result.is_float else "trunc", saturates=False)
        if node.op == "bitcast" and not {source, result} & {DType.F16, DType.BF16}:
            bits = f"npu::bits_of({args[0]})" if source.is_float else args[0]
            return f"npu::from_bits({bits})" if result.is_float else f"{cpp.scalar_type(result)}({bits})"
        if node.op == "bitcast" and self._builtins is not None:
            element = f"npu::element_of<{element_type(source)}>({args[0]})"
            return f"npu::scalar_of(npu::reinterpreted<{element_type(result)}>({element}))"
        if node.op not in self._functions:
            raise NoSpellingError(
                f"the target `{TARGET}` cannot write `{node.op}` of a scalar", hint="compute it on a tile"
            )
        text = self._functions[node.op].format(*args, T=cpp.scalar_type(source))
        return f"npu::rounded<{cpp.lane_type(result)}>({text})" if result in (DType.F16, DType.BF16) else text
