"""Profiles the first launch of a kernel with each set of sizes and integers, and counts the others."""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace
from typing import Any

import torch

from npu_core import ir
from npu_core.base.logs import log
from npu_core.pipeline import Artifact, Launcher
from npu_core.profiling import listening, roofline
from npu_core.profiling.origins import Origin
from npu_core.torch_compat.uncompiled import never_compiled
from npu_debug.profile import table
from npu_debug.profile.observer import Profiler, describe
from npu_debug.profile.recording import estimates
from npu_debug.profile.recording.recorder import recorder_for
from npu_debug.profile.records import Profile
from npu_debug.profile.run import Operator
from npu_debug.sanitizer.switches import is_sanitized

_LIKE_TIMES = 1.02


def printing(artifact: Artifact, launcher: Launcher) -> Launcher:
    """Prints each profile, for a script that does not run under `npu profile`."""
    if (profiler := _profiler(artifact, "is not profiled")) is None:
        return launcher
    seen: set[str] = set()

    def launch(*args: Any) -> None:
        if (arguments := describe(artifact, args)) in seen:
            launcher(*args)
        else:
            table.print_details(artifact.kernel.name, profiler.run(args))
            seen.add(arguments)

    return launch


def reporting(artifact: Artifact, launcher: Launcher, address: str) -> Launcher:
    """Tells `npu profile` of each launch."""
    kernel, chip, recorder = artifact.kernel, artifact.options.chip, recorder_for(address)
    profiler = _profiler(artifact, "gets only the roofline of its tensors")
    # Generated kernels that differ only in their lines share a folder, and each has a page of its own.
    identity = f"{artifact.folder.name} {kernel.location} {[str(site.location) for site in artifact.sources.sites]}"
    identity = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    rows: dict[tuple[str, ...], str] = {}

    def launch_first(args: tuple[Any, ...], origin: Origin) -> Operator:
        if profiler is not None:
            return estimates.from_cycle_model(_with_lines(profiler.run(args), origin))
        launcher(*args)
        work = roofline.work_of("", [arg for arg in args if isinstance(arg, torch.Tensor)], [])
        return estimates.from_roofline(kernel.name, describe(artifact, args), work, chip)

    @never_compiled
    def launch(*args: Any) -> None:
        with listening.hidden():
            origin, operator = recorder.origin_of_launch(), None
            if (key := profiler.key(args) if profiler else (describe(artifact, args),)) in rows:
                launcher(*args)
            else:
                operator = launch_first(args, origin)
                rows[key] = _row_of(operator)
            devices = {arg.device for arg in args if isinstance(arg, torch.Tensor) and arg.device.type == "npu"}
            recorder.add(f"{identity} {rows[key]}", operator, origin, chip, devices)

    return launch


def _row_of(operator: Operator) -> str:
    """Launches on other integers share a row if they do the same work in about the same time, as lookups do."""
    work = [(step.count, step.gm_bytes) for step in operator.profile.steps] if operator.profile else []
    time_class = round(math.log(operator.modelled_us, _LIKE_TIMES)) if operator.modelled_us else None
    return f"{operator.arguments} {hashlib.sha256(repr(work).encode()).hexdigest()} {time_class}"


def _profiler(artifact: Artifact, consequence: str) -> Profiler | None:
    is_for_gpu = artifact.kernel.level is ir.Level.REFERENCE
    if not is_for_gpu and not is_sanitized(artifact.options):
        return Profiler(artifact)
    log.warning(
        f"Kernel `{artifact.kernel.name}` is {'written for a GPU' if is_for_gpu else 'sanitized'}, and {consequence}"
    )
    return None


def _with_lines(profile: Profile, origin: Origin) -> Profile:
    """A kernel that has no line of the user's, such as one of torch's own modules, takes that of its launch."""
    steps = [step if step.file else replace(step, file=origin.file, line=origin.line) for step in profile.steps]
    return replace(profile, steps=steps, tiles=[replace(tile, line=tile.line or origin.line) for tile in profile.tiles])
