"""Writes `test_single_op.py`."""

from __future__ import annotations

import os
from pathlib import Path

from npu_core import dumps, settings

SCRIPT = "test_single_op.py"

_TEMPLATE = '''\
"""Launches one kernel as it was launched when it crashed. Run it with python or with pytest.

It needs npu-toolkit and the dump, and it builds and runs the code in the dump.
"""

import os
import sys
from pathlib import Path

from npu_core import dumps
from npu_core.errors import NpuError
from npu_debug import replay

{environment}

DUMP = Path({absolute!r})
if not DUMP.exists():  # This script and the dump may have moved together.
    DUMP = Path(__file__).resolve().parent / {relative!r}

dump = dumps.read(DUMP)


def arguments():
    """The arguments as they were before the launch. Change them to try other inputs."""
    saved = dump.arguments()
    return [
{arguments}
    ]


def test_single_op():
    replay.launch(dump, arguments(), device={device})


if __name__ == "__main__":
    try:
        test_single_op()
    except NpuError as error:
        sys.exit(replay.explain(dump, error))
    print("The kernel ran to its end.")
'''


def script_text(dump: dumps.Dump, device: int, folder: Path, timeout: float) -> str:
    """The script, for a copy that lies in `folder`."""
    defaults = {settings.THREADS.variable: str(dump.threads), settings.KERNEL_TIMEOUT.variable: repr(timeout)}
    return _TEMPLATE.format(
        environment="\n".join(f'os.environ.setdefault("{name}", "{value}")' for name, value in defaults.items()),
        device=device,
        absolute=str(dump.manifest.resolve()),
        relative=os.path.relpath(dump.manifest.resolve(), folder.resolve()),
        arguments="\n".join(f"        {_argument(index, arg)}" for index, arg in enumerate(dump.args)),
    )


def _argument(index: int, argument: dumps.Tensor | dumps.Scalar) -> str:
    if isinstance(argument, dumps.Scalar):
        value, note = repr(argument.value), argument.dtype
        value = f'float("{value}")' if value in ("nan", "inf", "-inf") else value
    elif argument.memory is None:
        value, note = "None", "null pointer"
    else:
        value, note = f"saved[{index}]", f"{argument.role}, {argument.dtype} {list(argument.shape)}"
    return f"{value},  # " + "".join(char for char in f"{argument.name}: {note}" if char.isprintable())
