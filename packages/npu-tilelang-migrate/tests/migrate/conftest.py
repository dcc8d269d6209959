import contextlib
import itertools
import os
import pickle
import runpy
import sys
import types
from unittest import mock

import pytest

from npu_tilelang_migrate import standin
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.migrate.port import port_file
from npu_tilelang_migrate.migrate.verify import driver, sides


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Runs the text of a port as a module, with its kernels under the sanitizer."""
    folder, numbers = tmp_path_factory.mktemp("ports"), itertools.count()

    def run(text):
        (path := folder / f"port{next(numbers)}.py").write_text(text, encoding="utf-8")
        return types.SimpleNamespace(**runpy.run_path(str(path)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tilelang", standin)
        patch.setitem(sys.modules, "tilelang.language", standin.language)
        patch.setenv("TILELANG_ASCEND_MODE", "Expert")
        patch.setenv("NPU_SANITIZE", "1")
        yield run


class SideInThisProcess:
    """Stands for a worker. `spoil` changes the text of each port just before it runs."""

    spoil = staticmethod(str)

    def __init__(self, name, folder):
        self.name, self.folder = name, folder

    def start(self):
        pass

    close = start

    def ask(self, session, scope, method, *args):
        project = pickle.loads((self.folder / "project").read_bytes())
        if method != "finish":
            for plan in project.plans.values() if self.name == "port" else ():
                plan.port.write_text(self.spoil(plan.port.read_text()))
        made = sides.session_class(session)(project, self.folder)
        if session == "Port":
            made._to_save = self.__dict__.setdefault("to_save", made._to_save)
        with contextlib.closing(made), mock.patch.dict(os.environ, NPU_SANITIZE=str(int(self.name == "port"))):
            return getattr(made, method)(*args)


@pytest.fixture
def in_this_process(load, monkeypatch, tmp_path):
    """Makes `--verify` run its sides here. Call it with a pair of texts to have one replace the other in each port."""
    monkeypatch.setenv("NPU_THREADS", "1")  # As in a real side, so that atomics repeat.
    monkeypatch.chdir(tmp_path)  # The sanitizer writes its report there.
    monkeypatch.setattr(driver, "Side", SideInThisProcess)
    monkeypatch.setattr(driver, "has_gpu", lambda: False)
    return lambda *pair: monkeypatch.setattr(SideInThisProcess, "spoil", staticmethod(lambda text: text.replace(*pair)))


@pytest.fixture(scope="session")
def port():
    return lambda text, **options: port_file(SourceFile.of_text(text, "kernel.py"), **options)
