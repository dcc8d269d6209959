"""What `npu doctor` checks about a chip and the vendor's software. Each check raises what is missing or mismatched."""

from __future__ import annotations

import re
import subprocess
from importlib import metadata
from pathlib import Path

from npu_core import chips, hardware, settings
from npu_core.base.torch_versions import torch_npu_requirement, torch_npu_series
from npu_core.errors import PluginError, TargetError, UnknownChipError
from npu_core.standins import finder
from npu_core.targets.ascend.cann import find_cann

_OLDEST_CANN = (8, 5)
_OWN_NAMES = {"pypto_pro": "npu-pypto", "inductor_npu_ext": "npu-inductor"}
"""The modules that the vendor ships too, each with our package that provides it."""


def cann() -> str:
    found = find_cann()
    numbers = tuple(map(int, re.findall(r"\d+", found.version)[:2]))
    if numbers and numbers < _OLDEST_CANN:
        oldest = ".".join(map(str, _OLDEST_CANN))
        raise TargetError(f"CANN is {found.version}, which is too old for torch_npu", hint=f"install {oldest} or later")
    found.pto_include()
    return f"{found.version or 'of unknown version'}, {found.home}"


def bisheng() -> str:
    path = find_cann().bisheng()
    try:
        answer = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        raise TargetError(f"{path} does not run", hint="reinstall CANN, and source its set_env.sh") from None
    return f"{answer.stdout.strip().partition(chr(10))[0]}, {path}"


def torch_npu() -> str:
    version, torch_series = hardware.torch_npu_version(), torch_npu_series()
    hint = f"pip install '{torch_npu_requirement()}'"
    if version is None:
        raise TargetError("torch_npu is not installed", hint=hint)
    if torch_series and not version.startswith(f"{torch_series}."):
        raise TargetError(f"torch_npu is {version}, but must match torch {torch_series}", hint=hint)
    if not hardware.has_runtime():
        raise TargetError(
            f"torch_npu {version} is installed without CANN's {hardware.RUNTIME}, so a plain `import torch` fails",
            hint="source CANN's set_env.sh; or use `npu run`, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0",
        )
    return version


def chip() -> str:
    name, variable = hardware.chip_name(), settings.SOC.variable
    if not hardware.has_runtime():
        raise TargetError(
            f"no chip can be reached, because CANN's {hardware.RUNTIME} does not load",
            hint="on a machine with a chip, install its driver and source CANN's set_env.sh",
        )
    if name is None:
        raise TargetError(
            "CANN's runtime finds no chip",
            hint="see `npu-smi info`; a container needs /dev/davinci* and the driver mounted",
        )
    try:
        present = chips.present_chip()
    except UnknownChipError:
        if settings.SOC.is_set():
            return f"{name}, taken as the {chips.current_chip().name}"
        raise
    if settings.SOC.is_set() and not present.can_run(chips.current_chip()):
        raise TargetError(
            f"this machine has the {name}, but {variable} is {settings.SOC.get()}", hint=f"unset {variable}"
        )
    return name


def vendor_compiler() -> str:
    from npu_core.targets.npuir import vendor

    vendor.program()
    return f"{vendor.DISTRIBUTION} {vendor.version()}"


def module_names() -> str:
    """The vendor's packages install the same modules as ours, and the later overwrites the earlier."""
    owners = metadata.packages_distributions()
    faults, remedies = [], []
    for module, ours in _OWN_NAMES.items():
        others = sorted({name for name in owners.get(module, ()) if name.replace("_", "-") != ours})
        spec = finder.find_real(module)
        if others:
            faults.append(f"`{module}` is also installed by {', '.join(others)}")
            remedies.append(f"run `pip uninstall {' '.join(others)}`, and then install {ours} again")
        elif spec is not None and not _imports(Path(str(spec.origin)), ours.replace("-", "_")):
            faults.append(f"`{module}` is not the toolkit's, but comes from {spec.origin}")
            remedies.append(f"take the folder that holds `{module}` off PYTHONPATH")
    if faults:
        raise PluginError("\n".join(faults), hint="; ".join([*remedies, "or give the toolkit its own environment"]))
    return f"no other package provides {' or '.join(_OWN_NAMES)}"


def _imports(source: Path, package: str) -> bool:
    return source.is_file() and package in source.read_text(encoding="utf-8", errors="replace")
