"""What each extra of npu-toolkit brings, and the command that installs one that is missing."""

from __future__ import annotations

import json
import shlex
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from npu_core import __version__
from npu_core.base.torch_versions import torch_npu_requirement
from npu_core.errors import MissingExtraError


@dataclass(frozen=True)
class Extra:
    distributions: tuple[str, ...]
    """The extra is named for the first of them."""
    modules: tuple[str, ...] = ()
    """What users' scripts import."""
    commands: tuple[str, ...] = ()


EXTRAS = {
    "inductor": Extra(("npu-inductor",), modules=("inductor_npu_ext", "npu_inductor")),
    "pypto": Extra(("npu-pypto", "npu-debug"), modules=("pypto_pro", "pypto", "npu_pypto")),
    "tilelang": Extra(
        ("npu-tilelang-migrate", "npu-debug"),
        modules=("tilelang", "npu_tilelang_migrate"),
        commands=("lint", "migrate"),
    ),
    "triton": Extra(("npu-triton", "npu-debug"), modules=("triton", "npu_triton")),
    "debug": Extra(("npu-debug",), modules=("npu_debug",), commands=("dump", "replay", "compare", "profile", "tune")),
}


def is_installed(extra: str) -> bool:
    """Whether the package that `extra` is named for is in this environment."""
    return any(metadata.distributions(name=EXTRAS[extra].distributions[0]))


def missing(feature: str, extra: str) -> MissingExtraError:
    """The error for a `feature`, such as a command, that was asked for while its extra does not serve it."""
    if is_installed(extra):
        return MissingExtraError(
            f"{feature} needs the extra `{extra}`, which is installed but did not load",
            hint="`npu plugins` says why",
        )
    return MissingExtraError(
        f"{feature} needs the extra `{extra}`, which is not installed", hint=f"install it: {install_command(extra)}"
    )


def for_module(name: str | None) -> MissingExtraError | None:
    """The error for a module that was not found, if an extra that is not installed would bring it."""
    if name == "torch_npu":  # On the simulator its stand-in is always found.
        command = _pip_install([torch_npu_requirement()])
        return MissingExtraError(
            "on a device target, `import torch_npu` needs the extra `ascend`, which is not installed",
            hint=f"with a chip and CANN, install it: {command}; without, use the target `sim`",
        )
    extra = next((extra for extra, brings in EXTRAS.items() if name in brings.modules), None)
    return None if extra is None or is_installed(extra) else missing(f"`import {name}`", extra)


def install_command(extra: str) -> str:
    """The shell command that installs `extra` from wherever npu-core came from, which need not be an index."""
    return _pip_install(_requirements(extra))


def _pip_install(requirements: list[str]) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


def _requirements(extra: str) -> list[str]:
    names = EXTRAS[extra].distributions
    origin = json.loads(metadata.distribution("npu-core").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if "vcs_info" in origin:
        return [f"npu-toolkit[{extra}] @ git+{url}@{origin['vcs_info']['commit_id']}"]
    if url.startswith("file:"):
        core = Path(unquote(urlsplit(url).path))
        if origin.get("dir_info", {}).get("editable"):
            return [word for name in names for word in ("-e", str(core.with_name(name)))]
        if "dir_info" in origin:
            return [f"{core.parent.parent}[{extra}]"]
        return [str(core.with_name(core.name.replace("npu_core", name.replace("-", "_")))) for name in names]
    return [f"npu-toolkit[{extra}]=={__version__}"]
