"""What the plugins offer, and the checks that come before a stand-in is served."""

from __future__ import annotations

from npu_core import chips, plugins, settings
from npu_core.base.torch_versions import supported_torch
from npu_core.errors import TargetError
from npu_core.sanitizing import SANITIZE, require_sanitizer


def offered() -> dict[str, str]:
    """Each name that has a stand-in, with the package that serves it."""
    return dict(plugins.manager().collect("npu_standins"))


def is_simulated() -> bool:
    return settings.TARGET.get() == "sim"


def check_configuration() -> None:
    """Raise for an unsupported torch, the first bad setting, an unknown chip or a missing target."""
    supported_torch()
    for setting in plugins.manager().collect("npu_settings"):
        setting.get()
    if SANITIZE.get():
        require_sanitizer(SANITIZE.variable)
    chips.current_chip()
    check_target(settings.TARGET.get(), settings.TARGET.variable)


def check_target(name: str, source: str) -> None:
    """Raise unless a plugin builds for the target `name`, which the option or variable `source` gave."""
    targets = plugins.manager().collect("npu_targets")
    if name not in targets:
        raise TargetError(
            f"the target {name!r} in {source} is not available",
            hint=f"name one of: {', '.join(targets)}" if targets else "no plugin offers a target; run `npu plugins`",
        )
