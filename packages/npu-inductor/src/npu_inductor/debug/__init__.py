"""What the scripts in a kernel's debug folder call. `TORCH_COMPILE_DEBUG=1` writes them."""

from npu_inductor.debug.commands import Build, benchmark, codegen, rebuild

__all__ = ["Build", "benchmark", "codegen", "rebuild"]
