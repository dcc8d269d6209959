"""The automatic pipeline. Only the sanitizer shows a missing event: see tests/test_sanitized_pypto_pipeline.py."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

from npu_pypto import errors

EXAMPLE = Path(__file__).parents[3] / "examples" / "pypto" / "flash_attention.py"
N = 32
KERNEL = """
import torch
N, Space = 32, pl.MemorySpace
Stack = pl.Tensor[[pl.DYNAMIC, N, N], pl.DT_FP16]
Sums = pl.Tensor[[pl.DYNAMIC, N, N], pl.DT_FP32]

def group(memory, rows, dtype, address, mutexes, **ids):
    kind = pl.TileType([rows, N], dtype, memory)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=mutexes, **ids)

def square(cube, staged, products):
    pl.move(cube.left.next(), staged)
    pl.move(cube.right.next(), staged)
    pl.matmul(cube.sums.next(), cube.left.current(), cube.right.current())
    pl.move(products.next(), cube.sums.current(), acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)

@pl.pipeline.stage
def first(cube, x, at, products):
    pl.load(cube.staged.next(), x, [at, 0, 0])
    square(cube, cube.staged.current(), products)

@pl.pipeline.stage
def second(products, halves, fractals, shifted, info, copy):
    product, row = products.next(), pl.get_subblock_idx() * N // 2
    pl.store(copy, product, [info.at, row, 0])
    pl.cast(halves, product)
    pl.add(halves, halves, info.shifts[1])
    pl.move(fractals, halves)
    pl.insert(shifted.next(), fractals, [row, 0])

@pl.pipeline.stage
def third(cube, shifted, results):
    square(cube, shifted.next(), results)

