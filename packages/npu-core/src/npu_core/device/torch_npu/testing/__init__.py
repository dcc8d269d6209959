"""What test suites that are written for torch_npu import. Each assertion gives the verdict that the vendor's gives."""

from npu_core.device.missing import missing_names

__getattr__ = missing_names("torch_npu.testing")
