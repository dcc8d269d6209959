"""The `T.*` names that the real compilers accept and that a dialect here may not declare. Using one is no error."""

from __future__ import annotations

import re

_FUNCTIONS = "acos acosh asin asinh atan atan2 atanh cosh sinh tan exp10 hypot ldexp nextafter clz popcount"
_TILELANG = """
    Fragment Layout all_of annotate_padding any_of c2d_im2col clamp dp4a get_block_binding get_block_bindings
    get_let_value has_let_value import_source make_tensor ptr reshape view
"""
_TVM_SCRIPT = """
    Assert Broadcast LetStmt Ramp Shuffle StringImm Var address_of alloc_buffer allocate attr axis block buffer
    decl_buffer env_thread init isnullptr launch_thread let match_buffer parallel ret undef where
"""
_ATREE = """
    GemmWarpPolicy Persistent annotate_address atomic_add barrier_all clear_flag dump_tensor init_flag npu_use_swizzle
    printf reinterpretcast set_deq_scale sync_all
"""
_SHARED = f"{_FUNCTIONS} {_TILELANG} {_TVM_SCRIPT}".split()
_NAMES = {"npuir": {*_SHARED}, "atree": {*_SHARED, *_ATREE.split()}}
_FAMILIES = re.compile(r"(call|tvm|shmem)_\w+|tile\.\w+_experiment")


def exists_upstream(name: str, dialect: str) -> bool:
    return name in _NAMES.get(dialect, ()) or bool(_FAMILIES.fullmatch(name))
