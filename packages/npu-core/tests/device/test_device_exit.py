"""A script that trained on the device ends with its own exit status."""

import pytest
from torch.autograd import graph


@pytest.mark.skipif(not hasattr(graph, "contextvars"), reason="this torch's backward pass keeps no context variables")
def test_a_script_may_end_while_autograds_thread_frees_its_backward_pass(run_python, monkeypatch):
    monkeypatch.setenv("NPU_DEVICE_COUNT", "2")
    result = run_python("""
        import contextvars, os, sys, threading, time
        import npu_core.device

        npu_core.device.ensure_device()
        import torch

        class SlowEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        class KeptByThePass:
            def __del__(self):
                if threading.current_thread() is not threading.main_thread():
                    freeing.set()
                    time.sleep(0.2)
                    print("freed")

        def let_the_main_thread_go_first(gradient):
            os.sched_setaffinity(0, core)
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

        core = [min(os.sched_getaffinity(0))]
        os.sched_setaffinity(0, core)
        sys.slow_end, freeing, kept = SlowEnd(), threading.Event(), contextvars.ContextVar("kept")
        x = torch.ones(1, device="npu:1", requires_grad=True)
        x.register_hook(let_the_main_thread_go_first)
        while not freeing.wait(0.05):
            token = kept.set(KeptByThePass())
            (x * 3).sum().backward()
            kept.reset(token)
    """)
    assert result.stdout.endswith("freed\n")


@pytest.mark.slow
def test_a_fork_and_a_daemon_thread_in_an_endless_backward_pass_do_not_prevent_the_end(run_python, monkeypatch):
    monkeypatch.setenv("TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT", "0")  # torch itself would wait ten seconds more.
    result = run_python("""
        import os, sys, threading
        import npu_core.device

        npu_core.device.ensure_device()
        import torch

        x = torch.ones(1, device="npu", requires_grad=True)
        (x * 3).sum().backward()
        if os.fork() == 0:
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))

        inside = threading.Event()
        x.register_hook(lambda gradient: inside.set() or threading.Event().wait())
        threading.Thread(target=(x * 3).sum().backward, daemon=True).start()
        inside.wait()
    """)
    assert result.stdout == "7\n"


def test_a_graph_may_be_the_last_to_hold_its_process_group(run_python):
    result = run_python("""
        import faulthandler, os
        import npu_core.device

        npu_core.device.ensure_device()
        import torch, torch.distributed as dist

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        faulthandler.dump_traceback_later(120, exit=True)
        x = torch.ones(1, device="npu")
        for _ in range(10):
            dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
            # gloo's threads are then late to free the tensors of a collective, which takes the GIL.
            for thread in {*map(int, os.listdir("/proc/self/task"))} - {os.getpid()}:
                os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
            graph = torch.npu.NPUGraph()
            with torch.npu.graph(graph):
                dist.all_gather([x], x * 2)
            graph.replay()
            dist.destroy_process_group()
            del graph
        print(x.item())
    """)
    assert result.stdout.splitlines()[-1] == "1024.0"


@pytest.mark.slow
def test_a_child_that_is_forked_during_a_replay_can_replay(run_python):
    result = run_python("""
        import multiprocessing, os, signal, threading
        import npu_core.device

        npu_core.device.ensure_device()
        import torch

        replaying, may_go_on = multiprocessing.Event(), multiprocessing.Event()
        library = torch.library.Library("demo", "DEF")
        library.define("hold(Tensor x) -> Tensor")
        library.impl("hold", lambda x: (replaying.set(), may_go_on.wait(), x + 1)[-1], "CPU")
        x, graph = torch.zeros(1, device="npu"), torch.npu.NPUGraph()
        may_go_on.set()
        with torch.npu.graph(graph):
            x.add_(torch.ops.demo.hold(x)).add_(2)
        replaying.clear(), may_go_on.clear()
        threading.Thread(target=graph.replay).start()
        replaying.wait()
        child = os.fork()
        may_go_on.set()
        if child == 0:
            signal.alarm(120)
            graph.replay()
            os._exit(int(x.item()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert result.stdout == "3\n"
