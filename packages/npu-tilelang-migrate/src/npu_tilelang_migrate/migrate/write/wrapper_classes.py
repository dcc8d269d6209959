"""The text that the classes have in common which a port puts around its kernels."""

from __future__ import annotations

import textwrap

_TEMPLATE = '''\
class {name}:
    """Wraps a kernel or its factory. {purpose}"""

    def __init__(self, wrapped):
        self.__wrapped__ = wrapped

    def __getattr__(self, name):
        return getattr(self.__getattribute__("__wrapped__"), name)

    def __get__(self, owner, kind=None):
        return {name}(self.__wrapped__.__get__(owner, kind)) if hasattr(self.__wrapped__, "__get__") else self

    def __call__(self, *args, **kwargs):
        if not hasattr(self, "param_info"):
            return {name}(self.__wrapped__(*args, **kwargs))
{launch}'''
"""Only a compiled kernel has `param_info`. What a factory returns is wrapped in turn, until a kernel comes out."""


def wrapper_class(name: str, purpose: str, launch: str) -> str:
    """`launch` is the code that calls the compiled kernel, `self.__wrapped__`, with `args` and `kwargs`."""
    return _TEMPLATE.format(name=name, purpose=purpose, launch=textwrap.indent(launch, " " * 8))
