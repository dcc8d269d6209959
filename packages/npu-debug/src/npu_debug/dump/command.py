"""`npu dump`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def dump(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A work path, a device's folder, or one `dump.json`.")],
) -> None:
    """Show a crash dump: the fault, and each tensor's shape, range and NaNs.

    It runs nothing from the dump. Example:

    * `npu dump work/extra-info/data-dump/0`
    """
    from npu_core import dumps

    found = dumps.read(path)

    from npu_debug.dump.summary import summarise  # Only a dump that opens is worth waiting for torch.

    print(summarise(found))
