"""Finds the files to port, and where each goes."""

from __future__ import annotations

import ast
import fnmatch
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npu_core.diagnostics import Location
from npu_tilelang_migrate.host import SourceFile, UnreadableError, files_under, python_files
from npu_tilelang_migrate.host.host import launchers
from npu_tilelang_migrate.migrate.port import Role

_INIT = "__init__.py"
_TEST_FILES = ("test_*.py", "*_test.py")
"""What pytest collects by default."""


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    folder: Path
    """The top of the ports."""
    package: Path | None = None
    """The top package that the source is a module of. A file that is named by itself counts as a script."""
    role: Role = Role()  # noqa: RUF009
    is_in_project: bool = False
    """Whether it comes from a folder with a package. All files of such a folder are written."""

    @property
    def place(self) -> Location:
        """For what concerns the file as a whole."""
        return Location(str(self.source), 1)

    @property
    def is_data(self) -> bool:
        return self.is_in_project and self.source.suffix != ".py"

    @property
    def ported_package(self) -> Path:
        assert self.package is not None
        depth = len(self.source.relative_to(self.package).parts)
        return Path(os.path.abspath(self.target)).parents[depth - 1]


def find_jobs(paths: Sequence[Path], output: Path | None) -> list[Job]:
    """A job for each file, and for the files beside it that it imports. Raises `ValueError`."""
    jobs: dict[Path, Job] = {}
    for job in (job for path in paths for job in _jobs_of(path, output)):
        other = jobs.setdefault(_real(job.target), job)
        if _real(other.source) != _real(job.source):
            raise ValueError(
                f"{other.source} and {job.source} would both go to {job.target}; port their folder instead"
            )
    for job in jobs.values():
        if (taker := jobs.get(_real(job.source))) is not None:
            whose = "its place" if taker is job else f"the place of {job.source}"
            raise ValueError(f"the port of {taker.source} would take {whose}; name another folder with -o")
    return list(jobs.values())


def is_test(path: Path) -> bool:
    return any(fnmatch.fnmatch(path.name, pattern) for pattern in _TEST_FILES)


def find_tests(paths: Sequence[Path], jobs: Sequence[Job]) -> list[Path]:
    """The test files at `paths`, less the ports among them. Without paths, those that are being ported."""
    if not paths:
        return [job.source.absolute() for job in jobs if is_test(job.source)]
    ports = {_real(job.target) for job in jobs}
    found = (file for path in paths for file in python_files(path) if file == path or is_test(file))
    return [file.absolute() for file in found if _real(file) not in ports]


def _jobs_of(path: Path, output: Path | None) -> list[Job]:
    root, folder = _folders(path, output)
    skips_ports = path.is_dir() and not _real(path).is_relative_to(_real(folder))
    found = files_under(path) if path.is_dir() else _with_imports(path)
    files = [file for file in found if not (skips_ports and _real(file).is_relative_to(_real(folder)))]
    jobs = [Job(file, folder / os.path.relpath(file, root), folder) for file in files]
    if path.is_dir() and any(file.name == _INIT for file in files):
        return _as_project([job for job in jobs if not job.source.name.startswith(".")])
    jobs = [job for job in jobs if job.source.suffix == ".py" or job.source == path]
    imported = {part for job in jobs if len(jobs) > 1 for parts, _ in _imports(_tree(job.source)) for part in parts}
    return [replace(job, role=Role(is_imported=job.source.stem in imported)) for job in jobs]


def _as_project(jobs: list[Job]) -> list[Job]:
    packages = {job.source.parent for job in jobs if job.source.name == _INIT}

    def package_of(file: Path) -> Path | None:
        return next((folder for folder in reversed(file.parents) if folder in packages), None)

    @functools.cache
    def has_kernels(package: Path) -> bool:
        modules = (job.source for job in jobs if job.source.suffix == ".py" and job.source.is_relative_to(package))
        return any(any(launchers(_tree(module))) for module in modules)

    def role_of(file: Path, package: Path | None) -> Role:
        if package is None or file.suffix != ".py":
            return Role(is_imported=True)
        # pytest and Python import a file from a folder without an `__init__.py` without its package.
        is_loose = any(folder not in packages for folder in file.parents if folder.is_relative_to(package))
        return Role(True, is_module=True, sets_mode=is_loose, is_top=file == package / _INIT and has_kernels(package))

    placed = ((job, package_of(job.source)) for job in jobs)
    return [replace(job, package=home, role=role_of(job.source, home), is_in_project=True) for job, home in placed]


def _real(path: Path) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this does not fail on a loop of links."""
    return Path(os.path.realpath(path))


def _folders(path: Path, output: Path | None) -> tuple[Path, Path]:
    """The folder whose structure the ports keep, and the one that they go to."""
    whole = Path(os.path.abspath(path if path.is_dir() else path.parent))
    if path.is_dir() and (output is None or _real(output).name != whole.name) and _imports_itself(whole):
        whole = whole.parent  # Under any other name, the port would import its original.
    if output is not None:
        return whole, output
    gpu = next((folder for folder in (whole, *whole.parents) if folder.name == "gpu"), None)
    folder = whole / "npu" if gpu is None else gpu.parent / "npu"
    return gpu or whole, folder if path.is_absolute() else Path(os.path.relpath(folder))


def _imports_itself(folder: Path) -> bool:
    """Whether a folder is a package whose modules import each other under its name."""
    modules = python_files(folder) if (folder / _INIT).is_file() else ()
    return any(parts[0] == folder.name and not level for file in modules for parts, level in _imports(_tree(file)))


def _tree(path: Path) -> ast.Module:
    """An unreadable file counts as empty here. It is reported when it is ported."""
    try:
        return SourceFile.open(path).tree
    except UnreadableError:
        return ast.Module([], [])


def _with_imports(path: Path) -> list[Path]:
    found, pending = [path], [path]
    while pending:
        current = pending.pop()
        for parts, level in _imports(_tree(current)):
            base = current.parents[level - 1] if 0 < level <= len(current.parents) else path.parent
            for depth in range(1, len(parts) + 1):
                stem = base.joinpath(*parts[:depth])
                for other in (Path(f"{stem}.py"), stem / _INIT):
                    if os.path.isfile(other) and other not in found and other.is_relative_to(path.parent):
                        found.append(other)
                        pending.append(other)
    return found


def _imports(tree: ast.Module) -> Iterator[tuple[list[str], int]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                ([*filter(None, (node.module or "").split(".")), alias.name], node.level) for alias in node.names
            )
