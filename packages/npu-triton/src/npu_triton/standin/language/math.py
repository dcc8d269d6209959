"""`triton.language.math`."""

from npu_triton.builtins.math import abs_ as abs
from npu_triton.builtins.math import (
    ceil,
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
    rsqrt,
    sin,
    sqrt,
    sqrt_rn,
    tanh,
    umulhi,
)
