"""Of `torch_npu.contrib`, the stand-in has `transfer_to_npu`."""

from npu_core.device.missing import missing_names

__getattr__ = missing_names("torch_npu.contrib")
