import json
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest

from npu_core import plugins
from npu_core.hookspecs import hookimpl
from npu_tilelang_migrate.extending import Finding, Rule

BOTH = ["NPU103", "NPU107"]


@pytest.fixture(autouse=True)
def kernel(tmp_path, faulty):
    (path := tmp_path / "kernel.py").write_text(faulty)
    return path


def test_text_shows_the_line_and_errors_fail(npu_lint):
    out = npu_lint("kernel.py", code=1).stdout
    assert "error[NPU103]: there is no `T.vmuls`\n  --> kernel.py:26\n   26 |             T.vmuls(x, z, y)\n" in out
    assert out.endswith("2 errors in 1 file. `--fix` can mend 2.\n")


def test_warnings_alone_pass(npu_lint, kernel, complete):
    kernel.write_text(complete("T.vsin(x, y)"))
    assert npu_lint.codes(".", code=0) == ["NPU405"]


def test_json_has_the_fields_of_every_diagnostic(npu_lint):
    first = npu_lint.json("kernel.py", code=1)[0]
    assert list(first) == ["kind", "severity", "message", "hint", "file", "line", "related"]
    assert (first["severity"], first["file"], first["line"]) == ("error", "kernel.py", 26)


def test_sarif_names_rules_and_places(npu_lint, kernel):
    name = "我的 it's #1.py"
    kernel.rename(name)
    (run,) = json.loads(npu_lint(".", "--format", "sarif", code=1).stdout)["runs"]
    assert [run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] for result in run["results"]] == BOTH
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert urllib.parse.unquote(urllib.parse.urlsplit(place["artifactLocation"]["uri"]).path) == name
    assert place["region"] == {"startLine": 26, "startColumn": 13}


def test_a_users_text_stays_text(npu_lint, kernel, complete):
    kernel.write_text(complete('assert False, "[see](1) {0} \\x1b[2J"'))
    (result,) = json.loads(npu_lint(".", "--format", "sarif").stdout)["runs"][0]["results"]
    assert r"assertion failed: \[see\](1) {{0}} " in result["message"]["text"]
    assert r"assertion failed: [see](1) {0} \x1b[2J" in npu_lint(".").stdout


@pytest.mark.parametrize(
    ("comment", "left"),
    [
        ("# noqa", ["NPU107"]),
        ("# noqa: NPU103", ["NPU107"]),
        ("# 旧的写法  # NOQA:E501,npu103 for now", ["NPU107"]),
        ("# noqa: NPU107", BOTH),
        ("# noqa: E501", BOTH),
        ("; '# noqa'", BOTH),
    ],
)
def test_noqa_silences_its_codes_on_its_line(comment, left, npu_lint, kernel, faulty):
    kernel.write_text(faulty.replace("T.vmuls(x, z, y)", f"T.vmuls(x, z, y)  {comment}"))
    assert npu_lint.codes(".") == left


def test_noqa_may_stand_on_any_line_of_a_call_and_stops_its_fix(npu_lint, kernel, faulty):
    kernel.write_text(faulty.replace("T.vmuls(x, z, y)", "T.vmuls(\n x, z, y\n)  # noqa: NPU103"))
    assert npu_lint.codes(".", "--fix", code=0) == []
    assert "T.vmuls" in kernel.read_text()


@pytest.mark.parametrize(
    ("table", "options", "left"),
    [
        ('ignore = ["NPU103"]', [], ["NPU107"]),
        ('select = ["NPU107", "NPU3"]', [], ["NPU107"]),
        ('ignore = ["NPU103"]', ["--select", "NPU103"], ["NPU103"]),
        ('ignore = ["NPU103"]', ["--ignore", "npu107,NPU2"], []),
        ('exclude = ["ops"]', [], []),
        ('exclude = ["gpu/*"]', [], BOTH),
        ('per-file-ignores = { "ops/k*.py" = ["NPU107"] }', [], ["NPU103"]),
        ('refused-apis = ["T.copy"]', ["--select", "NPU5"], ["NPU515", "NPU515"]),
    ],
)
def test_settings_come_from_the_nearest_pyproject(table, options, left, npu_lint, kernel):
    Path("ops").mkdir()
    kernel.rename("ops/kernel.py")
    Path("ops/pyproject.toml").write_text("[tool.other]\n")
    Path("pyproject.toml").write_text(f"[tool.npu.lint]\n{table}\n")
    assert npu_lint.codes("ops/kernel.py", *options) == left


