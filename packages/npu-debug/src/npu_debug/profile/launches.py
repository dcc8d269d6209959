"""How a script's processes hand their launches and eager operators to `npu profile`."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from npu_core import settings
from npu_core.base import inbox
from npu_core.base.logs import log
from npu_core.chips import Chip, find_chip
from npu_core.profiling.origins import Origin
from npu_debug.profile.records import Profile
from npu_debug.profile.run import Estimate, Operator, Run
from npu_debug.profile.timeline import PackedTimeline

INBOX: settings.Setting[str | None] = settings.Setting(
    "NPU_PROFILE_INBOX", settings.TEXT, None, "Set by `npu profile`: the address to which the script sends profiles."
)


def add(address: str, key: str, operator: Operator | None, origin: Origin, chip: Chip, peak_memory_bytes: int) -> None:
    """Note a call. Those with the same key count as repeats of the first that has an operator.

    Each is sent at once, because a worker process ends without running any handler that could send it later.
    """
    fields = operator and vars(operator) | {"profile": operator.profile and operator.profile.to_json(), "calls": None}
    try:
        inbox.send(address, [key, fields, origin, chip.name, peak_memory_bytes])
    except ConnectionRefusedError:  # A process may outlive `npu profile`, and its launches must still work.
        _warn_once(address)


class Launches:
    """What `npu profile` has received."""

    def __init__(self) -> None:
        self._operators: dict[str, Operator] = {}
        self._calls: defaultdict[str, Counter[Origin]] = defaultdict(Counter)
        self._chip, self._peak_memory_bytes = "", 0

    def receive(self, message: list[Any]) -> None:
        key, fields, origin, self._chip, peak_memory_bytes = message
        self._calls[key][Origin(*origin)] += 1
        self._peak_memory_bytes = max(self._peak_memory_bytes, peak_memory_bytes)
        if fields and key not in self._operators:
            profile = fields["profile"] and _packed(Profile.from_json(fields["profile"]))
            rest = {"estimate": Estimate(fields["estimate"]), "profile": profile, "calls": self._calls[key]}
            self._operators[key] = Operator(**fields | rest)

    def run(self) -> Run | None:
        """None if the script has done nothing on the device."""
        operators = list(self._operators.values())
        return Run(find_chip(self._chip), operators, self._peak_memory_bytes) if operators else None


def _packed(profile: Profile) -> Profile:
    """Which timelines the trace has room for is known only when all launches have been counted."""
    return replace(profile, events=PackedTimeline(profile.events), packed_waits=PackedTimeline(profile.packed_waits))


@functools.cache
def _warn_once(_address: str) -> None:
    log.warning("The profile will lack launches of this process: `npu profile` has ended, or cannot be reached")
