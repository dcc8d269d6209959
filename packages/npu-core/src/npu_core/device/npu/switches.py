"""CANN's tuning switches. They are kept and can be read back, but the simulated device has nothing to tune."""

from __future__ import annotations

import warnings
from types import SimpleNamespace

from npu_core.chips import Arch, current_chip


class _Config:
    @property
    def allow_internal_format(self) -> bool:
        """Whether `npu_format_cast` may give the private formats other than FRACTAL_NZ."""
        return _options.get("ALLOW_INTERNAL_FORMAT") == "enable"

    @allow_internal_format.setter
    def allow_internal_format(self, allowed: bool) -> None:
        set_option({"ALLOW_INTERNAL_FORMAT": "enable" if allowed else "disable"})


config = _Config()
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
aclnn = SimpleNamespace(allow_hf32=True, _use_static_aclnn_kernel=False)

_options: dict[str, object] = {"jitCompile": "disable", "MM_BMM_ND_ENABLE": "enable"}


def set_option(option: dict[str, object]) -> None:
    if not isinstance(option, dict):
        raise TypeError(f"npu options must be a dict, not {type(option).__name__}")
    _options.update(option)
    if config.allow_internal_format and current_chip().arch is Arch.A5:
        warnings.warn(f"the {current_chip().name} keeps allow_internal_format off", stacklevel=2)
        _options["ALLOW_INTERNAL_FORMAT"] = "disable"


def get_option(name: str) -> bytes | None:
    return str(_options[name]).encode() if name in _options else None


def set_compile_mode(jit_compile: bool = False) -> None:
    _options["jitCompile"] = "enable" if jit_compile else "disable"


def is_jit_compile_false() -> bool:
    return _options["jitCompile"] == "disable"


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    _options["MM_BMM_ND_ENABLE"] = "enable" if is_nd else "disable"


def get_mm_bmm_format_nd() -> bool:
    return _options["MM_BMM_ND_ENABLE"] == "enable"
