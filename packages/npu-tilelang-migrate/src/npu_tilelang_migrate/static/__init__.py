"""Finds the kernels of a Python file, and what they are built with, without running any of it."""

from npu_tilelang_migrate.static.discovery import Module, load, parse_arguments
from npu_tilelang_migrate.static.files import SourceFile, UnreadableError, python_files
from npu_tilelang_migrate.static.kernels import Build, Use
from npu_tilelang_migrate.static.tensors import Tensor

__all__ = [
    "Build",
    "Module",
    "SourceFile",
    "Tensor",
    "UnreadableError",
    "Use",
    "load",
    "parse_arguments",
    "python_files",
]
