"""A process that serves the driver's requests. Its arguments are the side, and the folder that all sides share.

It starts Python and torch once. Each session is a fork of it, which costs milliseconds, so that what one script does
to torch's settings or to `sys.modules` is gone for the next, and a crash ends only the request that caused it.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npu_tilelang_migrate.migrate.verify.plan import Project
from npu_tilelang_migrate.migrate.verify.session import Session
from npu_tilelang_migrate.migrate.verify.sides import SECONDS, SESSIONS, Ended, session_class

_NO_MORE_REQUESTS = 75


def main(side: str, folder: Path) -> None:
    requests, replies = Connection(os.dup(0), writable=False), Connection(os.dup(1), readable=False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the user's code prints must not mix with the replies.
    project = pickle.loads((folder / "project").read_bytes())
    for name in (name for name, (home, _) in SESSIONS.items() if home == side):
        session_class(name)
    if side != "gpu":  # CUDA does not survive a fork, and the real TileLang may start it.
        for name in (
            "tilelang.language",
            "npu_tilelang_migrate.dialects.gpu",
            "npu_tilelang_migrate.dialects.npu.npuir",
        ):
            importlib.import_module(name)
    gc.freeze()  # Otherwise each session's collections would go through all of torch, and copy its pages.
    replies.send(None)
    while True:
        if (child := os.fork()) == 0:
            _serve(requests, replies, project, folder)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == _NO_MORE_REQUESTS:
            return
        replies.send(Ended(code))


def _serve(requests: Connection, replies: Connection, project: Project, folder: Path) -> None:
    """Runs one session, which a request of None ends. It never returns to the caller's code."""
    code, session = 1, dict[str, Session]()
    try:
        while (request := _next_request(requests)) is not None:
            name, method, *args = request
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            if name not in session:
                session[name] = session_class(name)(project, folder)
            replies.send(getattr(session[name], method)(*args))
            faulthandler.cancel_dump_traceback_later()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def _next_request(requests: Connection) -> Any:
    try:
        return requests.recv()
    except EOFError:
        os._exit(_NO_MORE_REQUESTS)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
