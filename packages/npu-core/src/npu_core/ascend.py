"""The target `ascend`, for tools that look into what went wrong on a chip."""

from npu_core.targets.ascend.cann import Cann, find_cann
from npu_core.targets.ascend.launcher import Launcher
from npu_core.targets.ascend.plog import ErrorPc, read_logs

__all__ = ["Cann", "ErrorPc", "Launcher", "find_cann", "read_logs"]
