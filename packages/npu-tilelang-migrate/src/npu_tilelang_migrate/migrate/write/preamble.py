"""What a port imports, and defines for its factories. It holds the text of these, and imports nothing of ours."""

from __future__ import annotations

import ast
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from npu_core.chips import Space
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.analysis.memory import UB_ADVICE
from npu_tilelang_migrate.lint.edits import Edit, start_of
from npu_tilelang_migrate.migrate.emit.vectoriser import CHIP
from npu_tilelang_migrate.migrate.write import dtype_names, held_dtypes, shape_checks, strides


def fit_tile(length: int, room: int, multiple: int = 1, cores: float = 1) -> int:
    """The size of even tiles that cover `length`: at most `room`, and as many for each of the `cores`."""
    if multiple >= 32 and 256 <= room < length:
        multiple = max(multiple, 128)  # A transfer that starts inside a sector of the L2 cache moves whole lines.
    fewest = -(-length // (max(room // multiple, 1) * multiple))
    rounds = -(-fewest // cores)
    count = max(fewest, int(rounds * cores + 1e-6))
    return -(-length // (count * multiple)) * multiple


VALUES: dict[str, Any] = {
    "UB_BUDGET": UB_ADVICE,
    "L1_BUDGET": CHIP.memory[Space.L1] // 2,
    "L0C_BUDGET": CHIP.memory[Space.L0C],
    "VECTOR_CORES": CHIP.vector_cores,
    "CUBE_CORES": CHIP.cube_cores,
    "fit_tile": fit_tile,
}
_CONSTANTS = {
    "UB_BUDGET": f"{UB_ADVICE // 1024} * 1024  # Under half of UB, because the compiler doubles buffers.",
    **{name: f"{VALUES[name] // 1024} * 1024" for name in ("L1_BUDGET", "L0C_BUDGET")},
    **{name: str(VALUES[name]) for name in ("VECTOR_CORES", "CUBE_CORES")},
    "FLOAT_DTYPES": '("float16", "half", "bfloat16", "float32", "float")',
}
_DEFINITIONS = {
    "fit_tile": inspect.getsource(fit_tile),
    dtype_names.NAME: dtype_names.DEFINITION,
    shape_checks.NAME: shape_checks.DEFINITION,
    strides.NAME: strides.DEFINITION,
    held_dtypes.NAME: held_dtypes.DEFINITION,
}
NAMES = (*_CONSTANTS, *_DEFINITIONS)


_MODE = 'os.environ["TILELANG_ASCEND_MODE"] = "Developer"\n'


def text_for(kernels: str, sets_mode: bool = True) -> str:
    """The setting of the mode, and the definitions that the text of the kernels uses."""
    used = {name for name in NAMES if re.search(rf"\b{name}\b", kernels)}
    constants = "".join(f"{name} = {value}\n" for name, value in _CONSTANTS.items() if name in used)
    parts = [
        _MODE if sets_mode else "",
        constants,
        *(f"\n{text}" for name, text in _DEFINITIONS.items() if name in used),
    ]
    return "".join(f"\n{part}" for part in parts if part)


def package_mode_edit(file: SourceFile) -> Edit:
    """Sets the mode in a package's `__init__.py`, before the imports of its modules, which may build kernels."""
    line = len(list(itertools.takewhile(lambda line: line.startswith("#"), file.lines)))
    for position, statement in enumerate(file.tree.body):
        is_docstring = position == 0 and ast.get_docstring(file.tree) is not None
        if is_docstring or getattr(statement, "module", "") == "__future__":
            line = statement.end_lineno or line
    before = "\n" if line else ""
    after = "\n" if "".join(file.lines[line : line + 1]).strip() else ""
    return Edit((line + 1, 0), (line + 1, 0), f"{before}import os\n\n{_MODE}{after}")


def _imports_end(file: SourceFile) -> int:
    """The last line of the imports that a file starts with, or of its docstring, or of comments such as `#!`."""
    last = len(list(itertools.takewhile(lambda line: line.startswith("#"), file.lines)))
    for position, statement in enumerate(file.tree.body):
        is_docstring = position == 0 and ast.get_docstring(file.tree) is not None
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            break
        if isinstance(statement, ast.Import | ast.ImportFrom) or is_docstring:
            last = statement.end_lineno or last
    return last


def import_edits(file: SourceFile, wanted: Iterable[str], after: str) -> Iterator[Edit]:
    """Adds the imports that the file lacks, and `after` below them all."""
    imports = [statement for statement in file.tree.body if isinstance(statement, ast.Import | ast.ImportFrom)]
    end = _imports_end(file)
    imports = [statement for statement in imports if statement.lineno <= end]
    present = {f"import {ast.unparse(alias)}" for one in imports if isinstance(one, ast.Import) for alias in one.names}
    missing = [line for line in wanted if line not in present]
    first = next((one for one in imports if getattr(one, "module", "") != "__future__"), None)
    standard = "".join(f"{line}\n" for line in missing if line in ("import os", "import sys"))
    if standard and first is not None:
        is_standard = ast.unparse(first).split()[1].partition(".")[0] in sys.stdlib_module_names
        yield Edit(start_of(first), start_of(first), standard if is_standard else standard + "\n")
    others = "".join(f"{line}\n" for line in missing if first is None or f"{line}\n" not in standard)
    yield Edit((end + 1, 0), (end + 1, 0), others + after)