def test_a_refused_instruction_is_refused_under_its_alias_too(npu_lint, kernel, complete):
    kernel.write_text(complete("T.npuir_exp(x, y)"))
    Path("strict.toml").write_text('[tool.npu.lint]\nrefused-apis = { "T.vexp" = "too coarse" }')
    (finding,) = npu_lint.json(".", "--config", "strict.toml", code=1)
    assert finding["message"] == "this project refuses `T.npuir_exp`: too coarse"


def test_sizes_and_the_chip_can_be_given(npu_lint, kernel, complete):
    kernel.write_text(complete('wide = T.alloc_shared((M, N), "float32")', host=""))
    Path("pyproject.toml").write_text("[tool.npu.lint.args]\nM = 100\nN = 8")
    assert npu_lint.codes(".") == []
    assert npu_lint.codes(".", "--arg", "N=512") == ["NPU301"]
    assert npu_lint.codes(".", "--arg", "N=512", "--soc", "Ascend950") == ["NPU302"]
    assert npu_lint(".", "--arg", "N=8", "--arg", "n=512").stderr.startswith("warning: --arg n changes nothing")


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("ignor = []", "is it `ignore`?"),
        ('ignore = "NPU103"', "must be a list"),
        ('select = ["NPU9"]', "no rule has the code `NPU9`"),
        ("version = 2", "this release reads 1"),
        ("ignore = [", "pyproject.toml: Invalid"),
    ],
)
def test_a_bad_setting_is_wrong_usage_and_changes_no_file(table, complaint, npu_lint, kernel, faulty):
    Path("pyproject.toml").write_text(f"[tool.npu.lint]\n{table}")
    assert complaint in npu_lint.complaint(".", "--fix")
    assert kernel.read_text() == faulty


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a file or a folder"),
        (["missing.py"], "does not exist"),
        ([".", "--arg", "M"], "NAME=VALUE"),
        ([".", "--soc", "A100"], "A100"),
        ([".", "--config", "missing.toml"], "No such file"),
        (["--explain", "NPU999"], "no rule is called"),
    ],
)
def test_wrong_usage_says_what_is_wrong(arguments, complaint, npu_lint):
    assert complaint in npu_lint.complaint(*arguments)


def test_a_rule_explains_itself(npu_lint):
    page = npu_lint("--explain", "npu107", code=0).stdout
    assert "The compiler refuses that." in page
    assert page == npu_lint("--explain", "slice-with-size").stdout
    assert "NPU107  error    slice-with-size" in npu_lint("--list", code=0).stdout


def test_a_folder_is_searched_and_a_file_is_checked_once(npu_lint, faulty):
    for folder in (".git", "env", "ops"):
        Path(folder).mkdir()
        Path(folder, "copy.py").write_text(faulty)
    Path("env/pyvenv.cfg").touch()
    assert [one["file"] for one in npu_lint.json(".", "kernel.py")] == ["kernel.py"] * 2 + ["ops/copy.py"] * 2


def test_a_plugins_rules_run_and_a_broken_one_hides_nothing(npu_lint):
    class NoCopies(Rule):
        """The kernel copies."""

        code = "ACME1"

        def check(self, kernel):
            return [Finding(next(kernel.calls("copy")).statement, "a copy")]

    class Broken(Rule):
        code = "ACME2"

        def check(self, kernel):
            raise KeyError("oops")

    class Taken(Rule):
        code = "NPU103"

    class Plugin:
        @hookimpl
        def npu_lint_rules(self):
            return [NoCopies(), Broken(), Taken(), "no rule"]

    with plugins.registered(Plugin()):
        done = npu_lint(".", "--format", "json")
    assert [one["kind"] for one in json.loads(done.stdout)] == ["NPU003", "ACME1", *BOTH]
    assert "the rule ACME2 failed here: KeyError" in done.stdout
    assert "scalar-instruction has the code NPU103 too" in done.stderr


def test_the_command_imports_no_torch(kernel):
    command = [sys.executable, "-X", "importtime", "-m", "npu_core", "lint", kernel]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "NPU107" in done.stdout) == (1, True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "npu_tilelang_migrate.lint.engine" in imported
    assert not imported & {"torch", "numpy", "sympy", "libcst"}
