"""The hooks through which the sanitizer joins the toolkit."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from npu_core import plugins, settings
from npu_core.base.logs import log
from npu_core.hookspecs import hookimpl
from npu_core.sanitizing import SANITIZE
from npu_debug.sanitizer import ledger, switches
from npu_debug.sanitizer.switches import CHECK, CHECK_INBOX, FINDINGS, INBOX

if TYPE_CHECKING:
    from npu_core.device.observing import StreamObserver
    from npu_core.diagnostics import Diagnostic
    from npu_core.ir import Kernel
    from npu_core.libraries import Library
    from npu_core.pipeline import Artifact, Launcher, Options
    from npu_core.settings import Setting


@hookimpl
def npu_settings() -> Iterable[Setting[Any]]:
    return [SANITIZE, CHECK, FINDINGS, INBOX, CHECK_INBOX]


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_debug.sanitizer.command import run_options

    return [("run:options", run_options)]


@hookimpl
def npu_libraries(hand_written: bool) -> Iterable[Library]:
    return [_library()] if SANITIZE.get() or (hand_written and CHECK.get()) else []


def _library() -> Library:
    from npu_core.simulator import plugin_library

    return plugin_library(*switches.LIBRARY)


@hookimpl
def npu_options(kernel: Kernel, options: Options) -> Options | None:
    from npu_core.ir import Level

    extras = dict(options.extras)
    if kernel.level is Level.PLACED:
        extras[switches.PLACED_BY_USER] = "1"
    is_hand_written = kernel.level is not Level.REFERENCE and not options.is_generated
    is_checked = CHECK.get() and is_hand_written and options.target == "sim"
    if is_checked and settings.COMPILE_TARGET.get() is None:  # `npu compile` gives its own target's verdict.
        extras[switches.WRITABLE] = "1"
    if not switches.is_sanitized(options) and not SANITIZE.get():
        if not is_checked:
            return None
        return replace(options, mode="step", extras={switches.CHECKED: options.mode, **extras})
    if options.target not in plugins.manager().collect("npu_targets"):
        return None  # The build goes on to refuse it.
    if kernel.level is Level.REFERENCE:
        log.warning(f"Kernel `{kernel.name}` is written for a GPU, and is not sanitized", kernel=kernel.name)
        return replace(options, extras={**options.extras, switches.SANITIZED: "0"})
    if not switches.is_sanitized(options):
        extras[switches.SANITIZED] = switches.WITH_ALL
    if options.target != "sim":
        extras[switches.MEANT_FOR] = options.target
    return replace(options, target="sim", stands_in_for=_checked_target(kernel, options), mode="step", extras=extras)


def _checked_target(kernel: Kernel, options: Options) -> str | None:
    """The target whose own scratch and sync are checked too.

    That sync could hide a flag that an author has left out, and that the vendor's compiler would not add. So a kernel
    with sync of its own gets it only if the user has named the target.
    """
    from npu_core.ir import Level
    from npu_core.pipeline import CHIP_TARGET

    is_named = CHIP_TARGET in (options.target, settings.COMPILE_TARGET.get())
    return CHIP_TARGET if is_named or (kernel.level is Level.LOGICAL and kernel.user_sync is None) else None


# Innermost, because it replaces the launcher: other wrappers must stand around the sanitized one.
@hookimpl(wrapper=True, trylast=True)
def npu_launch(artifact: Artifact) -> Generator[None, Launcher | None, Launcher | None]:
    if switches.is_sanitized(artifact.options) or switches.CHECKED in artifact.options.extras:
        _library().build_ahead()  # The simulator's launcher may have to build the runtime first.
    launcher = yield
    if switches.is_sanitized(artifact.options):
        from npu_debug.sanitizer.launcher import SanitizedKernel

        return SanitizedKernel(artifact).launch
    if switches.CHECKED in artifact.options.extras:
        from npu_debug.sanitizer.first_launches import FirstLaunches

        return FirstLaunches(artifact).launch
    return launcher


@hookimpl
def npu_stream_observer() -> StreamObserver | None:
    if not CHECK.get():
        return None
    from npu_debug.sanitizer.streams.checker import StreamChecker

    return StreamChecker()


@hookimpl
def npu_diagnostic(diagnostic: Diagnostic) -> None:
    ledger.add_diagnostic(diagnostic)
