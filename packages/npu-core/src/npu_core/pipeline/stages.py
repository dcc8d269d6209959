"""Takes a kernel through the stages: lowering, codegen, cache, compile and launch."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from npu_core import cache, plugins
from npu_core.base.collector import collector_paused
from npu_core.base.limits import within_stack
from npu_core.base.logs import log
from npu_core.cache.layout import folder_name
from npu_core.errors import CompileError, InvalidKernelError, LoadError, MemoryOverflowError, NpuError, TargetError
from npu_core.ir import Kernel, calls
from npu_core.ops.breakpoints import MarkKind, is_mark, kind_of
from npu_core.passes.fit_ub import smaller_forms
from npu_core.passes.vectorise.masks import without_overlap_at_masks
from npu_core.pipeline import wrapper
from npu_core.pipeline.following import PerSettings
from npu_core.pipeline.options import Artifact, Launcher, Options, Sources
from npu_core.sanitizing import SANITIZE, require_sanitizer


@dataclass(frozen=True)
class CompiledKernel:
    artifact: Artifact
    launch: Launcher
    """Runs or queues the kernel. A fault raises `AICError`, here or in whatever waits for the queue."""


def build(kernel: Kernel, options: Options | None = None) -> CompiledKernel:
    """Lower, generate, compile and load a kernel of either level.

    If the settings change, the next launch builds it again. `options` that are given stay as they are.
    """
    builds = PerSettings(functools.partial(build_once, kernel, options))
    return CompiledKernel(builds.get().artifact, lambda *args: builds.get().launch(*args))


def build_once(kernel: Kernel, options: Options | None = None, marked: Kernel | None = None) -> CompiledKernel:
    """`build`, for a front end that follows the settings by itself, with `PerSettings` or `settings_key`.

    A front end whose marks for a debugger need work of their own leaves them out of `kernel`, and passes `marked` too.
    """
    if SANITIZE.get():
        require_sanitizer(SANITIZE.variable)
    options = options or Options()
    hooks = plugins.manager().hook
    try:
        for implementation in hooks.npu_options.get_hookimpls():
            offered = {"kernel": kernel, "options": options}
            changed = implementation.function(*(offered[name] for name in implementation.argnames))
            options = changed if isinstance(changed, Options) else options
        _warn_of_ignored_stops(marked or kernel, options)
        return build_lowered(lower(kernel, options), options, marked or kernel)
    except NpuError as error:
        hooks.npu_diagnostic(diagnostic=error.diagnostic)
        raise


def lower(kernel: Kernel, options: Options | None = None) -> Kernel:
    """The verified, placed form of a kernel.

    If UB is too small, a pipelined loop with masks gives up its overlap, and a kernel whose buffers a compiler made
    takes the first of its smaller forms that fits.
    """
    options = options or Options()
    try:
        return lower_as_written(kernel, options)
    except MemoryOverflowError as error:
        overflow = error
    serial = without_overlap_at_masks(kernel)
    for smaller in itertools.chain([serial] if serial != kernel else [], smaller_forms(serial, options.chip)):
        try:
            return lower_as_written(smaller, options)
        except MemoryOverflowError as error:
            overflow = error
    raise overflow


def lower_as_written(kernel: Kernel, options: Options | None = None) -> Kernel:
    with _attach_location(kernel), collector_paused():
        lowered: Kernel = plugins.manager().hook.npu_lower(kernel=kernel, options=options or Options())
    return lowered


def generate(kernel: Kernel, options: Options) -> Sources:
    """The source files of a lowered kernel."""
    with _attach_location(kernel), collector_paused():
        sources: Sources | None = plugins.manager().hook.npu_codegen(kernel=kernel, options=options)
    if sources is None:
        known = ", ".join(plugins.manager().collect("npu_targets"))
        raise TargetError(f"there is no target {options.target!r}", hint=f"the installed targets are: {known}")
    return sources


def compile_lowered(kernel: Kernel, options: Options) -> Artifact:
    """Generate a lowered kernel's code, and find it in the cache or compile it there."""
    sources = generate(kernel, options)
    entry = _entry(kernel, sources, options)
    fetch = functools.partial(cache.fetch, entry, functools.partial(compile_sources, sources, options))
    try:
        folder = fetch()
    except CompileError as error:
        with contextlib.suppress(OSError):
            _write(sources, entry.path)
            error.folder = entry.path
        raise
    return Artifact(kernel, options, sources, folder, fetch)


def compile_sources(sources: Sources, options: Options, folder: Path) -> None:
    """Write sources to a folder and compile them there, past the cache."""
    _write(sources, folder)
    plugins.manager().hook.npu_compile(sources=sources, options=options, folder=folder)


def build_lowered(kernel: Kernel, options: Options, unlowered: Kernel | None = None) -> CompiledKernel:
    """`build_once`, for a kernel that `lower` has returned and options that are final."""
    artifact = compile_lowered(kernel, options)
    try:
        return _load(replace(artifact, unlowered=unlowered))
    except LoadError as error:
        log.warning(f"{error.diagnostic.message}. It is built again.")
    cache.discard(_entry(kernel, artifact.sources, options))
    artifact = compile_lowered(kernel, options)
    try:
        return _load(replace(artifact, unlowered=unlowered))
    except LoadError as error:
        raise wrapper.init_failed(artifact, error) from None


def _warn_of_ignored_stops(kernel: Kernel, options: Options) -> None:
    stop = next((call for call in calls(kernel.body) if is_mark(call) and kind_of(call) is MarkKind.STOP), None)
    if stop is None:
        return
    start = f"Kernel `{kernel.name}` does not stop at its `breakpoint()`" + (
        f" at {stop.location}" if stop.location else ""
    )
    if options.target != "sim":
        log.warning(f"{start} on the target {options.target!r}. Set NPU_TARGET=sim to stop there.")
    elif not plugins.manager().hook.npu_watches.get_hookimpls():
        log.warning(f"{start}, because no debugger is installed. Install npu-toolkit[debug].")


def _load(artifact: Artifact) -> CompiledKernel:
    # These import torch.
    from npu_core.device.recording.launches import recordable
    from npu_core.pipeline.formats import with_formats
    from npu_core.pipeline.profiled import with_profilers

    # All are outside all plugins. So dumps and the sanitizer see the bytes that the kernel sees, and they act when a
    # graph is replayed, not when it is captured.
    launch = with_formats(artifact, plugins.manager().hook.npu_launch(artifact=artifact))
    return CompiledKernel(artifact, recordable(artifact.kernel, with_profilers(artifact, launch)))


def _write(sources: Sources, folder: Path) -> None:
    for name, text in sources.files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _entry(kernel: Kernel, sources: Sources, options: Options) -> cache.Entry:
    parts = (sorted(sources.files.items()), sources.toolchain, options.chip.name, options.target, plugins.fingerprint())
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    return cache.Entry(folder_name(kernel.name), digest, rebuild=options.rebuild)


@contextlib.contextmanager
def _attach_location(kernel: Kernel) -> Iterator[None]:
    """A refusal that names no statement names the kernel."""
    try:
        with within_stack(kernel.location):
            yield
    except InvalidKernelError as error:
        raise error.at(kernel.location) from None
