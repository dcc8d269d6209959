"""Keeps Dynamo from stripping our wrapper off a compiled graph. Needed for torch 2.10.

Dynamo marks its own wrappers with the function inside them, and skips to that. `functools.wraps` copies the mark.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap_compiled(wrapper: Callable[..., Any], compiled: Callable[..., Any]) -> Callable[..., Any]:
    """`wrapper`, with the attributes of `compiled`."""
    functools.update_wrapper(wrapper, compiled)
    vars(wrapper).pop("_torchdynamo_orig_callable", None)
    return wrapper
