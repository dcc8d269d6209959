"""The profiler's options for the device."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from npu_core.base.logs import log


class ProfilerLevel(enum.StrEnum):
    Level0 = "Level0"
    Level1 = "Level1"
    Level2 = "Level2"
    Level_none = "Level_none"


class AiCMetrics(enum.StrEnum):
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    L2Cache = "ACL_AICORE_L2_CACHE"
    MemoryAccess = "ACL_AICORE_MEMORY_ACCESS"
    AiCoreNone = "ACL_AICORE_NONE"


class ExportType(enum.StrEnum):
    Db = "db"
    Text = "text"


class HostSystem(enum.StrEnum):
    CPU = "cpu"
    MEM = "mem"
    DISK = "disk"
    NETWORK = "network"
    OSRT = "osrt"
    NUMA = "numa"


def supported_profiler_level() -> set[str]:
    return set(ProfilerLevel)


def supported_ai_core_metrics() -> set[str]:
    return set(AiCMetrics)


def supported_export_type() -> set[str]:
    return set(ExportType)


@dataclass
class _ExperimentalConfig:
    """As in torch_npu, an unknown value gets a warning and the default, so that profiling never stops a run."""

    profiler_level: str = ProfilerLevel.Level0
    aic_metrics: str = AiCMetrics.PipeUtilization
    l2_cache: bool = False
    msprof_tx: bool = False
    mstx: bool = False
    data_simplification: bool = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: str | Sequence[str] | None = ExportType.Text
    host_sys: Sequence[str] | None = None
    mstx_domain_include: Sequence[str] | None = None
    mstx_domain_exclude: Sequence[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        for name, known in (("profiler_level", ProfilerLevel), ("aic_metrics", AiCMetrics)):
            if getattr(self, name) not in list(known):
                log.warning(f"The profiler knows no {name} {getattr(self, name)!r}, and takes the default.")
                setattr(self, name, getattr(_ExperimentalConfig, name))
        self.export_type = [self.export_type] if isinstance(self.export_type, str) else self.export_type or []

    def left_out(self) -> list[str]:
        """The options that ask for what only a chip can give."""
        names = ("l2_cache", "record_op_args", "op_attr", "gc_detect_threshold", "host_sys", "sys_io")
        asked = [name for name in (*names, "sys_interconnection") if getattr(self, name)]
        if self.aic_metrics not in (AiCMetrics.PipeUtilization, AiCMetrics.AiCoreNone):
            asked.append(f"AiCMetrics.{AiCMetrics(self.aic_metrics).name}")
        if ExportType.Db in (self.export_type or ()):
            asked.append("ExportType.Db")
        return asked

    def keeps_markers_of(self, domain: str) -> bool:
        if not (self.mstx or self.msprof_tx):
            return False
        if self.mstx_domain_include:
            return domain in self.mstx_domain_include
        return domain not in (self.mstx_domain_exclude or ())
