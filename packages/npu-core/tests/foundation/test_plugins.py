import importlib
import sys

import pytest

from npu_core import plugins

HEADER = "from npu_core.hookspecs import hookimpl\n@hookimpl\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def install(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        information = tmp_path / f"{name}-1.0.dist-info"
        information.mkdir(exist_ok=True)
        (information / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (information / "entry_points.txt").write_text(f"[npu]\n{name} = {name}\n")
        importlib.invalidate_caches()

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import absent", "No module named 'absent'"),
        (HEADER + "def npu_tragets(): pass", "unknown hook 'npu_tragets'"),
        (HEADER + "def npu_targets(surplus): pass", "surplus"),
    ],
)
def test_a_plugin_that_fails_is_named_and_the_rest_work(install, capsys, monkeypatch, source, reason):
    monkeypatch.setenv("NPU_LOG_LEVEL", "warning")
    install("bad_plugin", source)
    install("good_plugin", HEADER + "def npu_targets(): return ['good']")
    manager = plugins.PluginManager()
    manager.load_installed()
    assert reason in manager.failures["bad_plugin"]
    assert "Plugin 'bad_plugin'" in capsys.readouterr().err
    assert "good" in manager.collect("npu_targets")


def test_a_hook_that_fails_is_named_once_and_the_rest_work(install, capsys, monkeypatch):
    monkeypatch.setenv("NPU_LOG_LEVEL", "warning")
    install("bad_plugin", HEADER + "def npu_targets(): import absent")
    manager = plugins.PluginManager()
    manager.load_installed()
    assert "sim" in manager.collect("npu_targets")
    assert "sim" in manager.collect("npu_targets")
    assert capsys.readouterr().err.count("targets of plugin 'bad_plugin' are skipped: ModuleNotFoundError") == 1


def test_a_plugin_comes_after_the_toolkits_own_whatever_its_name(install):
    install("aardvark", HEADER + "def npu_commands(): return [('mine', print)]")
    manager = plugins.PluginManager()
    manager.load_installed()
    assert manager.collect("npu_commands")[-1] == ("mine", print)


def test_the_fingerprint_follows_the_code_of_plugins_that_shape_kernels(install):
    plain = plugins.fingerprint()
    install("watcher", HEADER + "def npu_diagnostic(diagnostic): pass")
    with plugins.registered(importlib.import_module("watcher")):
        assert plugins.fingerprint() == plain
    shaped = set()
    for body in ("return []", "return ()"):
        install("shaper", HEADER + f"def npu_passes(): {body}")
        plugins.package_digest.cache_clear()
        with plugins.registered(importlib.import_module("shaper")):
            shaped.add(plugins.fingerprint())
    assert len(shaped - {plain}) == 2
    assert plugins.fingerprint() == plain
