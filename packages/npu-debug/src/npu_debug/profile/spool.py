"""The folder through which a script's processes hand their profiles to `npu profile`."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections import Counter
from pathlib import Path

from npu_core.logs import log
from npu_debug.profile.records import Profile


def add(folder: Path, key: str, profile: Profile | None) -> None:
    """Note a launch. Those with the same key count as repeats of the first that has a profile."""
    try:
        with (folder / f"{os.getpid()}-{threading.get_ident()}.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps([key, profile and profile.to_json()]) + "\n")
    except OSError as error:  # A process may outlive `npu profile`, and its launches must still work.
        _warn_once(folder, error.strerror)


def collect(folder: Path) -> list[tuple[Profile, int]]:
    """Each profile and the number of its launches, from the most modelled time to the least."""
    profiles: dict[str, Profile] = {}
    launches: Counter[str] = Counter()
    for path in sorted(folder.iterdir()):
        # A process that was killed, or a full disk, may have left half a line.
        with path.open(encoding="utf-8") as file, contextlib.suppress(json.JSONDecodeError):
            for key, fields in map(json.loads, file):
                launches[key] += 1
                if fields and key not in profiles:
                    profiles[key] = Profile.from_json(fields)
    counted = [(profile, launches[key]) for key, profile in profiles.items()]
    return sorted(counted, key=lambda pair: -pair[0].modelled_cycles * pair[1])


@functools.cache
def _warn_once(folder: Path, reason: str | None) -> None:
    log.warning(f"The profile will lack launches of this process: {folder} cannot be written ({reason})")
