"""Finds the kernels of a Python file, and what they are built with, without running any of it."""

from npu_tilelang_migrate.host.discovery import Module, load, parse_arguments
from npu_tilelang_migrate.host.files import SourceFile, UnreadableError, files_under, python_files
from npu_tilelang_migrate.host.kernels import Build, KernelCall
from npu_tilelang_migrate.host.tensors import Tensor

__all__ = [
    "Build",
    "KernelCall",
    "Module",
    "SourceFile",
    "Tensor",
    "UnreadableError",
    "files_under",
    "load",
    "parse_arguments",
    "python_files",
]
