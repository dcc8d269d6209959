"""The hooks. A plugin is a module in the entry-point group `npu` whose functions are marked `@hookimpl`.

Plugin modules are imported by every `npu` command, so they import torch and other heavy code inside
their hook functions, never at the top.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from npu_core.autotuning import Search
    from npu_core.cache import Entry
    from npu_core.device.observing import StreamObserver
    from npu_core.device.operators import Operator
    from npu_core.diagnostics import Diagnostic
    from npu_core.ir import Kernel
    from npu_core.libraries import Library
    from npu_core.ops import Instruction
    from npu_core.pipeline import Artifact, Launcher, Options, Pass, Sources
    from npu_core.profiling.timing import Timing
    from npu_core.settings import Setting

__all__ = ["hookimpl"]

hookspec = pluggy.HookspecMarker("npu")
hookimpl = pluggy.HookimplMarker("npu")

SHAPING_HOOKS = (
    "npu_instructions",
    "npu_passes",
    "npu_options",
    "npu_lower",
    "npu_codegen",
    "npu_compile",
    "npu_lowerings",
    "npu_operators",
)
"""The hooks that decide what a kernel becomes. The code behind them is part of its cache key."""


@hookspec
def npu_options(kernel: Kernel, options: Options) -> Options | None:
    """Change how a kernel is built, before anything else happens to it.

    Each implementation is given what the one before returned. Return None to change nothing.
    """


@hookspec(firstresult=True)
def npu_lower(kernel: Kernel, options: Options) -> Kernel | None:
    """Turn a kernel into the verified form that the target takes.

    The first result is used. The built-in one runs the passes of `npu_passes`.
    """


@hookspec(firstresult=True)
def npu_codegen(kernel: Kernel, options: Options) -> Sources | None:
    """Write the source files of a lowered kernel.

    The first result is used. Return None when `options.target` is not yours.
    """


@hookspec(firstresult=True)
def npu_cache(entry: Entry, build: Callable[[Path], None]) -> Path | None:
    """Find the folder that holds `entry`, calling `build` on an empty folder if there is none.

    The first result is used. With `entry.rebuild`, call `build` even if there is one.
    """


@hookspec(firstresult=True)
def npu_compile(sources: Sources, options: Options, folder: Path) -> bool | None:
    """Compile the sources, which lie in `folder`, into the same folder.

    The first result is used. Return True, or None when `options.target` is not yours.
    """


@hookspec(firstresult=True)
def npu_launch(artifact: Artifact) -> Launcher | None:
    """Load a built kernel and return the function that launches it.

    The first result is used. It is called once for a kernel, not for each launch. To wrap launches,
    implement it with `@hookimpl(wrapper=True)` and return a function around the result.
    """


@hookspec
def npu_diagnostic(diagnostic: Diagnostic) -> None:
    """See each diagnostic that building or running a kernel gives, before it is raised or shown."""


@hookspec(firstresult=True)
def npu_watches(file: str, lines: range) -> bool | None:
    """Return True to have the front ends mark each statement of a kernel that has some of these lines of a file.

    The first result is used. The marks are `breakpoint` instructions in `Artifact.unlowered`, with the user's names.
    The answer may depend only on settings, so that a change of it makes kernels be built again.
    """


@hookspec
def npu_device_started() -> None:
    """Begin to watch the simulated device. It is called once, in the thread that has brought the device up."""


@hookspec(firstresult=True)
def npu_stream_observer() -> StreamObserver | None:
    """Give the object that is told of each operator, launch, event and wait on the simulated device's streams.

    The first result is used. It is called when a script makes a stream, or starts a non-blocking copy to the host.
    """


@hookspec(firstresult=True)
def npu_inductor_backend() -> str | None:
    """Register the Inductor backend for the simulated device with torch, and return the backend's name.

    The first result is used. It is called once, when Dynamo first traces or a script imports Inductor's compiler.
    """


@hookspec(firstresult=True)
def npu_time_model(artifact: Artifact) -> Callable[..., Timing | None] | None:
    """Give a function that takes a launch's arguments and models its time on the chip, without changing a tensor.

    The first result is used. It is called when `torch_npu.profiler` first meets a kernel. If it or the function gives
    None, a roofline of the kernel's tensors is used. `npu migrate --verify` calls it for the time of a port.
    """


@hookspec(firstresult=True)
def npu_autotune(search: Search) -> int | None:
    """Give the index of the configuration that an autotuner is to use, among `search.configs`.

    The first result is used. Without one, it is the first configuration that fits the chip's memories. A front end's
    autotuner calls it through `npu_core.autotuning.choose`, for each set of arguments that it would tune for.
    """


@hookspec
def npu_targets() -> Iterable[str]:
    """Name the targets that this plugin can build for."""
    return ()


@hookspec
def npu_libraries(hand_written: bool) -> Iterable[Library]:
    """Name the libraries that a simulated launch will load, each from `simulator.plugin_library`.

    A first run that looks set to launch kernels builds them beside the device. `hand_written` is false if it seems to
    have only those of `torch.compile`.
    """
    return ()


@hookspec
def npu_instructions() -> Iterable[Instruction]:
    """Add instructions to the instruction table."""
    return ()


@hookspec
def npu_passes() -> Iterable[Pass]:
    """Add passes. Each says which passes it runs before and after."""
    return ()


@hookspec
def npu_settings() -> Iterable[Setting[Any]]:
    """Declare settings, so that `npu run` and `npu doctor` check them."""
    return ()


@hookspec
def npu_commands() -> Iterable[tuple[str, Any]]:
    """Add commands to `npu`: pairs of a name and a typer command function or a `typer.Typer`.

    Under the name `run:options`, a function's parameters become further options of `npu run`.
    """
    return ()


@hookspec
def npu_standins() -> Iterable[tuple[str, str]]:
    """Offer stand-in modules: pairs of the name that scripts import and the package that serves it."""
    return ()


@hookspec
def npu_lowerings() -> Iterable[tuple[str, Callable[..., Any]]]:
    """Add lowerings for `torch.compile`: pairs of an operator's name, such as `mylib::gate`, and a torch function.

    The function takes the operator's arguments and works its result out from operators that are lowered, or returns
    `NotImplemented`. A later plugin's lowering replaces an earlier's.
    """
    return ()


@hookspec
def npu_operators() -> Iterable[Operator]:
    """Add operators to the simulated device's `torch.ops.npu` and `torch_npu`: a schema and a formula for each.

    A later plugin's operator replaces an earlier's.
    """
    return ()


@hookspec
def npu_pl_names() -> Iterable[tuple[str, object]]:
    """Add names to `pypto_pro.language`: pairs of a name and its value. A later plugin's name replaces an earlier's."""
    return ()


@hookspec
def npu_tilelang_names(dialect: str) -> Iterable[tuple[str, object]]:
    """Add `T.*` names to the TileLang dialect `gpu`, `npuir` or `atree`: pairs of a name and its definition.

    A later plugin's name replaces an earlier's.
    """
    return ()


@hookspec
def npu_lint_rules() -> Iterable[object]:
    """Add rules to `npu lint`: instances of `npu_tilelang_migrate.extending.Rule`, each with a code of its own."""
    return ()


@hookspec
def npu_migration_rules() -> Iterable[object]:
    """Add rules to `npu migrate`: instances of `npu_tilelang_migrate.extending.MigrationRule`.

    Each says what a `T.*` name of the GPU dialect means in names that can be ported. A later plugin's is asked first.
    """
    return ()
