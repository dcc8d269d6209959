"""A library that is built ahead of its use is built once, fails where it is needed, and leaves nothing running."""

import os
import select
import signal
import subprocess
import sys
import types

import pytest

from npu_core import cache
from npu_core.base import children
from npu_core.device import first_run
from npu_core.errors import CompileError
from npu_core.libraries import Library


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Makes a library whose compiler says `ready` on the pipe `alive`, holds it open, and runs a shell command."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    os.mkfifo(tmp_path / "alive")

    def make(command):
        compiler = tmp_path / "c++"
        compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 1\nHERE="{tmp_path}"\n{command}\n')
        compiler.chmod(0o700)
        monkeypatch.setenv("NPU_CXX", str(compiler))
        return Library(cache.Entry("ahead", "1", tmp_path / "libraries"), "ahead.so", [], list)

    return make


def read_line(pipe):
    assert select.select([pipe], [], [], 60)[0]
    return os.read(pipe, 100)


def open_alive(tmp_path):
    return os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_fork_and_its_parent_both_get_the_one_build(tmp_path, library):
    made = library('echo ready > "$HERE/alive"; echo $PPID >> "$HERE/builders"; echo code > ahead.so')
    pipe = open_alive(tmp_path)
    made.build_ahead()
    assert read_line(pipe) == b"ready\n"
    if not (fork := os.fork()):
        try:
            os._exit(made.fetch().read_text() != "code\n")
        finally:
            os._exit(1)
    assert os.waitpid(fork, 0)[1] == 0
    assert made.fetch().read_text() == "code\n"
    [builder] = map(int, (tmp_path / "builders").read_text().split())
    with pytest.raises(ProcessLookupError):
        os.kill(builder, 0)
    os.close(pipe)


def test_a_failing_compiler_is_reported_where_the_library_is_needed(tmp_path, library, monkeypatch):
    made = library("echo 'no such header' >&2; exit 1")
    started, real_start = [], children.start
    monkeypatch.setattr(children, "start", lambda command: started.append(real_start(command)) or started[0])
    made.build_ahead()
    assert started[0].wait(60) == 1
    with pytest.raises(CompileError, match="no such header"):
        made.fetch()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_build_ends_with_the_script(tmp_path, library, number):
    made, pipe = library('exec > "$HERE/alive"; echo ready; sleep 120'), open_alive(tmp_path)
    script = f"""if True:
        import os, pathlib, signal, time
        from npu_core import cache, libraries
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.sched_getaffinity = lambda _: {{0, 1}}
        entry = cache.Entry("ahead", "1", pathlib.Path({str(made.entry.root)!r}))
        libraries.Library(entry, "ahead.so", [], list).build_ahead()
        time.sleep(120)
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as parent:
        try:
            assert read_line(pipe) == b"ready\n"
        finally:
            parent.send_signal(number)
    if number == signal.SIGINT:  # The exit has waited for the build to clean up.
        assert not any(made.entry.path.glob(".build-*"))
    assert read_line(pipe) == b"" and not made.is_built()
    os.close(pipe)


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("import torch\n", []),
        ("f = torch.compile(g)\n", [False]),
        ("import kernels\n", [True]),
        ("import broken\n", []),
    ],
)
def test_only_a_script_with_kernels_has_their_libraries_built(tmp_path, monkeypatch, text, asked):
    (tmp_path / "kernels.py").write_text("import pypto_pro.language as pl\n")
    (tmp_path / "broken.py").write_text("def\n")
    (tmp_path / "main.py").write_text(text)
    monkeypatch.delenv("NPU_SANITIZE", raising=False)
    monkeypatch.delitem(sys.modules, "pypto_pro", raising=False)
    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(__file__=str(tmp_path / "main.py")))
    monkeypatch.setattr(first_run, "build_ahead_for_kernels", (calls := []).append)
    first_run.build_ahead_for_script()
    assert calls == asked
