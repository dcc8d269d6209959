"""The names of PyPTO Pro that this front end refuses, by the feature that they belong to."""

from __future__ import annotations

from npu_pypto.values.control import Unavailable

_FEATURES = {
    "vector functions": "vector_function Vf MaskPattern MergeMode ReduceMode CompareMode DuplicatePos CastLayout"
    " VFRoundMode SaturateMode BinType HistType SqueezeMode PackPart MaskWidth LoadDist StoreDist DataCopyMode"
    " MemBarMode IndexOrder get_spr",
    "SIMT functions": "simt",
    "automatic pipeline": "pipeline",
    "separate IR programs": "function program kernel KernelDef parse loads parse_program loads_program MemRef",
}

NAMES = {name: Unavailable(f"pl.{name}", feature) for feature, names in _FEATURES.items() for name in names.split()}
