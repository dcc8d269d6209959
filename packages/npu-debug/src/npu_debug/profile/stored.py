"""A run as `profile.json`, whose keys docs/guides/profile.md lists."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from npu_core.chips import find_chip
from npu_core.errors import NpuError
from npu_core.profiling.origins import Origin
from npu_debug.profile.records import Profile
from npu_debug.profile.run import Estimate, Operator, Run

FILE = "profile.json"
VERSION = 2
_TIMELINE = "events", "events_dropped", "packed_waits"
_FIGURES = {"modelled_us": float, "gm_bytes": int, "least_memory_us": float, "least_arithmetic_us": float}


def to_json(run: Run) -> dict[str, Any]:
    kernels = run.kernels()
    places = {id(profile): number for number, (_, profile, _) in enumerate(kernels)}
    return {
        "version": VERSION,
        "chip": run.chip.name,
        "modelled_us": run.modelled_us,
        "peak_memory_bytes": run.peak_memory_bytes,
        "operators": [_operator_entry(operator, places.get(id(operator.profile))) for operator in run.operators],
        "kernels": [_kernel_entry(profile, launches) for _, profile, launches in kernels],
    }


def read(path: Path) -> Run:
    """Open a `profile.json` of any version, or the folder that holds one."""
    file = path / FILE if path.is_dir() else path
    try:
        stored = json.loads(file.read_bytes())
        if stored["version"] > VERSION:
            message = f"{file} has version {stored['version']}, and this release reads up to version {VERSION}"
            raise NpuError(message, kind="FILE", hint="upgrade npu-debug")
        return _from_version_1(stored["kernels"]) if stored["version"] == 1 else _from_json(stored)
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        problem = f"is not a whole profile ({type(error).__name__}: {error})"
    raise NpuError(f"{file} {problem}", kind="FILE", hint="name a folder that `npu profile -o DIR` has written")


def _operator_entry(operator: Operator, kernel: int | None) -> dict[str, Any]:
    figures = {name: value for name, value in vars(operator).items() if name not in ("profile", "calls")}
    calls = [origin._asdict() | {"count": count} for origin, count in operator.calls.items()]
    return figures | {"kernel": kernel, "calls": calls}


def _kernel_entry(profile: Profile, launches: int) -> dict[str, Any]:
    without_timeline = {name: value for name, value in profile.to_json().items() if name not in _TIMELINE}
    return without_timeline | {
        "launches": launches,
        "modelled_us": profile.microseconds(profile.modelled_cycles),
        "modelled_bottleneck": profile.modelled_bottleneck,
    }


def _from_json(stored: dict[str, Any]) -> Run:
    profiles = [*map(Profile.from_json, stored["kernels"])]
    operators = [
        Operator(
            entry["name"],
            entry["arguments"],
            Estimate(entry["estimate"]),
            modelled_bottleneck=entry["modelled_bottleneck"],
            **{name: kind(entry[name]) for name, kind in _FIGURES.items()},
            profile=None if entry["kernel"] is None else profiles[entry["kernel"]],
            calls=Counter({Origin(*(call[key] for key in Origin._fields)): call["count"] for call in entry["calls"]}),
        )
        for entry in stored["operators"]
    ]
    return Run(find_chip(stored["chip"]), operators, stored["peak_memory_bytes"])


def _from_version_1(kernels: list[dict[str, Any]]) -> Run:
    """It has only kernels. Their times are the stored ones, from the model of that release."""
    operators = [
        Operator(
            profile.kernel,
            profile.arguments,
            Estimate.CYCLE_MODEL,
            float(entry["modelled_us"]),
            entry["modelled_bottleneck"],
            profile.gm_bytes,
            profile=profile,
            calls=Counter({Origin(): entry["launches"]}),
        )
        for entry, profile in zip(kernels, map(Profile.from_json, kernels), strict=True)
    ]
    return Run(find_chip(kernels[0]["chip"]), operators, None)
