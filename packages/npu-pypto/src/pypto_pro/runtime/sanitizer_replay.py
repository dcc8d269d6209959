"""What a launch raises when the sanitizer finds errors."""

from npu_core.errors import SanitizerError

SanitizerReplayError = SanitizerError

__all__ = ["SanitizerReplayError"]
