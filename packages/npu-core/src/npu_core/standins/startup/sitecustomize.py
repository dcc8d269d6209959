"""Python imports this at start-up, because `npu run` puts its folder on PYTHONPATH."""

import contextlib
import importlib
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]

# A script may start another Python, one without the toolkit.
with contextlib.suppress(ImportError):
    importlib.import_module("npu_core.standins.finder").activate_for_run()

# Now let the sitecustomize that this one hides have its turn.
_this = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ModuleNotFoundError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
