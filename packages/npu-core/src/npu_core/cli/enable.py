"""`npu enable` and `npu disable`."""

from __future__ import annotations

import sys

from npu_core.standins import offers, switch


def enable() -> None:
    """Switch the stand-ins on for this Python environment, so that plain `python script.py` works.

    They load only when imported, and a real package that imports wins. Example:

    * `npu enable`, then `python3 test.py`
    """
    standins = offers.offered()
    switch.enable(standins)
    print(f"Stand-ins are on for {sys.prefix}: {', '.join(standins) or 'none is installed yet'}.")
    print("`npu disable` switches them off.")


def disable() -> None:
    """Switch the stand-ins off for this Python environment.

    Scripts still get them under `npu run`. Example:

    * `npu disable`
    """
    print(f"Stand-ins {'are now' if switch.disable() else 'were already'} off for {sys.prefix}.")
