"""Writes files so that no reader finds one half written, and a full disk costs none of the old ones."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path

__all__ = ["write_whole"]


def write_whole(contents: Mapping[Path, str | bytes]) -> None:
    """Replace these files, once all are written beside their places. Text is UTF-8. An `OSError` names the file."""
    drafts = {path: path.with_name(f".{os.getpid()}-{threading.get_ident()}-{n}") for n, path in enumerate(contents)}
    try:
        for path, content in contents.items():
            drafts[path].write_bytes(content.encode() if isinstance(content, str) else content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in filter(os.path.lexists, drafts.values()):
            draft.unlink()
