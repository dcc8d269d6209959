"""What the sides have in common: each serves the files of one package, or one script, until it is closed."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterable
from pathlib import Path

from npu_tilelang_migrate.migrate.verify.modules import Modules, import_root
from npu_tilelang_migrate.migrate.verify.plan import Plan, Project


class Session:
    """The public methods of a subclass are what the driver can ask for. `folder` holds the kernels' shelves."""

    modules: Modules

    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self.folder = project, folder
        self._stack, self._is_active = contextlib.ExitStack(), False

    def close(self) -> None:
        self._stack.close()

    def _activate(self, folders: Iterable[Path]) -> None:
        if not self._is_active:
            self._stack.enter_context(self.modules.active(folders))
            self._is_active = True

    def _original(self, plan: Plan) -> types.ModuleType:
        self._activate(search_path(plan.source, plan.package))
        return self._load(plan, plan.source, plan.package)

    def _load(self, plan: Plan, file: Path, package: Path | None) -> types.ModuleType:
        if plan.has_own_test:  # A module that is run as a script too may import its siblings as one does.
            sys.path.append(str(file.parent))
        return self.modules.load(file, package)


def search_path(file: Path, package: Path | None) -> list[Path]:
    """The folders that a file's imports are looked for in."""
    return [file.parent, import_root(file)] if package is None else [import_root(package / "__init__.py")]
