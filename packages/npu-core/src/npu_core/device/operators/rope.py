"""Rotary position embeddings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator

_MAX_HEAD_SIZE_950 = 1024
_MAX_HEAD_SIZE_A3 = 895
_MAX_BATCH_OR_HEADS_A3 = 999
_A3_FACTOR_SHAPES: dict[str, dict[str, tuple[str, ...]]] = {
    "half": {
        "BNSD": ("11SD", "B1SD", "BNSD"),
        "BSND": ("1S1D", "BS1D", "BSND"),
        "SBND": ("S11D", "SB1D", "SBND"),
        "TND": ("T1D", "TND"),
    },
    "interleave": {"BNSD": ("11SD",), "BSND": ("1S1D",), "SBND": ("S11D",), "TND": ("T1D",)},
}
"""For each mode and each layout of the input, the shapes that the cosines and sines may have."""
_MROPE_SECTIONS = ([16, 24, 24], [24, 20, 20], [8, 12, 12], [16, 16, 16, 16])


def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Tensor:
    """Rotate pairs of the last axis, in float32. Columns beyond those of `cos` pass through.

    `half` pairs the two halves, `quarter` the halves of each half, and `interleave` neighbours. `interleave-half` pairs
    neighbours and puts them into the two halves.
    """
    x, width = x.float(), int(cos.shape[-1])  # A fixed width keeps the indices of a fused kernel simple.
    if width != x.shape[-1]:
        return torch.cat((rotate_pairs(x[..., :width], cos, sin, mode), x[..., width:]), -1)
    if mode == "interleave-half":
        x = torch.cat((x[..., 0::2], x[..., 1::2]), -1)
    distance = {"interleave": 1, "quarter": width // 4}.get(mode, width // 2)
    first, second = x.unflatten(-1, (width // (2 * distance), 2, distance)).unbind(-2)
    return x * cos.float() + torch.stack((-second, first), -2).flatten(-3) * sin.float()


@operator(
    "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None) -> Tensor",
    gradients=("input", "r1", "r2"),
)
def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, rotate: Tensor | None) -> Tensor:
    """Rotary position embedding with the cosines `r1` and the sines `r2`, which are rounded to the input's dtype.

    The tensors have 3 or 4 axes. The modes are `half` and `interleave`, and on the 950 also `quarter` and
    `interleave-half`. A square matrix `rotate` replaces the mode, and has no backward pass. The 910B and the 910_93
    take a last size under 896, and under 1000 batches and heads. Their `interleave` needs factors that only vary with
    the position, and under 1000 batches times heads.
    """
    checks.require_floats(input=input, r1=r1, r2=r2, rotate=rotate)
    checks.require_rank((3, 4), input=input)
    checks.require_rank(input.ndim, r1=r1)
    checks.require_shape(r1.shape, r2=r2)
    modes = (*_A3_FACTOR_SHAPES, "quarter", "interleave-half") if checks.is_950() else _A3_FACTOR_SHAPES
    checks.require_choice(modes, rotary_mode=rotary_mode)
    size = input.shape[-1]
    _require_head_size(size, checks.by_chip(a3=_MAX_HEAD_SIZE_A3, a5=_MAX_HEAD_SIZE_950), rotary_mode)
    checks.require_shape((size, size), rotate=rotate)
    if checks.is_950():
        checks.require_shape(*itertools.product(*((outer, 1) for outer in input.shape[:-1]), (size,)), r1=r1)
    else:
        _require_a3_layout(input, r1, rotary_mode)
    cos, sin = r1.to(input.dtype), r2.to(input.dtype)
    if rotate is None:
        return rotate_pairs(input, cos, sin, rotary_mode).to(input.dtype)
    x = input.float()
    y = (x * cos + (x @ rotate.float()) * sin).to(input.dtype)
    checks.refuse_gradient(y, "with the matrix rotate")
    return y


def _require_head_size(size: int, largest: int, mode: str) -> None:
    step = 4 if mode == "quarter" else 2
    checks.require_choice(range(step, largest + 1, step), **{"the last size": size})


def _require_a3_layout(x: Tensor, factor: Tensor, mode: str) -> None:
    """The operator is not told the layout, so the shapes must fit at least one."""
    fitting, shapes = [], []
    for layout, patterns in _A3_FACTOR_SHAPES[mode].items():
        if len(layout) == x.ndim:
            sizes = dict(zip(layout, x.shape, strict=True))
            allowed = [tuple(sizes.get(axis, 1) for axis in pattern) for pattern in patterns]
            shapes += allowed
            if tuple(factor.shape) in allowed:
                fitting.append((sizes.get("B", 1), sizes["N"]))
    checks.require_shape(*shapes, r1=factor)
    combine, what = (max, "batches and heads") if mode == "half" else (math.prod, "batches times heads")
    if all(combine(counts) > _MAX_BATCH_OR_HEADS_A3 for counts in fitting):
        raise checks.refusal(f"input has the shape {tuple(x.shape)}", f"at most {_MAX_BATCH_OR_HEADS_A3} {what}")


@operator("npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor")
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary position embedding that pairs neighbours, and puts each pair into the two halves of the result.

    `x` is (B, N, S, 64), and the factors are (B, 1, S, 64) or (B, 1, 1, 64). All are float16, or all are bfloat16.
    """
    checks.require_dtype(checks.HALVES, x=x)
    checks.require_same_dtype(x=x, cos=cos, sin=sin)
    checks.require_shape((None, None, None, 64), x=x)
    checks.require_shape((x.shape[0], 1, x.shape[2], 64), (x.shape[0], 1, 1, 64), cos=cos)
    checks.require_shape(cos.shape, sin=sin)
    return rotate_pairs(x, cos, sin, "interleave-half").to(x.dtype)


