"""The text of the scripts in a kernel's debug folder."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_inductor.ascir.graph import Graph
from npu_inductor.debug.commands import Build
from npu_inductor.debug.graph_code import graph_code


def quoted(text: str) -> str:
    """A Python literal that shows a text line by line."""
    if "'''" in text or "\r" in text or not text.endswith("\n"):
        return repr(text)
    return f"r'''\n{text}'''[1:]"


def asc_graph(name: str, graph: Graph, build: Build) -> str:
    return _script(
        f"The AscIR graph of {name}. Run it to generate the kernel's code again.",
        f"NAME = {name!r}\n\n{graph_code(graph)}",
        f"codegen(NAME, graph, {build!r})",
    )


def asc_kernel(text: str, files: Mapping[str, str], build: Build, folder: Path) -> str:
    return _script(
        "A kernel and its tiling. Edit FILES and run this, and the model's next run uses the result.",
        _sources(text, files),
        f"rebuild(IR, FILES, {build!r}, {str(folder)!r})",
    )


def benchmark(text: str, files: Mapping[str, str], build: Build, arguments: Sequence[object]) -> str:
    return _script(
        "Compiles FILES and times the kernel. With the argument `e2e` it starts from asc_graph.py instead.",
        f"import torch\n\n# A pair is a tensor: its dtype, and the elements that it spans.\n"
        f"ARGUMENTS = {list(arguments)!r}\n\n{_sources(text, files)}",
        f"benchmark(__file__, IR, FILES, {build!r}, ARGUMENTS)",
    )


def _sources(text: str, files: Mapping[str, str]) -> str:
    entries = "".join(f"FILES[{name!r}] = {quoted(source)}\n\n" for name, source in files.items())
    return f"FILES = {{}}\n\n{entries}# The tile IR gives the kernel's parameters and lines.\nIR = {quoted(text)}"


def _script(purpose: str, body: str, call: str) -> str:
    return f'''\
"""{purpose}"""

import importlib.util
import os
import sys

# The toolkit may be missing from the Python of a fresh shell, but not from the one that ran the model.
PYTHON = {sys.executable!r}
if importlib.util.find_spec("npu_inductor") is None and sys.executable != PYTHON:
    os.execv(PYTHON, [PYTHON, *sys.argv])

from npu_inductor.debug import Build, {call.partition("(")[0]}

{body}

if __name__ == "__main__":
    {call}
'''
