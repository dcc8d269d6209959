import os
import signal
import subprocess
import sys

import pytest

from npu_core import cache

RACER = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from npu_core import cache

def fetch(name):
    def build(folder):
        with open(sys.argv[1], "a") as builds:
            print(name, file=builds)
        time.sleep(0.2)
        (folder / "data").write_text(name)
    assert (cache.fetch(cache.Entry(name, "abc"), build) / "data").read_text() == name

print("ready", flush=True)
sys.stdin.read()
list(ThreadPoolExecutor(4).map(fetch, "aabb"))
"""

VICTIM = """
import os, signal, sys
from npu_core import cache

renames = 0
def kill_at_rename(event, arguments):
    global renames
    if event == "os.rename" and "abc" in str(arguments[1]):
        if renames == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        renames += 1

def build(folder):
    for name in "ab":
        (folder / name).write_text("killed")

sys.addaudithook(kill_at_rename)
cache.fetch(cache.Entry("kernel", "abc"), build)
"""


def test_threads_of_several_processes_build_each_entry_once(tmp_path):
    command = [sys.executable, "-c", RACER, tmp_path / "builds"]
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for racer in racers:
        with racer.stdout:
            assert racer.stdout.readline() == b"ready\n"
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait(60) for racer in racers] == [0, 0, 0]
    assert sorted((tmp_path / "builds").read_text().split()) == ["a", "b"]


@pytest.mark.parametrize("renames", range(3))
def test_a_kill_before_any_rename_leaves_nothing_that_looks_built(builder, renames):
    assert subprocess.run([sys.executable, "-c", VICTIM, str(renames)], check=False).returncode == -signal.SIGKILL
    folder = cache.fetch(cache.Entry("kernel", "abc"), builder({"a": b"new", "b": b"new"}))
    assert (folder / "a").read_text() == (folder / "b").read_text() == "new"
    assert sorted(os.listdir(folder)) == ["a", "b", "compile.lock", "manifest.json"]
