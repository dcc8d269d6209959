"""One run of the script, in a forked process of its own."""

from __future__ import annotations

import faulthandler
import linecache
import os
import pickle
import random
import signal
import sys
import textwrap
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import numpy.random.bit_generator
import torch

from npu_core import device, plugins
from npu_core.device import observing
from npu_core.diagnostics import Diagnostic, Location
from npu_core.errors import NpuError
from npu_core.sanitizing import pending_errors
from npu_core.tracing import texts
from npu_debug.tune.recorder import Recorder
from npu_debug.tune.records import Cost, Offer, Run

REPORT, PRINTED, STACKS = "report", "printed", "stacks"
"""The files that a run leaves: its pickled `Run`, what it printed, and its threads' stacks if a signal ended it."""
GIVE_UP = signal.SIGTERM

_LONGEST_MESSAGE = 400
_TOOLKIT = ("npu_", "pypto_pro", "inductor_npu_ext", "torch.")


class Child:
    def __init__(self, folder: Path, command: Sequence[str], text: str) -> None:
        self._folder, self._command, self._text = folder, command, text
        self._path = os.path.abspath(command[0])
        self._run = Run()

    def run(self, choices: Mapping[Offer, int], known: Mapping[str, Cost]) -> NoReturn:
        self._pid = os.getpid()
        self._redirect()
        _seed()
        plugins.manager().register(Recorder(self._run, choices, known, self))
        device.ensure_device()
        observing.start()  # By itself, the device tells of operators only once a script has made a stream.
        try:
            self._execute()
            device.synchronize()
        except BaseException as error:
            self.fail(error)
        for finding in pending_errors:  # These are from the check of streams.
            self.fail(finding)
        self._end()

    def save(self) -> None:
        self._write(Run(choices=self._run.choices))

    def fail(self, why: BaseException | Diagnostic) -> NoReturn:
        self._run.failure = why if isinstance(why, Diagnostic) else self._diagnose(why)
        self._end()

    def _end(self) -> NoReturn:
        try:
            self._write(replace(self._run, has_ended=True, modules=list(sys.modules)))
            sys.stdout.flush()
        finally:
            os._exit(0)

    def _write(self, run: Run) -> None:
        if os.getpid() == self._pid:  # The script may have forked.
            unfinished = self._folder / f"{REPORT}.part"
            with unfinished.open("wb") as stream:
                pickle.dump(run, stream, pickle.HIGHEST_PROTOCOL)
            unfinished.replace(self._folder / REPORT)

    def _redirect(self) -> None:
        for path, flags, descriptors in ((os.devnull, os.O_RDONLY, [0]), (self._folder / PRINTED, os.O_WRONLY, [1, 2])):
            opened = os.open(path, flags | os.O_CREAT)
            for descriptor in descriptors:
                os.dup2(opened, descriptor)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.signal(GIVE_UP, signal.SIG_DFL)
        stacks = os.open(self._folder / STACKS, os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(stacks)
        faulthandler.register(GIVE_UP, stacks, chain=True)

    def _execute(self) -> None:
        """As `python SCRIPT` would. All that reads the script's source, as front ends do, must see the edited text."""
        code = compile(self._text, self._path, "exec", dont_inherit=True)
        texts.keep_module(code, self._text)
        lines = [f"{line}\n" for line in self._text.split("\n")]
        linecache.cache[self._path] = len(self._text), None, lines, self._path  # With no time, it is never read anew.
        sys.argv = list(self._command)
        sys.path.insert(0, os.path.dirname(os.path.realpath(self._path)))
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        module.__file__ = self._path
        try:
            exec(code, module.__dict__)
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise

    def _diagnose(self, error: BaseException) -> Diagnostic:
        """The error, at the innermost line of the user's that led to it."""
        frames = [*reversed(list(traceback.walk_tb(error.__traceback__))), *traceback.walk_stack(sys._getframe())]
        places = (
            Location(frame.f_code.co_filename, line)
            for frame, line in frames
            if _is_users(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)
        )
        place = next(places, None)
        if isinstance(error, NpuError):
            return error.at(place).diagnostic
        message = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_MESSAGE).removesuffix(":")
        return Diagnostic("SCRIPT_FAILED", message, location=place)


def _is_users(module: str, file: str) -> bool:
    return texts.is_users(module, file) and not module.startswith(_TOOLKIT) and "/npu_debug/" not in file


def _seed() -> None:
    """Give each run the same inputs, also where the script sets no seed."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    # `default_rng()` without a seed asks this function for one.
    numpy.random.bit_generator.randbits = random.Random(0).getrandbits  # type: ignore[attr-defined]
