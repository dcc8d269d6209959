import os
import time

import pytest

import npu_core
from npu_core import cache

GREETER = """
from npu_core.hookspecs import hookimpl

def greet(name: str):
    print("hello", name)

@hookimpl
def npu_commands():
    return [("greet", greet)]
"""


def test_help_lists_the_commands_without_importing_torch(user):
    result = user.python("-X", "importtime", "-m", "npu_core", "--help")
    assert all(f" {name} " in result.stdout for name in ("run", "enable", "disable", "doctor", "plugins", "cache"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


def test_version(user):
    assert user.npu("--version").stdout == f"npu {npu_core.__version__}\n"


def test_the_command_of_a_plugin_works_beside_broken_plugins(user):
    user.install_plugin("greeter", GREETER)
    user.install_plugin("broken", "raise OSError('[no] disk')")
    user.install_plugin("late", GREETER.replace('return [("greet", greet)]', "import absent"))
    mistyped = GREETER.replace("name: str", "name: 'Undefined'")
    user.install_plugin("command", mistyped.replace('"greet"', '"odd"'))
    user.install_plugin("option", mistyped.replace('"greet"', '"run:options"'))
    result = user.npu("greet", "Li", NPU_LOG_LEVEL="warning")
    assert result.stdout == "hello Li\n"
    assert all(f"'{name}'" in result.stderr for name in ("broken", "late", "command", "option"))
    rows = [" ".join(line.split()) for line in user.npu("plugins").stdout.splitlines()]
    assert {"greeter greeter 1.0 npu_commands", "broken failed to load: OSError: [no] disk"} <= set(rows)


def test_a_path_that_the_locale_cannot_spell_is_escaped(user):
    user.install_plugin("greeter", GREETER.replace('"hello"', '"\\u4f60"'))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert user.npu("greet", "Li", **ascii_only).stdout == "\\u4f60 Li\n"


def test_doctor_passes_a_good_machine(user):
    assert f"ok      {user.home / 'kernels'}" in user.npu("doctor").stdout


def test_doctor_names_every_fault_at_once(user):
    user.write("file", "")
    faults = {
        "NPU_CXX": "no-such-compiler",
        "NPU_SOC": "no-such-chip",
        "NPU_THREADS": "many",
        "NPU_SIM_MODE": "sideways",
        "TORCHINDUCTOR_NPU_EXT_CACHE_DIR": str(user.home / "file" / "cache"),
    }
    report = user.npu("doctor", code=1, **faults).stdout
    assert report.count(" error ") == 4
    assert all(value in report for value in faults.values())


@pytest.fixture
def root(user):
    """A kernel cache with an entry in each state, and a file that is not ours."""
    root = user.home / "kernels"
    long_ago = time.time() - 40 * 24 * 3600
    for name in ("fresh", "old", "damaged", "edited"):
        folder = cache.fetch(cache.Entry(name, "abc", root), lambda folder: (folder / "a.cpp").write_text("int a;"))
        if name in ("old", "edited"):
            for path in (folder, folder / "compile.lock"):
                os.utime(path, (long_ago, long_ago))
    (root / "damaged/abc/a.cpp").unlink()
    (root / "edited/abc/a.cpp").write_text("int b;")
    user.write("kernels/notes/mine/keep.txt", "")
    return root


def test_cache_list_and_verify_tell_the_states_apart(user, root):
    *rows, total = user.npu("cache", "list").stdout.splitlines()[1:]
    states = {row.split("/")[0]: row.split()[3] for row in rows}
    assert states == {"damaged": "damaged", "edited": "edited", "fresh": "whole", "old": "whole"}
    assert total.startswith("4 entries")
    assert f"damaged: {root}/damaged/abc (a.cpp)" in user.npu("cache", "verify", code=1).stdout


def test_cache_prune_keeps_what_is_fresh_edited_or_not_ours(user, root):
    user.npu("cache", "prune")
    assert sorted(os.listdir(root)) == ["edited", "fresh", "notes"]
    user.npu("cache", "prune", "--all")
    assert os.listdir(root) == ["notes"]


def test_cache_prune_spares_an_entry_that_was_just_used_or_is_being_built(user, root):
    cache.fetch(cache.Entry("old", "abc", root), pytest.fail)
    cache.fetch(
        cache.Entry("busy", "abc", root), lambda folder: (folder / "log").write_text(user.npu("cache", "prune").stdout)
    )
    assert sorted(os.listdir(root)) == ["busy", "edited", "fresh", "notes", "old"]
