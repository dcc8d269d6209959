"""The folder through which a script's processes hand their profiles to `npu profile`."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from pathlib import Path

from npu_debug.profile.records import Profile


def add(folder: Path, key: str, profile: Profile | None) -> None:
    """Note a launch. Those with the same key count as repeats of the first that has a profile."""
    with (folder / f"{os.getpid()}-{threading.get_ident()}.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps([key, profile and profile.to_json()]) + "\n")


def collect(folder: Path) -> list[tuple[Profile, int]]:
    """Each profile and the number of its launches, from the most modelled time to the least."""
    profiles: dict[str, Profile] = {}
    launches: Counter[str] = Counter()
    for path in sorted(folder.iterdir()):
        with path.open(encoding="utf-8") as file:
            # A process that was killed may have left half a line.
            for key, fields in (json.loads(line) for line in file if line.endswith("\n")):
                launches[key] += 1
                if fields and key not in profiles:
                    profiles[key] = Profile.from_json(fields)
    counted = [(profile, launches[key]) for key, profile in profiles.items()]
    return sorted(counted, key=lambda pair: -pair[0].modelled_cycles * pair[1])
