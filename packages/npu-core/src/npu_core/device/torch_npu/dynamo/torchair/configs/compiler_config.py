"""`torchair.CompilerConfig`."""

from npu_core.device.compiling.graph_config import TorchairConfig

CompilerConfig = TorchairConfig
