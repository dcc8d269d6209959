"""`triton.language.extra.cann.extension`."""

from __future__ import annotations

import enum

from npu_triton.builtins.creation import range_ as parallel
from npu_triton.builtins.debugging import debug_barrier
from npu_triton.builtins.extension import (
    compile_hint,
    extract_slice,
    gather_out_to_ub,
    get_element,
    index_put,
    index_select_simd,
    insert_slice,
    multibuffer,
    scatter_ub_to_out,
    scope,
)
from npu_triton.builtins.libdevice import FUNCTIONS as _LIBDEVICE
from npu_triton.builtins.math import cast
from npu_triton.builtins.reductions import sort
from npu_triton.builtins.shapes import flip
from npu_triton.values import missing as _missing

atan2, isfinited, finitef = (_LIBDEVICE[name] for name in ("atan2", "isfinited", "finitef"))

PIPE = enum.Enum("PIPE", "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_ALL PIPE_FIX")
SYNC_IN_VF = enum.Enum(
    "SYNC_IN_VF", "VV_ALL VST_VLD VLD_VST VST_VST VS_ALL VST_LD VLD_ST VST_ST SV_ALL ST_VLD LD_VST ST_VST"
)

_BY_HAND = "sync_block_all sync_block_set sync_block_wait sub_vec_id sub_vec_num fixpipe copy copy_from_ub_to_l1 custom"
globals().update(
    {
        name: _missing(name, "the toolkit's passes split the work between cores, and place and order it")
        for name in _BY_HAND.split()
    }
)
