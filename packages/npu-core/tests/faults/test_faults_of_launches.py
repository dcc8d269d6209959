"""Launches beside Ctrl-C and forks, and in great numbers."""

import gc
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from bad_day import build, check, in_child, operands

from npu_core import device
from npu_core.errors import AICError


def each_queue_level():
    device.ensure_device()
    del os.environ["ASCEND_LAUNCH_BLOCKING"]
    for level in "012":
        os.environ["TASK_QUEUE_ENABLE"] = level
        yield build()


def test_ctrl_c_ends_an_endless_kernel_and_the_next_one_runs(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for compiled in each_queue_level():
        for pause in (0, 0.1):
            x, gate = operands("npu")
            gate.zero_()
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(pause + 0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                compiled.launch(x, gate, 0)
                time.sleep(pause)  # The queue's own thread takes the kernel, and this one only waits.
                x.cpu()
            check(1, compiled, "npu")


ENDS_BEFORE_ITS_KERNEL = """
import atexit, signal, bad_day
from npu_core import device

device.ensure_device()
x, gate = bad_day.operands("npu")
bad_day.build().launch(x, gate.zero_(), 0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
atexit.register(signal.setitimer, signal.ITIMER_REAL, 0.5)
"""


@pytest.mark.slow
def test_ctrl_c_in_a_kernel_that_nothing_waits_for_is_no_success(tmp_path):
    del os.environ["ASCEND_LAUNCH_BLOCKING"]
    done = subprocess.run([sys.executable, "-c", ENDS_BEFORE_ITS_KERNEL], capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT
    assert "a queued kernel was stopped" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_fork_loses_no_fault_by_ending_without_a_wait(tmp_path):
    def fault():
        with pytest.raises(AICError):
            (compiled or build()).launch(*operands("npu"), 7)

    del os.environ["ASCEND_LAUNCH_BLOCKING"]
    device.ensure_device()
    compiled = None
    in_child(fault)
    check(1, compiled := build(), "npu")
    in_child(fault)


def test_a_fork_after_a_launch_and_during_one(tmp_path):
    compiled = build()
    check(1, compiled)
    in_child(check, 1, compiled)
    x, gate = operands()[0], torch.frombuffer(mmap.mmap(-1, 32), dtype=torch.int32)
    busy = threading.Thread(target=compiled.launch, args=(x, gate, 0), daemon=True)
    busy.start()
    while not gate[0]:
        assert busy.is_alive()
        time.sleep(0.005)
    in_child(check, 1, compiled)
    gate[1] = 1
    busy.join()
    assert x.eq(1).all()


def footprint():
    """Resident bytes, then the numbers of open files, threads and mappings."""
    gc.collect()
    me = Path("/proc/self")
    resident = int((me / "statm").read_text().split()[1]) * mmap.PAGESIZE
    return resident, len(os.listdir(me / "fd")), len(os.listdir(me / "task")), (me / "maps").read_bytes().count(b"\n")


@pytest.mark.slow
def test_100_000_launches_leave_memory_and_handles_as_they_were(tmp_path):
    def launch(compiled, count):
        x, gate = operands("npu")
        for _ in range(count):
            compiled.launch(x, gate, 0)
        assert x.eq(count).all()
        for _ in range(count // 1000):
            with pytest.raises(AICError):
                compiled.launch(*operands("npu"), 7)
                torch.npu.synchronize()

    os.environ["NPU_THREADS"] = "1"  # On a busy machine, two threads would spend the time waiting for each other.
    for compiled in each_queue_level():
        launch(compiled, 10_000)
        memory, *handles, mappings = footprint()
        launch(compiled, 100_000)
        memory_after, *handles_after, mappings_after = footprint()
        # The smallest block that malloc gives, 32 bytes, would add up to three times this.
        assert memory_after - memory < 1 << 20
        assert handles_after == handles and mappings_after - mappings < 10
