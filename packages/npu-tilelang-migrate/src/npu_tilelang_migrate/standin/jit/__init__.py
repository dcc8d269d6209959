"""`tilelang.jit`, which is both the decorator and a package to import from."""

from __future__ import annotations

import sys
from types import ModuleType

from npu_tilelang_migrate.runtime.compiled import JITKernel
from npu_tilelang_migrate.runtime.jit import Jitted as JITImpl
from npu_tilelang_migrate.runtime.jit import compile, jit

__all__ = ["JITImpl", "JITKernel", "compile", "jit"]


class _Decorator(ModuleType):
    """Importing this package puts it in the place of the function `tilelang.jit`, so it must do what that does."""

    __call__ = staticmethod(jit)


sys.modules[__name__].__class__ = _Decorator
