"""How many cores the device has, for choosing `block_dim`."""

from npu_pypto.runtime.platform import PlatformInfo, get_platform_info

__all__ = ["PlatformInfo", "get_platform_info"]
