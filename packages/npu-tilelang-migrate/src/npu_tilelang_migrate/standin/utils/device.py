"""`tilelang.utils.device`."""

import torch


def get_current_device() -> torch.device:
    return torch.device("npu", torch.accelerator.current_device_index())
