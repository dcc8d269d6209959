"""The sanitizer follows the instructions that only PyPTO has, from their declarations."""

import linecache

import pytest
import torch

import pypto_pro.language as pl
from npu_core.errors import SanitizerError

Space = pl.MemorySpace


def own(slot, shape, dtype=pl.DT_FP32, memory=Space.Vec, address=None, **options):
    kind = pl.TileType(shape, dtype, memory, **options)
    return pl.make_tile_group(
        type=kind, addrs=slot * 0x1000 if address is None else address, mutex_ids=[slot]
    ).current()


@pl.jit(sanitizer=True)
def on_vector(
    x: pl.Tensor[[2, 64], pl.DT_FP32], out: pl.Tensor[[2, 128], pl.DT_FP32], step: pl.DT_INT32, bug: pl.DT_INT32
):
    """Only the first row of `values` is defined. With `bug`, each step lets the second reach `out`."""
    values, index, result = own(0, [2, 64]), own(1, [1, 64], pl.DT_INT32), own(2, [2, 128])
    pl.load(values[:1, :], x, [0, 0])
    pl.fill_index(index, bug)
    if step == 0:
        pl.sort32(result, values, index)
        pl.store(out, result[bug : bug + 1, :], [0, 0])
    if step == 1:
        pl.gather(result[:1, :64], values, index, own(3, [1, 64], pl.DT_INT32))
        pl.store(out, result[:1, :64], [0, 0])
    if step == 2:
        pl.scatter(result, values[bug:, :], index)
        pl.store(out, result, [0, 0])
    if step == 3:
        pl.expands(index, 32 * (7 + bug))
        pl.gatherb(result[:1, :20], values, index)
        pl.store(out, result[:1, :20], [0, 0])
    if step == 4:
        narrow = own(3, [2, 64], pl.DT_HF8)
        pl.cast(narrow, values)
        pl.cast(values, narrow)
        pl.store(out, values[bug : bug + 1, :], [0, 0])


@pl.jit(sanitizer=True)
def on_cube(
    x: pl.Tensor[[64, 64], pl.DT_FP8E4M3FN],
    scales: pl.Tensor[[64, 1, 2], pl.DT_FP8E8M0],
    words: pl.Tensor[[1, 64], pl.DT_INT64],
    out: pl.Tensor[[64, 64], pl.DT_INT8],
    bug: pl.DT_INT32,
):
    with pl.section_cube():
        staged = own(0, [64, 64], x.dtype, Space.Mat)
        left, right = own(1, [64, 64], x.dtype, Space.Left, 0), own(2, [64, 64], x.dtype, Space.Right, 0)
        by_row = own(3, [64, 2], scales.dtype, Space.Mat, layout=pl.ZZ)
        by_col = own(4, [2, 64], scales.dtype, Space.Mat, layout=pl.NN)
        of_left = own(5, [64, 2], scales.dtype, Space.ScaleLeft, 0)
        of_right = own(6, [2, 64], scales.dtype, Space.ScaleRight, 0)
        row, total = (
            own(7, [1, 64], pl.DT_INT64, Space.Mat, layout=pl.ND),
            own(8, [64, 64], memory=Space.Acc, address=0),
        )
        factors = own(9, [1, 64], pl.DT_INT64, Space.Scaling, 0)
        pl.load(staged, x, [0, 0])
        pl.load(by_row, scales, [0, 0, 0])
        pl.load(by_col, scales, [0, 0, 0], order=[1, 0])
        pl.load(row, words, [0, 0])
        pl.move(left, staged)
        pl.move(right, staged)
        pl.move(of_left, by_row)
        if bug == 1:
            pl.move(pl.make_tile(pl.TileType([2, 64], scales.dtype, Space.ScaleRight), addr=0), by_col)
        elif bug != 2:
            pl.move(of_right, by_col)
        if bug != 3:
            pl.move(factors, row)
        pl.matmul_mx(total, left, right, of_left, of_right)
        pl.store(out, total, [0, 0], scale=factors)


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Each error's kind, and the function that is called on its line and on its related lines."""
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))

    def called(place):
        return linecache.getline(place.location.file, place.location.line).strip().partition("(")[0]

    def run(kernel, *args):
        try:
            kernel(*args)
        except SanitizerError as error:
            errors = [finding for finding in error.findings if finding.severity == "error"]
            return [(finding.kind, *map(called, (finding, *finding.related))) for finding in errors]
        return []

    return run


@pytest.mark.parametrize(("step", "name"), list(enumerate(["sort32", "gather", "scatter", "gatherb", "cast"])))
def test_undefined_values_are_followed_to_the_results_that_they_spoil(found, step, name):
    x, out = torch.ones(2, 64, device="npu"), torch.zeros(2, 128, device="npu")
    assert found(on_vector, x, out, step, 0) == []
    assert found(on_vector, x, out, step, 1) == [("UNINITIALIZED_READ", "pl.store", f"pl.{name}")]


def test_the_scales_of_a_product_and_of_its_store_are_checked(found):
    shapes = {(64, 64): torch.uint8, (64, 1, 2): torch.uint8, (1, 64): torch.int64}
    inputs = [torch.zeros(shape, dtype=dtype, device="npu") for shape, dtype in shapes.items()]
    out = torch.zeros(64, 64, dtype=torch.int8, device="npu")
    assert [found(on_cube, *inputs, out, bug) for bug in range(4)] == [
        [],
        [("PIPE_RACE", "pl.matmul_mx", "pl.move")],
        [("UNINITIALIZED_READ", "pl.store", "pl.matmul_mx")],
        [("UNINITIALIZED_READ", "pl.store")],
    ]
