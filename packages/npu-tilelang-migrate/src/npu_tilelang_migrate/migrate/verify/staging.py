"""Ports are verified in a scratch folder, so that none is in its place before its verdict is known."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path


def stage(files: Mapping[Path, str | Path], scratch: Path) -> dict[Path, Path]:
    """Puts each port's text, or a link to a data file, under `scratch` at its own absolute path. Returns where.

    All that lies around the real places is linked, so that a port finds there what it would import and read.
    """
    places = {target: Path(os.path.abspath(target)) for target in files}
    staged = {target: _under(scratch, place) for target, place in places.items()}
    for target, content in files.items():
        staged[target].parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            staged[target].symlink_to(content.absolute())
        else:
            staged[target].write_bytes(content.encode())
    for folder in {folder for place in places.values() for folder in place.parents}:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for entry in folder.iterdir():
                with contextlib.suppress(FileExistsError):
                    _under(scratch, entry).symlink_to(entry)
    return staged


def _under(scratch: Path, path: Path) -> Path:
    return scratch / path.relative_to(path.anchor)
