"""`triton.language`."""

from __future__ import annotations

from npu_triton.builtins import extension as _extension
from npu_triton.builtins.creation import arange, full, num_programs, program_id, static_range, zeros, zeros_like
from npu_triton.builtins.creation import range_ as range
from npu_triton.builtins.debugging import (
    assume,
    debug_barrier,
    device_assert,
    device_print,
    max_constancy,
    max_contiguous,
    multiple_of,
    static_assert,
    static_print,
)
from npu_triton.builtins.math import abs_ as abs
from npu_triton.builtins.math import (
    add,
    cast,
    cdiv,
    ceil,
    clamp,
    cos,
    div_rn,
    erf,
    exp,
    exp2,
    fdiv,
    floor,
    fma,
    log,
    log2,
    maximum,
    minimum,
    mul,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    sqrt_rn,
    sub,
    swizzle2d,
    umulhi,
    where,
)
from npu_triton.builtins.memory import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    load,
    store,
)
from npu_triton.builtins.products import dot, dot_scaled
from npu_triton.builtins.random import (
    pair_uniform_to_normal,
    philox,
    rand,
    rand4x,
    randint,
    randint4x,
    randn,
    randn4x,
    uint_to_uniform_float,
)
from npu_triton.builtins.reductions import (
    argmax,
    argmin,
    associative_scan,
    cumprod,
    cumsum,
    histogram,
    map_elementwise,
    reduce,
    reduce_or,
    softmax,
    sort,
    topk,
    xor_sum,
)
from npu_triton.builtins.reductions import max_ as max
from npu_triton.builtins.reductions import min_ as min
from npu_triton.builtins.reductions import sum_ as sum
from npu_triton.builtins.shapes import (
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    flip,
    gather,
    interleave,
    join,
    permute,
    ravel,
    reshape,
    split,
    trans,
    view,
)
from npu_triton.builtins.windows import (
    advance,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    store_tensor_descriptor,
)
from npu_triton.conversion import to_tensor as _to_tensor
from npu_triton.dtypes import (
    PropagateNan,
    bfloat16,
    block_type,
    constexpr,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pointer_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from npu_triton.standin.language import core, extra, math, standard
from npu_triton.values import MAX_ELEMENTS as TRITON_MAX_TENSOR_NUMEL
from npu_triton.values import Builtin as _Builtin
from npu_triton.values import Descriptor as tensor_descriptor
from npu_triton.values import Tensor as tensor
from npu_triton.values import missing as _missing

# Triton-Ascend 3.2.0, which is the newest on PyPI, has these extensions here.
compile_hint, multibuffer, parallel = _extension.compile_hint, _extension.multibuffer, range
extract_slice, insert_slice, get_element = _extension.extract_slice, _extension.insert_slice, _extension.get_element

to_tensor = _Builtin(_to_tensor)
inline_asm_elementwise = _missing("inline_asm_elementwise", "write it with the language's functions")
bitonic_merge = _missing("bitonic_merge", "use tl.sort")


class const:
    """As an annotation, it marks a pointer that the kernel does not write through."""
