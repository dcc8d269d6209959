"""For plugins that add commands to `npu` through the hook `npu_commands`."""

from npu_core.cli.process import exit_as
from npu_core.cli.scripts import Module, Script, Soc, require_writable, simulate_script
from npu_core.cli.tables import print_table
from npu_core.progress import if_slow, track

__all__ = [
    "Module",
    "Script",
    "Soc",
    "exit_as",
    "if_slow",
    "print_table",
    "require_writable",
    "simulate_script",
    "track",
]