@operator(
    "npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, str layout='BSND', "
    "str rotary_mode='half') -> (Tensor, Tensor)",
    in_place=("query", "key"),
)
def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> tuple[Tensor, Tensor]:
    """Rotary position embedding of the query and the key, in place.

    All four have one dtype, and the factors have one head. The 910B and the 910_93 take the layouts BSND and TND, the
    mode `half`, and last sizes of 64 or 128. The 950 also takes SBND, BNSD, `interleave`, `quarter`, sizes up to 1024,
    and factors that all batches share. Columns beyond those of the factors stay as they are.
    """
    layout = "BSND" if layout == "BSH" else layout  # torch_npu has one number for the two.
    checks.require_floats(query=query)
    checks.require_same_dtype(query=query, key=key, cos=cos, sin=sin)
    checks.require_choice(("BSND", "TND", "SBND", "BNSD") if checks.is_950() else ("BSND", "TND"), layout=layout)
    checks.require_choice(("half", "interleave", "quarter") if checks.is_950() else ("half",), rotary_mode=rotary_mode)
    checks.require_rank(len(layout), query=query)

    def shape_with(**changed: int | None) -> list[int | None]:
        return [changed.get(axis, size) for axis, size in zip(layout, query.shape, strict=True)]

    checks.require_shape(shape_with(N=None), key=key)
    if checks.is_950():
        checks.require_shape(shape_with(N=1, D=None), shape_with(B=1, N=1, D=None), cos=cos)
        _require_head_size(query.shape[-1], _MAX_HEAD_SIZE_950, rotary_mode)
    else:
        checks.require_elements(query=query, key=key)
        checks.require_shape(shape_with(D=64), shape_with(D=128), query=query)
        checks.require_shape(shape_with(N=1, D=64), shape_with(N=1, D=128), cos=cos)
    _require_head_size(cos.shape[-1], query.shape[-1], rotary_mode)
    checks.require_shape(cos.shape, sin=sin)
    new_query, new_key = (rotate_pairs(x, cos, sin, rotary_mode) for x in (query, key))
    return query.copy_(new_query), key.copy_(new_key)


@operator(
    "npu_mrope(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache, int head_size, *, "
    "int[]? mrope_section=None, str? rotary_mode='half', str? cache_mode='default') -> (Tensor, Tensor)"
)
def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    mrope_section: Sequence[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> tuple[Tensor, Tensor]:
    """Rotary position embedding of the query and the key, with the rows of a table of cosines and then sines.

    The three have one dtype, and a head and a row of the table are multiples of 64 bytes. With `mrope_section`, each
    section of the frequencies has its own row of `positions`. The sections are [16, 24, 24], [24, 20, 20], [8, 12, 12]
    or [16, 16, 16, 16], and `cache_mode="interleave"` lets three take turns.
    """
    checks.require_floats(query=query)
    checks.require_same_dtype(query=query, key=key, cos_sin_cache=cos_sin_cache)
    checks.require_dtype(checks.INDICES, positions=positions)
    checks.require_rank(2, query=query, cos_sin_cache=cos_sin_cache)
    checks.require_choice(("half", "interleave", None), rotary_mode=rotary_mode)
    checks.require_choice(("default", "interleave", None), cache_mode=cache_mode)
    tokens, width, step = query.shape[0], cos_sin_cache.shape[1], 64 // query.element_size()
    checks.require_shape((tokens, None), key=key)
    checks.require_multiple(step, head_size=head_size)
    checks.require_choice(range(step, head_size + 1, step), **{"the width of cos_sin_cache": width})
    checks.require_multiple(head_size, **{"the width of query": query.shape[1], "the width of key": key.shape[1]})
    if mrope_section is not None and any(mrope_section):
        sections, take_turns = list(mrope_section), cache_mode == "interleave"
        checks.require_choice(_MROPE_SECTIONS[:3] if take_turns else _MROPE_SECTIONS, mrope_section=sections)
        checks.require_shape((None, 2 * sum(sections)), cos_sin_cache=cos_sin_cache)
        checks.require_shape((len(sections), tokens), positions=positions)
        table = _rows_by_section(cos_sin_cache, positions, sections, take_turns)
    else:
        checks.require_shape((tokens,), positions=positions)
        table = cos_sin_cache.index_select(0, positions)
    mode = rotary_mode or "half"
    cos, sin = (
        torch.stack((factor, factor), -2 if mode == "half" else -1).flatten(-2).unsqueeze(1)
        for factor in table.chunk(2, -1)
    )
    new_query, new_key = (
        rotate_pairs(x.unflatten(1, (int(x.shape[1]) // head_size, head_size)), cos, sin, mode).flatten(1).to(x.dtype)
        for x in (query, key)
    )
    return new_query, new_key


def _rows_by_section(cache: Tensor, positions: Tensor, sections: list[int], take_turns: bool) -> Tensor:
    frequency = torch.arange(cache.shape[1], device=cache.device) % sum(sections)
    table = cache.index_select(0, positions[0])
    for index in range(1, len(sections)):
        if take_turns:
            is_own = (frequency % 3 == index) & (frequency < 3 * sections[index])
        else:
            is_own = frequency >= sum(sections[:index])
        table = torch.where(is_own, cache.index_select(0, positions[index]), table)
    return table
