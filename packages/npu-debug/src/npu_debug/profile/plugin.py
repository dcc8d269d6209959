"""The hooks through which the profiler joins the toolkit."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any

from npu_core import settings
from npu_core.hookspecs import hookimpl
from npu_debug.profile.launches import INBOX

if TYPE_CHECKING:
    from npu_core.pipeline import Artifact, Launcher
    from npu_core.profiling.timing import Timing

PRINTED = "profile"
"""A front end sets this key of `Options.extras` to have a kernel's profile printed at its first launch."""


@hookimpl
def npu_settings() -> Iterable[settings.Setting[Any]]:
    return [INBOX]


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_debug.profile.command import profile

    return [("profile", profile)]


@hookimpl(wrapper=True)
def npu_launch(artifact: Artifact) -> Generator[None, Launcher | None, Launcher | None]:
    launcher = yield
    address = INBOX.get()
    if launcher is None or (address is None and PRINTED not in artifact.options.extras):
        return launcher
    from npu_debug.profile.recording.launcher import printing, reporting

    return printing(artifact, launcher) if address is None else reporting(artifact, launcher, address)


@hookimpl
def npu_device_started() -> None:
    if (address := INBOX.get()) is not None:
        from npu_debug.profile.recording.recorder import recorder_for

        recorder_for(address).start_in_all_threads()


@hookimpl
def npu_time_model(artifact: Artifact) -> Callable[..., Timing | None] | None:
    from npu_debug.profile.time_model import TimeModel, can_model

    return TimeModel(artifact) if can_model(artifact) else None
