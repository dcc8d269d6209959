import ctypes

import pytest

from npu_core import toolchain
from npu_core.errors import CompileError, CompilerNotFoundError, SettingError


def test_a_library_builds_in_a_folder_with_an_odd_name(tmp_path):
    folder = tmp_path / "it's 内核"
    folder.mkdir()
    (folder / "a.cpp").write_text('extern "C" int answer() { return ANSWER; }')
    compiler = toolchain.find_compiler()
    compiler.build_library(["a.cpp"], "a.so", ["-DANSWER=42", *compiler.arch_flags()], folder)
    assert ctypes.CDLL(str(folder / "a.so")).answer() == 42


def test_a_compile_error_shows_the_message_and_the_command(tmp_path):
    (tmp_path / "a.cpp").write_text("int a = undeclared;")
    with pytest.raises(CompileError, match=r"(?s)a\.cpp:1.*undeclared.*the command was: .* -shared"):
        toolchain.find_compiler().build_library(["a.cpp"], "a.so", [], tmp_path)


@pytest.mark.parametrize(("name", "message"), [("no-such-compiler", "was not found"), ("false", "not a working")])
def test_a_missing_compiler_says_how_to_get_one(monkeypatch, name, message):
    monkeypatch.setenv("NPU_CXX", name)
    with pytest.raises(CompilerNotFoundError, match=rf"(?s){message}.*install g\+\+"):
        toolchain.find_compiler()


def test_an_unknown_architecture_names_the_variable(monkeypatch):
    monkeypatch.setenv("NPU_HOST_ARCH", "abacus")
    with pytest.raises(SettingError, match="NPU_HOST_ARCH is 'abacus'"):
        toolchain.find_compiler().identity()
