"""Locks and equal stores in Triton kernels, under the sanitizer."""

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core import device, ir, pipeline
from npu_core.errors import AICError
from npu_core.simulator import Order
from npu_debug.sanitizer.checker import Checker
from npu_triton.runtime.checks import EXTRAS

ERROR, WARNING = {("CORE_RACE", "error")}, {("CORE_RACE", "warning")}


def checked(kernel, *tensors, **constants):
    """Gives a function that launches the kernel in each order of the cores, and returns the one verdict of them all."""
    device.ensure_device()
    text = kernel.warmup(*(tensor.npu() for tensor in tensors), 2, **constants).asm["logical"]
    checker = Checker(pipeline.build(ir.parse(text), pipeline.Options(mode="step", extras=EXTRAS)).artifact)

    def launch(programs, case):
        verdicts = []
        for order in Order:
            copies = [tensor.npu() for tensor in tensors]
            launch.findings = checker.run(
                [*(x for t in copies for x in (t, t.nbytes)), case, programs, 1, 1], order
            ).findings
            verdicts.append({(found.kind, found.severity) for found in launch.findings})
            launch.results = [copy.cpu() for copy in copies]
        assert verdicts == verdicts[:1] * len(verdicts)
        return verdicts[0]

    return launch


@triton.jit
def accumulate(state, total, case, DOT: tl.constexpr):
    lock, count, cols = state, state + 1, tl.arange(0, 16)
    places = total + cols[:, None] * 16 + cols
    if case != 1:
        while tl.atomic_cas(lock + tl.where(case == 2, tl.program_id(0) % 2 * 2, 0), 0, 1) == 1:
            pass
    seen = tl.load(count)
    if seen == 0:
        tl.store(places, (cols[:, None] == cols).to(tl.float32))
    else:
        old = tl.load(places)
        tl.store(places, tl.dot(old, old) if DOT else old + 1)
    tl.store(count, seen + 1)
    if case != 1:
        tl.atomic_xchg(lock + tl.where(case == 2, tl.program_id(0) % 2 * 2, 0), 0)


@pytest.mark.parametrize("dot", [False, True])
def test_a_spin_lock_orders_what_it_guards(dot):
    launch = checked(accumulate, torch.zeros(3, dtype=torch.int32), torch.zeros(16, 16), DOT=dot)
    assert launch(60, 0) == set()
    assert launch.results[0].tolist() == [0, 60, 0]
    assert torch.equal(launch.results[1], torch.eye(16) + (0 if dot else 59))
    assert launch(4, 1) == ERROR  # No lock.
    assert launch(4, 2) == ERROR  # Two locks for the same data.
    assert "tl.program_id" in launch.findings[0].hint


def test_a_counter_orders_the_stores_before_it_but_not_those_after():
    @triton.jit
    def kernel(counter, parts, case):
        program, programs = tl.program_id(0), tl.num_programs(0)
        if program == 0:
            while tl.atomic_add(counter, 0) < programs - 1:
                pass
            tl.store(parts, tl.sum(tl.load(parts + tl.arange(0, 8))))
        else:
            if case == 0:
                tl.store(parts + program, program)
            tl.atomic_add(counter, 1)
            if case == 1:
                tl.store(parts + program, program)

    launch = checked(kernel, torch.zeros(1, dtype=torch.int32), torch.zeros(8, dtype=torch.int32))
    assert (launch(8, 0), launch.results[1][0]) == (set(), 28)
    assert launch(8, 1) == ERROR


def test_equal_stores_are_a_warning_and_any_difference_an_error():
    @triton.jit
    def kernel(out, case):
        program, cols = tl.program_id(0), tl.arange(0, 16)
        at = program * 8 + cols  # Each tile overlaps the next by half.
        if case == 0:
            tl.store(out + at, at + 1)
            tl.store(out + 1023, 7)
        elif case == 1:
            tl.store(out + at, at + (program * 16 + cols == 35))
        elif case == 2:
            tl.store(out + at * at % 97, at * at % 97)
        elif case == 3:
            tl.store(out + at * at % 97, program)
        elif case < 8:
            # One program stores twice. The others agree with only its first value, or only its last.
            tl.store(out + cols, tl.where((program == case % 2) & (case >= 6), 2, 1))
            if program == case % 2:
                tl.store(out + cols, tl.where(case >= 6, 1, 2))
        elif case < 10:
            if program == case % 2:
                tl.store(out + 512 + cols, tl.load(out + cols))
            tl.store(out + cols, 0)
        else:
            # It changes only elements that no other program stores.
            tl.store(out + at, 1)
            if program == 0:
                tl.store(out + at, 1 + (cols < 8))

    launch = checked(kernel, torch.zeros(1024, dtype=torch.int32))
    assert launch(100, 0) == WARNING
    assert "store the same values to `out`" in launch.findings[0].message
    assert launch(8, 2) == launch(2, 10) == WARNING
    for case in (1, 3, 4, 5, 6, 7, 8, 9):
        assert launch(3, case) == ERROR, case


def test_a_fault_has_a_hint_in_tritons_terms():
    @triton.jit
    def kernel(out):
        tl.store(out + tl.arange(0, 16), 1.0)

    device.ensure_device()
    with pytest.raises(AICError, match="a `mask`"):
        kernel[(1,)](torch.zeros(10, device="npu"))
