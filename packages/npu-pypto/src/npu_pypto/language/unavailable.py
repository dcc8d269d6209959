"""The names of PyPTO Pro that this front end refuses."""

from __future__ import annotations

from npu_pypto.values.control import Unavailable

_OF_IR_PROGRAMS = "function program kernel KernelDef parse loads parse_program loads_program MemRef"

NAMES = {name: Unavailable(f"pl.{name}", "separate IR programs") for name in _OF_IR_PROGRAMS.split()}
