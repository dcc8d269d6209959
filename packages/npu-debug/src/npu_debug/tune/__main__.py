"""The process that `npu tune` starts under the stand-ins. It imports torch once, and forks for each run."""

from __future__ import annotations

import json
import signal
import sys

from npu_core.base.children import temporary_folder
from npu_core.errors import NpuError
from npu_debug.tune.records import Request
from npu_debug.tune.runner import Runner
from npu_debug.tune.tuning import tune


def main() -> None:
    request = Request(**json.loads(sys.argv[1]))
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The run that is under way must end too.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with temporary_folder("npu-tune-") as folder:
            tune(request, Runner(request, folder))
    except NpuError as error:
        sys.stdout.flush()
        sys.exit(str(error))


if __name__ == "__main__":
    main()
