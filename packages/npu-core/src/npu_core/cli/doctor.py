"""`npu doctor`."""

from __future__ import annotations

import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import typer
from rich.text import Text

from npu_core import cache, chips, plugins, settings, toolchain
from npu_core.base import extras, torch_versions
from npu_core.cache import layout
from npu_core.cli import doctor_chip
from npu_core.cli.tables import print_table
from npu_core.errors import NpuError, PluginError, SettingError
from npu_core.standins import finder, offers, switch


def doctor() -> None:
    """Check that this machine can build and run kernels. Exits with 1 if it cannot.

    It checks the settings too. What only a chip needs is a note, unless the target is `ascend`. Example:

    * `NPU_TARGET=ascend npu doctor`
    """
    checks: dict[str, Callable[[], str]] = {
        "Python": lambda: f"{platform.python_version()} on {platform.machine()}, {sys.executable}",
        "torch": torch_versions.supported_torch,
        "Plugins": _plugins,
        "Extras": _extras,
        "Settings": _settings,
        "Chip": _chip,
        "Target": _target,
        "Compiler": _compiler,
        "Kernel cache": lambda: _writable(cache.kernel_root()),
        "Library cache": lambda: _writable(cache.library_root()),
        "Stand-ins": _standins,
        "Module names": doctor_chip.module_names,
    }
    for_a_chip: dict[str, Callable[[], str]] = {
        "CANN": doctor_chip.cann,
        "bisheng": doctor_chip.bisheng,
        "torch_npu": doctor_chip.torch_npu,
        "NPU": doctor_chip.chip,
    }
    optional = {"Vendor compiler", *(() if settings.TARGET.get() == "ascend" else for_a_chip)}
    checks |= {**for_a_chip, "Vendor compiler": doctor_chip.vendor_compiler}
    rows, healthy = [], True
    for name, check in checks.items():
        try:
            rows.append((name, Text("ok", "green"), check()))
        except NpuError as error:
            healthy = healthy and name in optional
            result = Text("note", "yellow") if name in optional else Text("error", "bold red")
            rows.append((name, result, f"{error.diagnostic.message}\nhint: {error.diagnostic.hint}"))
    print_table(("Check", "Result", "Details"), rows)
    raise typer.Exit(0 if healthy else 1)


def _plugins() -> str:
    manager = plugins.manager()
    if manager.failures:
        raise PluginError(
            "\n".join(f"{name} did not load: {reason}" for name, reason in manager.failures.items()),
            hint="reinstall or remove the package that brings it",
        )
    return ", ".join(manager.distributions)


def _extras() -> str:
    return "\n".join(
        f"{name}: {'installed' if extras.is_installed(name) else f'add it with {extras.install_command(name)}'}"
        for name in extras.EXTRAS
    )


def _settings() -> str:
    changed, faults = [], []
    for setting in plugins.manager().collect("npu_settings"):
        try:
            if setting.is_set():
                changed.append(f"{setting.variable}={setting.get()}")
        except SettingError as error:
            faults.append(error.diagnostic.message)
    if faults:
        raise SettingError("\n".join(faults), hint="correct or unset each")
    return ", ".join(changed) or "all at their defaults"


def _chip() -> str:
    chip = chips.current_chip()
    return f"{chip.name}, {chip.cube_cores} cube and {chip.vector_cores} vector cores"


def _target() -> str:
    offers.check_target(settings.TARGET.get(), settings.TARGET.variable)
    return settings.TARGET.get()


def _compiler() -> str:
    compiler = toolchain.find_compiler()
    compiler.identity()  # Refuses an architecture that the compiler does not know.
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.cpp").write_text("#include <cstdint>\nstd::int32_t probe() { return 1; }\n")
        compiler.build_library(["probe.cpp"], "probe.so", compiler.arch_flags(), Path(scratch))
    return f"{compiler.version}, {compiler.path}"


def _writable(root: Path) -> str:
    layout.open_root(root)
    with layout.reporting(root), tempfile.TemporaryFile(dir=root, buffering=0) as probe:
        probe.write(b"\0")
    return str(root)


def _standins() -> str:
    names = [f"{name} (a real one is installed too)" if finder.find_real(name) else name for name in offers.offered()]
    where = "for this environment" if switch.switch_file().exists() else "under `npu run` only; see `npu enable`"
    return f"{', '.join(names) or 'none'}: on {where}"
