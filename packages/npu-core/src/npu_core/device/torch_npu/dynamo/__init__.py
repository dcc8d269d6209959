"""The graph compilers that come with torch_npu. Scripts also import them as `torchair` and `npugraph_ex`."""

from npu_core.device.torch_npu.dynamo import npugraph_ex, torchair

__all__ = ["npugraph_ex", "torchair"]
