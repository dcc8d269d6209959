#!/usr/bin/env python3
"""`npu replay`, under the name that PyPTO Pro's manual gives it."""

import sys
from importlib import util

if __name__ == "__main__":
    if util.find_spec("npu_debug") is None:
        sys.exit(f"{sys.executable} lacks the debugging tools: install npu-toolkit[debug]")
    import runpy

    sys.argv[1:1] = ["replay"]
    runpy.run_module("npu_core", run_name="__main__")