@pl.pipeline.stage
def fourth(results, y, at):
    pl.store(y, results.next(), [at, pl.get_subblock_idx() * N // 2, 0])

@pl.jit(pipeline=pl.pipeline.PipelineConfig(preload=2))
def kernel(x: Stack, y: Sums, copy: Sums):
    products = group(Space.Vec, N // 2, pl.DT_FP32, 0x0000, [0, 1], fwd_ids=[0, 1], bwd_ids=[2, 3])
    shifted = group(Space.Mat, N, pl.DT_FP16, 0x0000, [2, 3], fwd_ids=[4, 5], bwd_ids=[6, 7])
    results = group(Space.Vec, N // 2, pl.DT_FP32, 0x2000, [4, 5], fwd_ids=[8, 9], bwd_ids=[10, 11])
    with pl.section_cube():
        cube = pl.make_tuple(
            staged=group(Space.Mat, N, pl.DT_FP16, 0x2000, [6]),
            left=group(Space.Left, N, pl.DT_FP16, 0, [7]),
            right=group(Space.Right, N, pl.DT_FP16, 0, [8]),
            sums=group(Space.Acc, N, pl.DT_FP32, 0, [9]),
        )
    with pl.section_vector():
        halves = group(Space.Vec, N // 2, pl.DT_FP16, 0x4000, [6]).current()
        packed = pl.TileType([N // 2, N], pl.DT_FP16, layout=pl.NZ)
        fractals = pl.make_tile_group(type=packed, addrs=0x5000, mutex_ids=[7]).current()
    info = pl.struct("Info", at=0, shifts=[0.0, 0.0])
    for start in pl.range(0, x.shape[0], 3):
        for at in pl.range(start, pl.min(start + 3, x.shape[0])):
            if at == 4:
                continue
            info.at, info.shifts[1] = at, float(at % 3)
            with pl.section_cube():
                first(cube, x, at, products)
            with pl.section_vector():
                second(products, halves, fractals, shifted, info, copy)
            with pl.section_cube():
                third(cube, shifted, results)
            with pl.section_vector():
                fourth(results, y, at)
"""
FOURTH = "            with pl.section_vector():\n                fourth(results, y, at)"


def edited(changes):
    text = KERNEL
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def check(kernel, counts=(0, 1, 2, 3, 8)):
    for count in counts:
        x = torch.randint(-2, 3, (count, N, N)).half()
        y, copy = (torch.zeros(count, N, N, device="npu") for _ in range(2))
        kernel(x.npu(), y, copy)
        done, product = (torch.arange(count) != 4).view(-1, 1, 1), x.float() @ x.float()
        shifted = product + (torch.arange(count) % 3).view(-1, 1, 1)
        assert torch.equal(copy.cpu(), product * done)
        assert torch.equal(y.cpu(), shifted @ shifted * done)


def test_the_listing_shows_the_schedule_and_runs_as_it_stands(define, work_path, monkeypatch):
    (work_path / "sizes.py").write_text("SIZE = 32\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(work_path)])
    check(define(edited({"N, Space = 32": "from sizes import SIZE\nN, Space = SIZE"}))["kernel"], [5])
    (listing,) = work_path.glob("PYPTO_PRO/build/kernel__a5/tk_none/pipeline_generated.py")
    text = listing.read_text()
    assert (listing.parents[1] / listing.name).read_text() == text
    assert "runs behind: first 0, second 1, third 2, fourth 3." in text
    assert "# Wait until products is filled." in text
    assert "PipelineConfig" not in text
    del sys.modules["sizes"]
    sys.path.pop()
    check(runpy.run_path(str(listing))["kernel"])
    assert listing.read_text() == text
    del sys.modules["sizes"]


def test_a_build_without_the_pipeline_removes_the_listing_of_an_earlier_one(define, work_path):
    check(define(KERNEL)["kernel"], [0])
    assert len([*work_path.rglob("pipeline_generated.py")]) == 2
    define("@pl.jit()\ndef kernel(n: pl.DT_INT32): pass")["kernel"](1)
    assert not [*work_path.rglob("pipeline_generated.py")]


def test_a_tile_that_stages_of_different_tasks_share_is_warned_of(define, capfd):
    changes = {FOURTH: f"{FOURTH}\n                pl.add(halves, halves, 1.0)"}
    check(define(edited(changes))["kernel"], [0])
    assert "this reads `halves`" in capfd.readouterr().err


def test_a_group_that_crosses_cores_without_events_is_warned_of(define, capfd):
    check(define(KERNEL)["kernel"], [0])
    assert "fwd_ids" not in capfd.readouterr().err
    check(define(edited({", fwd_ids=[8, 9], bwd_ids=[10, 11]": ""}))["kernel"], [0])
    assert "`results` goes from `third` to `fourth`" in capfd.readouterr().err


def test_a_valid_shape_that_a_late_stage_would_miss_is_warned_of(define, capfd):
    first, setting = "            info.at, info", "pl.set_validshape(results, [16 - at, N])"
    check(define(edited({FOURTH: FOURTH.replace("fourth(", f"{setting}; fourth(")}))["kernel"], [0])
    assert "valid shape" not in capfd.readouterr().err
    check(define(edited({first: f"            {setting}\n{first}"}))["kernel"], [0])
    assert "the valid shape that a later task gives `results`" in capfd.readouterr().err


MISTAKES = {
    "calls no stage": {"@pl.pipeline.stage": ""},
    "run-time condition": {"    fourth(results, y, at)\n": "    if at: fourth(results, y, at)\n"},
    "called outside a section": {
        FOURTH: "            idle()",
        "def square": "@pl.pipeline.stage\ndef idle(): pass\ndef square",
    },
    "both run on vector cores": {FOURTH: f"{FOURTH}\n{FOURTH}"},
    "tasks half done": {FOURTH: f"            if at: continue\n{FOURTH}"},
    "is used by `third`": {
        "fourth(results, y, at)\n": "fourth(group(Space.Vec, 16, pl.DT_FP32, 0x8000, [9]), y, at)\n"
    },
    "2 tiles, and the event ids": {"fwd_ids=[0, 1]": "fwd_ids=[0]"},
    "the event 1 is in two lists": {"fwd_ids=[4, 5]": "fwd_ids=[4, 1]"},
    "never takes some tiles": {"results.next(), [at": "results[0], [at"},
    "wait for ever": {"preload=2": "preload=4"},
    "is assigned beside the late stage": {
        "                second(": "                at = at + 0\n                second("
    },
    "names that start with _pl_": {"    info = ": "    _pl_x = 0\n    info = "},
    "`preload` cannot be -1": {"preload=2": "preload=-1"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_what_cannot_be_pipelined_is_refused(message, define):
    with pytest.raises(errors.PipelineError, match=message):
        check(define(edited(MISTAKES[message]))["kernel"], [1])


def test_flash_attention_matches_torch_with_no_warning(capfd, for_ascend):
    example = runpy.run_path(str(EXAMPLE))
    for block_dim, heads, queries, keys in [(4, 3, 333, 515), (1, 2, 130, 1), (32, 1, 1, 128)]:
        example["main"](block_dim, heads, queries, keys)  # It compares with torch.
    captured = capfd.readouterr()
    assert captured.out.count("matches torch") == 3
    assert "warning" not in captured.err.lower()
    assert "vsstb(" in for_ascend(example["flash_attention_kernel"])
