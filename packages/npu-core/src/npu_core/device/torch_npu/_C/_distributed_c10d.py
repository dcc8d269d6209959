"""The options that scripts pass to a group of `hccl`. They tune a chip's links, and have no effect here."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta

from npu_core.device.missing import missing_names


class ProcessGroupHCCL:
    def __init__(self, *_: object) -> None:
        raise NotImplementedError("the simulated device makes groups only in init_process_group and new_group")

    @dataclass
    class Options:
        hccl_config: dict[str, int | str] = field(default_factory=dict)
        is_high_priority_stream: bool = False
        op_timeout: timedelta | None = None
        global_ranks_in_group: list[int] = field(default_factory=list)
        group_id: str = ""


__getattr__ = missing_names("torch_npu._C._distributed_c10d")
