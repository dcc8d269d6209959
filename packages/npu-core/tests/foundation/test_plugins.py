import importlib
import re
import subprocess
import sys

import pytest

from npu_core import ir, pipeline, plugins
from npu_core.errors import PluginError
from npu_core.hookspecs import hookimpl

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
        ("raise SystemExit('no licence')", "no licence"),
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


@pytest.mark.parametrize(
    ("hook", "result", "reason"),
    [
        ("npu_targets", "'mine'", "must return a list, not a str"),
        ("npu_pl_names", "{'mine': 1}", "must return a list, not a dict"),
        ("npu_lowerings", "[('aten::i0', 1)]", "is no pair of a name and any `Callable`"),
        ("npu_standins", "['ab']", "'ab' is no pair of a name and any `str`"),
        ("npu_passes", "[print]", "is no `Pass`"),
        ("npu_instructions", "['mine']", "'mine' is no `Instruction`"),
        ("npu_settings", "['MINE']", "'MINE' is no `Setting`"),
    ],
)
def test_a_hook_that_offers_the_wrong_things_is_named_and_skipped(install, capsys, monkeypatch, hook, result, reason):
    monkeypatch.setenv("NPU_LOG_LEVEL", "warning")
    install("bad_plugin", HEADER + f"def {hook}(): return {result}")
    manager = plugins.PluginManager()
    manager.load_installed()
    assert "bad_plugin" not in {name for name, _ in manager.offers(hook)}
    assert re.search(f"of plugin 'bad_plugin' are skipped: .*{reason}", capsys.readouterr().err)


def test_a_pass_that_returns_nothing_is_named():
    class Forgetful:
        @hookimpl
        def npu_passes(self):
            return [pipeline.Pass("forgetful", lambda kernel, options: None)]

    with plugins.registered(Forgetful()), pytest.raises(PluginError, match="`forgetful` returned NoneType"):
        pipeline.lower(ir.parse("@logical(version=1)\ndef empty(n: i64):\n    m = n\n"))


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
        with plugins.registered(importlib.import_module("shaper")):
            shaped.add(plugins.fingerprint())
    assert len(shaped - {plain}) == 2
    assert plugins.fingerprint() == plain


def test_a_process_whose_plugin_is_edited_under_it_shares_no_key_with_another(install, tmp_path):
    def fingerprints(edit=""):
        script = f"import time; from npu_core import plugins as p; p.manager(); time.sleep(0.02); {edit}"
        return subprocess.check_output([sys.executable, "-c", f"{script}print(p.fingerprint())"], cwd=tmp_path).split()

    install("shaper", HEADER + "def npu_passes(): return []\n")
    edit = "open('shaper.py', 'a').write('#'); "
    [before], [edited], [after] = fingerprints(), fingerprints(edit), fingerprints()
    assert len({before, edited, after}) == 3
    unedited, edited_later = fingerprints(f"print(p.fingerprint()); {edit}")
    assert unedited == after != edited_later
