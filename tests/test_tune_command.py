"""`npu tune` on whole scripts. The test of its guide has a PyPTO one."""

import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

KERNELS = '''
import os, random, signal
import numpy as np
import tilelang
import tilelang.language as T
import torch

os.environ["TILELANG_ASCEND_MODE"] = "Expert"

def reduce_rows(m, n, block, splits=1):
    """Adds the sum or maximum of each part of each row to Y. A tail that is shorter than a block is left out."""
    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Y: T.Tensor((splits, m), "float32")):
        with T.Kernel(splits, is_npu=True) as (cid, _):
            tile = T.alloc_ub((m, block), "float32")
            part, total = T.alloc_ub((m, 1), "float32"), T.alloc_ub((m, 1), "float32")
            row = T.alloc_ub((1, m), "float32")
            T.clear(total)
            for k in T.serial(n // splits // block):
                T.copy(X[0, cid * (n // splits) + k * block], tile)
                if WHAT == "max":
                    T.reduce_max(tile, part, dim=1)
                    T.vmax(total, part, total)
                else:
                    T.reduce_sum(tile, part, dim=1)
                    T.vadd(total, part, total)
            T.reshape(total, row)
            T.atomic_add(Y[cid, 0], row, size=[1, m])
    return main

jitted = tilelang.jit(target="npuir")(reduce_rows)
WHAT = "sum"
x = torch.from_numpy(np.random.default_rng().standard_normal((8, 1024), dtype=np.float32)).npu()
x += torch.rand(1).item() + random.random() + np.random.rand()
'''


def tune(folder, *arguments):
    command = [sys.executable, "-m", "npu_core", "tune", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)


def tune_script(folder, text, *options):
    (folder / "my 脚本.py").write_text(text, encoding="utf-8")
    return tune(folder, *options, "my 脚本.py")


def ranked(output):
    return {label: float(gain) for label, gain in re.findall(r"^(\S.*?)  +[\d.]+ +([\d.]+)x", output, re.MULTILINE)}


def dropped(output):
    return dict(re.findall(r"^  (\S.*)\n    (\S.*(?:\n    hint.*)?)", output, re.MULTILINE))


def at(text, words):
    """The place of the first line with these words."""
    return f"my 脚本.py:{text[: text.index(words)].count(chr(10)) + 1}: "


def test_each_search_of_an_autotuner_is_ranked_and_its_faulty_configurations_are_dropped(tmp_path):
    text = f"""{KERNELS}
def tuned(*blocks):
    return tilelang.autotune(configs=[dict(block=block) for block in blocks])(jitted)(8, 1024)

y = torch.randn(1, 8, device="npu")
try:
    tuned(65536, 64, 1024, 1000)(x, y)
except Exception:
    pass
tuned(64, 1024)(x + 1, y)
"""
    done = tune_script(tmp_path, text)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.split("\nreduce_rows(m=8, n=1024) at my 脚本.py:")[1:]
    assert list(ranked(first)) == list(ranked(second)) == ["block=1024", "block=64"]
    reasons = dropped(first)
    assert "MEMORY_OVERFLOW" in reasons["block=65536"]
    assert reasons["block=1000"].startswith(at(text, "def main") + "RESULT_CHANGED: 8 of 8 elements of `Y`")
    assert "as when a tail is dropped" in reasons["block=1000"]
    assert "The best of each, together" in second


def test_one_configurations_end_leaves_the_other_verdicts_alone(tmp_path):
    text = f"""{KERNELS}
CASE = "broken"
assert CASE != "broken", "no good"
if CASE == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
if CASE == "exit":
    raise SystemExit(3)
WHAT = "max"
x[:, 512:] = -1
block = {{"hidden tail": 1000, "faster": 1024}}.get(CASE, 64)
if CASE == "faster":
    x = x.clone()
if CASE == "smaller":
    x = x[:, :512].contiguous()
y = torch.empty(1, 8, device="npu") if CASE == "undefined" else torch.zeros(1, 8, device="npu")
for _ in range(3 if CASE == "plain" else 1):
    jitted(8, x.shape[1], block)(x, y.clone())
"""
    cases = "CASE=crash,plain,exit,'hidden tail',smaller,undefined,faster"
    done = tune_script(tmp_path, text, "--param", cases)
    assert done.returncode == 0, done.stderr
    assert list(ranked(done.stdout)) == ["CASE='faster'", "CASE='plain'"]
    assert done.stdout.count("not timed: its eager operators move") == 1
    reasons = dropped(done.stdout)
    assert reasons["CASE='broken' (the script's own)"] == at(text, "assert") + "SCRIPT_FAILED: AssertionError: no good"
    assert "killed" in reasons["CASE='crash'"]
    assert reasons["CASE='exit'"].startswith(at(text, "raise SystemExit"))
    assert "so it leaves a part out" in reasons["CASE='hidden tail'"]
    assert "OTHER_PROBLEM: its largest input has 4,096 elements" in reasons["CASE='smaller'"]
    assert reasons["CASE='undefined'"].startswith(at(text, "T.atomic_add") + "UNINITIALIZED_READ")


def test_partial_sums_may_change_their_number_and_a_name_without_effect_is_an_error(tmp_path):
    text = f"""{KERNELS}
SPLITS, UNUSED = 2, 0

@tilelang.jit(target="npuir", out_idx=[-1])
def add_up(count):
    @T.prim_func
    def main(P: T.Tensor((count, 8), "float32"), Y: T.Tensor((1, 8), "float32")):
        with T.Kernel(1, is_npu=True):
            parts, total = T.alloc_ub((count, 8), "float32"), T.alloc_ub((1, 8), "float32")
            T.copy(P, parts)
            T.reduce_sum(parts, total, dim=0)
            T.copy(total, Y)
    return main

for finish in (add_up(SPLITS), lambda parts: parts.sum(0)):
    parts = torch.zeros(SPLITS, 8, device="npu")
    jitted(8, 1024, 64, SPLITS)(x, parts)
    print(finish(parts).cpu())
    x += 1
"""
    done = tune_script(tmp_path, text, "--param", "SPLITS=2,4,3", "--param", "UNUSED=1")
    assert set(ranked(done.stdout)) == {"SPLITS=2, UNUSED=0", "SPLITS=2, UNUSED=1", "SPLITS=4, UNUSED=1"}, done.stderr
    assert "RESULT_CHANGED" in dropped(done.stdout)["SPLITS=3, UNUSED=1"]
    assert done.returncode == 1 and "error[BAD_PARAM]: `UNUSED` has no effect" in done.stderr


def test_a_script_whose_inputs_differ_from_run_to_run_is_refused(tmp_path):
    text = f"{KERNELS}\ntorch.seed()\njitted(8, 1024, block=64)(x, torch.randn(1, 8).npu())"
    done = tune_script(tmp_path, text, "--param", "block=1024")
    assert done.returncode == 1 and "error[NOT_REPEATABLE]" in done.stderr


def test_a_run_that_hangs_is_ended(tmp_path):
    done = tune_script(tmp_path, "import time\ntime.sleep(800)", "--timeout", "1")
    assert done.returncode == 1 and "still running after 1 seconds" in done.stderr
