"""The driver's end of a worker. Each side has its own: the port must not see cuda, nor a GPU the stand-ins."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npu_core.base import children

SECONDS = 1800
"""The limit on one request."""
SESSIONS = {
    "Tests": ("simulator", "original"),
    "Original": ("simulator", "original"),
    "Gpu": ("gpu", "gpu"),
    "Port": ("port", "ported"),
}
"""For each kind of session, its side and its module. The command itself imports none, since they need torch."""

_RUN = ("-m", "npu_core", "run", "--target", "sim")
_OPTIONS = {"simulator": (*_RUN, "--cuda-as-npu"), "gpu": (), "port": _RUN}


def session_class(name: str) -> Any:
    return getattr(importlib.import_module(f"{__package__}.{SESSIONS[name][1]}"), name)


@dataclass(frozen=True)
class Ended:
    """The worker's word that a session's process has ended."""

    code: int


class Crashed(Exception):
    """A request got no answer. The message says what its process did instead."""


class NotStarted(Crashed):
    """The worker itself has ended, which says nothing about any kernel."""


class Side:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder, self._log = name, folder, folder / f"{name}.log"
        self._stack = contextlib.ExitStack()
        self._pipes: tuple[Connection, Connection] | None = None
        self._session: object = None
        self._has_greeted = False

    def start(self) -> None:
        """Starts the worker without waiting for it, so that the sides can import torch at the same time."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NPU_FINDINGS")}
        environment |= {
            "NPU_SANITIZE": str(int(self._name == "port")),
            "NPU_THREADS": "1",  # On more, atomics come in any order, and neither verdicts nor saved results repeat.
            "ASCEND_LAUNCH_BLOCKING": "1",
            "ASCEND_WORK_PATH": str(self._folder),
            "PYTHONDONTWRITEBYTECODE": "1",
            "TORCHDYNAMO_DISABLE": "1",  # Tests compile their references and their makers of data, to no gain here.
        }
        environment.pop("TILELANG_ASCEND_MODE", None)  # A port must set its mode by itself.
        command = [sys.executable, *_OPTIONS[self._name], "-m", f"{__package__}.worker", self._name, str(self._folder)]
        self._pipes = self._stack.enter_context(children.connected(command, environment, self._log))
        self._session, self._has_greeted = None, False

    def close(self) -> None:
        self._stack.close()
        self._pipes = None

    def ask(self, session: str, scope: object, method: str, *args: Any) -> Any:
        """Calls a method of a session. One for another `scope` than the last is made in a fresh process."""
        if self._pipes is None:
            self.start()
        assert self._pipes is not None
        requests, replies = self._pipes
        started = time.monotonic()
        try:
            if not self._has_greeted:
                replies.recv()
                self._has_greeted = True
            if self._session not in (None, (session, scope)):
                requests.send(None)
                replies.recv()
            self._session = session, scope
            self._log.write_bytes(b"")
            requests.send((session, method, *args))
            reply = replies.recv()
        except (EOFError, OSError):
            self.close()
            raise NotStarted(f"ended: {self._last_words()}") from None
        if not isinstance(reply, Ended):
            return reply
        self._session = None
        if time.monotonic() - started >= SECONDS:
            raise Crashed(f"took more than {SECONDS} s")
        raise Crashed(f"ended with exit code {reply.code}: {self._last_words()}".removesuffix(": "))

    def _last_words(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2]
