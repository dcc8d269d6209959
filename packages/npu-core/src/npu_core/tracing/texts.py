"""Keeps the text of the user's files from the moment at which Python runs them.

Python keeps only bytecode, and kernels are built from text, often long after the import. By then the file may have
been saved again. Nothing here is trusted: `source` checks a text against the bytecode before it is used.

This module is imported when Python starts under `npu run`, so it imports little.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from importlib.machinery import PathFinder
from types import CodeType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import FrameType, FunctionType

Text = bytes | str
"""The bytes of a file, or the text of what is no file, such as a notebook's cell."""

_VERSIONS_KEPT = 16
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

_versions: dict[str, tuple[Text, ...]] = {}
"""The texts that each file has had. The first is the one that was imported last."""
_origins: dict[int, Text] = {}
"""By the `id` of a live code object, the text of its file when its module ran. Equal code can have different texts."""
_seen_modules: set[str] = set()
_kernel_packages: set[str] = set()


def watch_imports() -> None:
    """Keep the text of the user's modules: those that are loaded or running, and from now on each that is imported."""
    if _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)
    for name in sys.modules.copy().keys() - _seen_modules:
        _seen_modules.add(name)
        # `getattr` would make a lazily loaded module load.
        with contextlib.suppress(AttributeError):
            file = object.__getattribute__(sys.modules.get(name), "__dict__").get("__file__")
            if isinstance(file, str) and file.endswith(".py") and is_users(name, file):
                keep_file(file)
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>" and id(frame.f_code) not in _origins:
            _keep_running_module(frame)
        frame = frame.f_back


def keep_function(function: FunctionType) -> None:
    """Keep the texts that a kernel or a macro may need. Its decorator calls this."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package not in _kernel_packages:
        _kernel_packages.add(package)
        _seen_modules.difference_update([name for name in _seen_modules.copy() if name.partition(".")[0] == package])
    watch_imports()
    if id(function.__code__) not in _origins:
        keep_file(function.__code__.co_filename)


def keep_file(file: str, *, is_imported_now: bool = False) -> None:
    """Keep a file's present text. Unless Python is about to run it, the texts that were kept before come first."""
    if (text := _read(file)) is not None:
        keep_text(file, text, is_imported_now=is_imported_now)


def keep_text(file: str, text: Text, *, is_imported_now: bool = False) -> None:
    kept = versions(file)
    ordered = (text, *kept) if is_imported_now else (*kept, text)
    _versions[os.path.normpath(file)] = tuple(dict.fromkeys(ordered))[:_VERSIONS_KEPT]


def keep_module(module: CodeType, text: Text) -> None:
    """Keep the text that a module's code was compiled from, whatever its file holds."""
    keep_text(module.co_filename, text, is_imported_now=True)
    for code in nested_code(module):
        _origins[id(code)] = text
        weakref.finalize(code, _origins.pop, id(code), None)


def versions(file: str) -> tuple[Text, ...]:
    return _versions.get(os.path.normpath(file), ())


def candidates(code: CodeType, namespace: dict[str, object]) -> Iterator[Text]:
    """The texts that `code` may have been compiled from, the most likely first."""
    import linecache

    file = code.co_filename
    if id(code) in _origins:
        yield _origins[id(code)]
    yield from versions(file)
    # Cached bytecode that was moved with its folder can name the file's old place.
    yield from filter(None, map(_read, (file, str(namespace.get("__file__")))))
    if lines := linecache.getlines(file, namespace):
        yield "".join(lines)
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]


def is_users(module: str, path: str) -> bool:
    """Whether a module is the user's own work. An installed package counts once it has defined a kernel."""
    is_installed = path.startswith((_STANDARD_LIBRARY, "<frozen ")) or "-packages" + os.sep in path
    return not is_installed or module.partition(".")[0] in _kernel_packages


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions in it, at any depth."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += (constant for constant in code.co_consts if isinstance(constant, CodeType))


class _ImportWatcher:
    """Reads a module's file just before Python does. It finds no module itself, so imports go as they would."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if path is None or any(is_users(name, f"{folder}{os.sep}") for folder in path):
            spec = PathFinder.find_spec(name, path)
            if spec is not None and spec.origin and spec.origin.endswith(".py") and is_users(name, spec.origin):
                _seen_modules.add(name)
                keep_file(spec.origin, is_imported_now=True)


def _keep_running_module(frame: FrameType) -> None:
    """This covers code that no import loads, as with `runpy`, `exec` and notebooks."""
    file = frame.f_code.co_filename
    if not is_users(str(frame.f_globals.get("__name__")), file):
        return
    is_main_script = frame.f_back is None  # It runs only once, so a text that was kept earlier is the better one.
    text = versions(file)[0] if is_main_script and versions(file) else _read(file)
    if text is not None:
        keep_module(frame.f_code, text)


def _read(file: str) -> Text | None:
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as stream:
            return stream.read()
    # Notebooks and generators of code put their text into linecache, in an entry of four fields.
    entry = getattr(sys.modules.get("linecache"), "cache", {}).get(file, ())
    return "".join(entry[2]) if len(entry) == 4 else None
