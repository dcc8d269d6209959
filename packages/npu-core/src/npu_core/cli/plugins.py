"""`npu plugins`."""

from __future__ import annotations

from npu_core import plugins
from npu_core.cli.tables import print_table


def list_plugins() -> None:
    """List the plugins, the hooks that each implements, and those that failed to load.

    Example:

    * `npu plugins`
    """
    manager = plugins.manager()
    rows = []
    for name, plugin in manager.list_name_plugin():
        hooks = sorted(hook.name for hook in manager.get_hookcallers(plugin) or ())
        rows.append((name, manager.distributions.get(name, ""), ", ".join(hooks)))
    rows += [(name, "", f"failed to load: {reason}") for name, reason in manager.failures.items()]
    print_table(("Plugin", "From", "Hooks"), rows)
