"""`tilelang.transform`, for the keys of `pass_configs`."""

from __future__ import annotations

_PREFIXES = ("TL_", "TIR_", "TIRX_", "NPUIR_", "CUDA_")
_IRREGULAR = {"TL_ASCEND_AUTO_CV_SYNC": "tl.ascend_auto_cross_core_sync"}


class _Keys:
    """Each release of TileLang has other keys, and a dialect ignores those that it does not read."""

    def __getattr__(self, name: str) -> str:
        if not name.startswith(_PREFIXES):
            raise AttributeError(f"PassConfigKey has no {name}")
        return _IRREGULAR.get(name, name.lower().replace("_", ".", 1))


PassConfigKey = _Keys()
