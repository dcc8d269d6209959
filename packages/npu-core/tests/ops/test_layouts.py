"""Transfers between layouts, checked against the bytes that the chip would hold."""

import itertools

import pytest
import torch

from npu_core import ir, pipeline

SIDE = 96
LAYOUTS = ["ND", "DN", "NZ", "ZN", "ZZ", "NN"]


def as_stored(matrix, layout):
    if layout in ("DN", "ZN", "NN"):
        return as_stored(matrix.T, {"DN": "ND", "ZN": "NZ", "NN": "ZZ"}[layout])
    block = 32 // matrix.element_size()
    fractals = matrix.reshape(SIDE // 16, 16, SIDE // block, block)
    order = {"ND": (0, 1, 2, 3), "NZ": (2, 0, 1, 3), "ZZ": (0, 2, 1, 3)}[layout]
    return fractals.permute(order).reshape(SIDE, SIDE)


def random_bits(dtype, *shape):
    kind = ir.DType[dtype.upper()].to_torch()
    return torch.randint(0, 256, (*shape[:-1], shape[-1] * kind.itemsize), dtype=torch.uint8).view(kind)


def build(dtype, outputs, body, mode):
    """A kernel in which `ub_NZ` and its kin are tiles, and `Y[i]` receives the bytes of a tile as they lie."""
    places = itertools.product(("ub", "l1"), LAYOUTS)
    tiles = [f"{space}_{layout} = tile({space}, {dtype}, [{SIDE}, {SIDE}], {layout})" for space, layout in places]
    lines = [
        f"X = tensor(x, {dtype}, [{SIDE}, {SIDE}], [{SIDE}, 1])",
        f"XT = tensor(x, {dtype}, [{SIDE}, {SIDE}], [1, {SIDE}])",
        f"Y = tensor(y, {dtype}, [{outputs}, {SIDE}, {SIDE}], [{SIDE * SIDE}, {SIDE}, 1])",
        *tiles,
        *body,
    ]
    head = f"def layouts(x: pointer({dtype}), y: pointer({dtype}), m: i64, n: i64, r: i64, c: i64):"
    text = "\n    ".join([f"@placed(version=1)\n{head}", *lines])
    return pipeline.build(ir.parse(text), pipeline.Options(mode=mode))


@pytest.mark.parametrize(("dtype", "mode"), [("i8", "fast"), ("i16", "step"), ("i32", "fast"), ("i64", "fast")])
def test_ragged_windows_go_from_gm_and_from_every_layout_to_every_layout(dtype, mode):
    sources = ["X", "XT", *LAYOUTS]
    cases = list(itertools.product(sources, LAYOUTS))
    body = []
    for index, (source, target) in enumerate(cases):
        window = f"ub_{target}.at(81920, m, n, row=c, col=r)"
        body += ["fillpad(ub_ND.at(81920), None, " + f"{dtype}(0))"]
        if source in LAYOUTS:
            body += [f"load(ub_{source}.at(0), X)"] * (target == LAYOUTS[0])
            body += [f"move({window}, ub_{source}.at(0, row=r, col=c))"]
        else:
            body += [f"load({window}, {source}[r, c].window(m, n))"]
        body += [f"store(Y[{index}, 0, 0].window({SIDE}, {SIDE}), ub_ND.at(81920))"]
    kernel = build(dtype, len(cases), body, mode)
    torch.manual_seed(0)
    x = random_bits(dtype, SIDE, SIDE)
    for m, n, r, c in [
        (SIDE, SIDE, 0, 0),
        (50, 37, 0, 0),
        (33, 47, 16, 32),
        (41, 70, 3, 21),
        (1, 60, 5, 9),
        (60, 1, 9, 5),
    ]:
        y = random_bits(dtype, len(cases), SIDE, SIDE)
        kernel.launch(x, y, m, n, r, c)
        for found, (source, target) in zip(y, cases, strict=True):
            expected = torch.zeros_like(x)
            expected[c : c + m, r : r + n] = (x.T if source == "XT" else x)[r : r + m, c : c + n]
            assert torch.equal(found, as_stored(expected, target)), (source, target, m, n, r, c)


@pytest.mark.parametrize("mode", ["fast", "step"])
def test_a_load_sets_the_rest_of_its_blocks_and_both_vector_cores_insert_into_l1(mode):
    body = [
        "with cube:",
        "    fillpad(l1_NZ.at(0), None, i16(9))",
        "    load(l1_NZ.at(0, m, n), X, l1_NZ.at(0, m, (0 - n) % 16, col=n))",
        "    load(l1_NZ.at(0, 1, n, row=m), X, l1_NZ.at(0, 1, (0 - n) % 16, row=m, col=n), i16(-2))",
        "sync_all()",
        "with vector:",
        "    load(ub_ND.at(0), X)",
        "    move(ub_NZ.at(32768, 8, n, pitch=17), ub_ND.at(0))",
        "    move(l1_NZ.at(0, 8, n, row=r + 8 * subblock_idx, col=c), ub_NZ.at(32768, pitch=17))",
        "sync_all()",
        "with vector:",
        "    move(ub_ND.at(0), l1_ND.at(0))",
        f"    store(Y[subblock_idx, 0, 0].window({SIDE}, {SIDE}), ub_ND.at(0))",
    ]
    x, y = random_bits("i16", SIDE, SIDE), random_bits("i16", 2, SIDE, SIDE)
    build("i16", 2, body, mode).launch(x, y, 30, 21, 48, 16)
    expected = torch.full_like(x, 9)
    expected[:30, :21], expected[:30, 21:32] = x[:30, :21], 0
    expected[30, :21], expected[30, 21:32] = x[0, :21], -2
    expected[48:64, 16:37] = x[:8, :21].repeat(2, 1)
    assert torch.equal(y, as_stored(expected, "NZ").expand_as(y))
