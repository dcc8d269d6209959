"""How a script's processes hand their launches to `npu profile`."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace
from typing import Any

from npu_core import settings
from npu_core.base import inbox
from npu_core.base.logs import log
from npu_debug.profile.records import Profile
from npu_debug.profile.timeline import PackedTimeline

INBOX: settings.Setting[str | None] = settings.Setting(
    "NPU_PROFILE_INBOX", settings.TEXT, None, "Set by `npu profile`: the address to which the script sends profiles."
)


def add(address: str, key: str, profile: Profile | None) -> None:
    """Note a launch. Those with the same key count as repeats of the first that has a profile."""
    try:
        inbox.send(address, [key, profile and profile.to_json()])
    except ConnectionRefusedError:  # A process may outlive `npu profile`, and its launches must still work.
        _warn_once(address)


class Launches:
    """What `npu profile` has received."""

    def __init__(self) -> None:
        self._profiles: dict[str, Profile] = {}
        self._counts: Counter[str] = Counter()

    def receive(self, message: list[Any]) -> None:
        key, fields = message
        self._counts[key] += 1
        if fields and key not in self._profiles:
            # Which timelines the trace has room for is known only when all launches have been counted.
            profile = Profile.from_json(fields)
            events, waits = PackedTimeline(profile.events), PackedTimeline(profile.packed_waits)
            self._profiles[key] = replace(profile, events=events, packed_waits=waits)

    def by_time(self) -> list[tuple[Profile, int]]:
        """Each profile and the number of its launches, from the most modelled time to the least."""
        counted = [(profile, self._counts[key]) for key, profile in self._profiles.items()]
        return sorted(counted, key=lambda pair: -pair[0].modelled_cycles * pair[1])


@functools.cache
def _warn_once(_address: str) -> None:
    log.warning("The profile will lack launches of this process: `npu profile` has ended, or cannot be reached")
