"""The names of PyPTO Pro that this front end refuses, by the feature that they belong to."""

from __future__ import annotations

from npu_pypto.values.control import Unavailable

_FEATURES = {
    "separate IR programs": "function program kernel KernelDef parse loads parse_program loads_program MemRef",
}

NAMES = {name: Unavailable(f"pl.{name}", feature) for feature, names in _FEATURES.items() for name in names.split()}
