"""What generated wrapper modules call when they are loaded, whether fresh or from Inductor's cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from npu_core import cache, ir, pipeline, settings
from npu_core.device import allocator
from npu_core.errors import CompileError, SettingError
from npu_inductor import statistics
from npu_inductor.checks.layout import check_layout
from npu_inductor.checks.precision import begin_check
from npu_inductor.debug import folder as debug_folder
from npu_inductor.options import build_options

__all__ = ["Kernel", "allocator", "begin_check", "check_layout", "load_kernels", "note_operator", "view_of"]


@dataclass(frozen=True)
class Kernel:
    """The text of a logical kernel, until `load_kernels` puts its launcher in its place."""

    text: str


def load_kernels(namespace: dict[str, Any]) -> None:
    """Build a module's kernels side by side, or find them in the cache."""
    texts = {name: value.text for name, value in namespace.items() if isinstance(value, Kernel)}
    # torch's settings belong to this thread, so the workers cannot read them.
    following = functools.partial(_following, rebuild=torch.compiler.config.force_disable_caches)
    workers = min(len(texts), torch._inductor.config.compile_threads or 1)
    if workers > 1:
        with ThreadPoolExecutor(workers, "npu-compile", cache.build_in_background) as pool:
            built = list(pool.map(following, texts.values()))
    else:
        built = [following(text) for text in texts.values()]
    for name, builds in zip(texts, built, strict=True):
        artifact = builds.get().artifact
        statistics.note_kernel(artifact.kernel.name, artifact.folder)
        namespace[name] = lambda *args, builds=builds: builds.get().launch(*args)


def view_of(
    base: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int, dtype: torch.dtype
) -> torch.Tensor:
    """Inductor's `reinterpret_tensor`, but with the version counter of `base`, so that autograd sees writes to it."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        return base.as_strided(size, stride, base.storage_offset() + offset).view(dtype).detach()


def note_operator(count: int, name: str, signature: str, reason: str, place: str = "") -> None:
    statistics.note_operator(statistics.Operator(name, signature, reason), count, place)


def _following(text: str, rebuild: bool) -> pipeline.PerSettings[pipeline.CompiledKernel]:
    """A kernel that is built again when the settings change. The checks of a graph cannot be added that late."""
    absent = [check for check in (settings.CHECK_PRECISION, settings.LAYOUT_CHECK) if not check.get()]

    def build() -> pipeline.CompiledKernel:
        if late := [check.variable for check in absent if check.get()]:
            raise SettingError(
                f"{late[0]} was set after this graph was compiled, so the graph does not have the check",
                hint="set it before the first call, or call torch.compiler.reset() to compile again",
            )
        return _build(text, replace(build_options(), rebuild=rebuild))

    return pipeline.PerSettings(build)


def _build(text: str, options: pipeline.Options) -> pipeline.CompiledKernel:
    try:
        compiled = pipeline.build_once(ir.parse(text), options)
    except CompileError as error:
        raise debug_folder.with_reproduction(error, text, options) from None
    debug_folder.add_built_files(text, compiled.artifact)
    return compiled
