"""`tilelang.carver.arch.driver`."""

from npu_core.chips import current_chip


def get_num_sms(device_id: int = 0) -> int:
    """What `torch.cuda.get_device_properties` calls `multi_processor_count`."""
    return current_chip().vector_cores
