"""Keeps both casts of `x.half().float()` and `x.bfloat16().half()`. Needed for torch 2.10 to 2.14.

Up to 2.12, Inductor drops the first of any two casts to floats, and so its rounding. Later it keeps one whose dtype has
fewer bytes. But float16 and bfloat16 have the same size, and each loses something that the other keeps.
"""

from __future__ import annotations

from unittest import mock

import torch
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import Match

from npu_core.torch_compat.patching import Patch


def patch() -> Patch:
    entries = joint_graph.patterns.patterns["call_function", torch.ops.prims.convert_element_type.default]
    [entry] = [entry for entry in entries if getattr(entry, "handler", None) is joint_graph.pointless_convert]
    return mock.patch.object(entry, "extra_check", _is_first_cast_needless)


def _is_first_cast_needless(match: Match) -> bool:
    first: torch.dtype = match.kwargs["dtype1"]
    second: torch.dtype = match.kwargs["dtype2"]
    return first is second or first.itemsize > second.itemsize
