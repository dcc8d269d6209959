"""The simulator, for plugins that watch kernels run.

A plugin writes a subclass of `npu::Observer` (see `<npu/observer.h>`), builds it with
`load_plugin_library`, asks for step mode in the hook `npu_options`, and wraps the hook `npu_launch`
so that launches go through `Simulation.run` with its observer's address.
"""

from npu_core.targets.sim.launcher import Order, Simulation
from npu_core.targets.sim.native import INCLUDE_DIR, load_plugin_library, plugin_library

__all__ = ["INCLUDE_DIR", "Order", "Simulation", "load_plugin_library", "plugin_library"]
