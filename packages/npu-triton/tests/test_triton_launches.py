import numpy
import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_triton.errors import BadLaunchError

STEP = tl.constexpr(3)


@triton.jit
def number(out, extra=None, SCALE: tl.constexpr = 1):
    program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
    tl.store(out + program, program * SCALE + STEP if extra is None else tl.load(extra))


@pytest.mark.parametrize("grid", [(5,), (64, 3), (7, 5, 9), (70_000,), (0, 4)])
def test_every_program_of_a_grid_runs_once(grid):
    out = torch.zeros(numpy.prod(grid) + 1, dtype=torch.int32, device="npu")
    number[grid](out, num_warps=4, multibuffer=True)
    assert out.tolist() == [*range(3, len(out) + 2), 0]


def test_a_changed_global_builds_the_kernel_again(monkeypatch):
    out = torch.zeros(1, dtype=torch.int32, device="npu")
    number[(1,)](out)
    monkeypatch.setitem(globals(), "STEP", tl.constexpr(4))
    number[(1,)](out)
    assert out.item() == 4


def test_a_grid_that_the_vendor_would_not_fold_is_refused(refusal, monkeypatch):
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "0")
    out = torch.zeros(65536, dtype=torch.int32, device="npu")
    assert "65536 programs" in refusal(BadLaunchError, number, out, grid=(256, 256))[0]


@pytest.mark.parametrize(
    ("args", "keywords", "words"),
    [
        ([torch.zeros(1)], {}, "`out` is on cpu"),
        ([numpy.zeros(1)], {}, "cannot be a numpy.ndarray"),
        ([], {}, "missing a required argument: 'out'"),
        ([None], {"SCAL": 2}, "unexpected keyword argument 'SCAL'"),
        ([None], {"SCALE": torch.ones(1)}, "tl.constexpr `SCALE` cannot be a Tensor"),
    ],
)
def test_bad_arguments_are_named(refusal, args, keywords, words):
    assert words in refusal(BadLaunchError, number, *args, **keywords)[0]


def test_an_autotuner_drops_what_does_not_fit_and_heuristics_see_its_choice():
    @triton.autotune([triton.Config({"SIZE": size}) for size in (1024, 16, 32)], key=["n"])
    @triton.heuristics({"IS_EVEN": lambda args: args["n"] % args["SIZE"] == 0})
    @triton.jit
    def kernel(out, n, SIZE: tl.constexpr, IS_EVEN: tl.constexpr):
        ones = tl.full([SIZE, SIZE], 1, tl.float16)
        tl.store(out + tl.program_id(0), tl.max(tl.dot(ones, ones)) + IS_EVEN)

    out = torch.zeros(4, device="npu")
    kernel[lambda meta: (triton.cdiv(48, meta["SIZE"]),)](out, 48)
    assert (kernel.best_config.kwargs, out.tolist()) == ({"SIZE": 16}, [17, 17, 17, 0])


def test_an_autotuner_offers_the_options_that_tell_its_configurations_apart(monkeypatch):
    offered = []
    monkeypatch.setattr("npu_core.autotuning.choose", lambda search: offered.extend(search.configs) or 0)

    @triton.autotune([triton.Config({"SIZE": 8}, multibuffer=flag, num_warps=2) for flag in (False, True)], key=[])
    @triton.jit
    def kernel(out, SIZE: tl.constexpr):
        tl.store(out, SIZE)

    kernel[(1,)](torch.zeros(1, device="npu"))
    assert offered == [{"SIZE": 8, "multibuffer": False}, {"SIZE": 8, "multibuffer": True}]


def test_an_autotuner_clears_an_argument_at_the_first_launch_of_a_key_only():
    @triton.autotune([triton.Config({"STEP": 1}, num_warps=count) for count in (2, 4)], key=[], reset_to_zero=["out"])
    @triton.jit
    def kernel(out, STEP: tl.constexpr):
        tl.atomic_add(out, STEP)

    out = torch.full([1], 100.0, device="npu")
    for expected in (1, 2):
        kernel[(1,)](out)
        assert out.item() == expected
