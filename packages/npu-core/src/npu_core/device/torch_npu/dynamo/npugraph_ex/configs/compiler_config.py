"""`npugraph_ex.CompilerConfig`."""

from npu_core.device.compiling.graph_config import NpuGraphExConfig

CompilerConfig = NpuGraphExConfig
