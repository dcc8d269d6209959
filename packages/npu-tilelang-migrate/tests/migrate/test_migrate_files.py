"""What a port keeps of its file, what is refused, and what the command writes where."""

import ast
import json
import runpy
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest
import torch

from npu_core import plugins
from npu_core.hookspecs import hookimpl
from npu_tilelang_migrate.extending import MigrationRule
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.engine import lint_text
from npu_tilelang_migrate.migrate import batch
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.outcome import Request
from npu_tilelang_migrate.migrate.port import port_file

EXAMPLES = Path(__file__).parents[4] / "examples" / "tilelang"
NAMES = sorted(path.name for path in (EXAMPLES / "gpu").glob("*.py"))
KERNEL = """\
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[1])
def double(n, block=64):
    @T.prim_func
    def main(X: T.Tensor((n,), T.float32), Y: T.Tensor((n,), T.float32)):
        with T.Kernel(T.ceildiv(n, block), threads=64) as bx:
            for i in T.Parallel(block):
                # 乘以二
                结果 = X[bx * block + i] * 2
                Y[bx * block + i] = 结果  # Stored at once.

    return main
"""


def with_value(value):
    return KERNEL.replace("X[bx * block + i] * 2", value)


def port_to_disk(path, output=None, **options):
    return list(batch.run(find_jobs([path], output), Request(**options)))


def migrate(*args, cwd):
    command = [sys.executable, "-m", "npu_core", "migrate", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_current_and_passes_lint_and_its_run_test(name, load, capsys):
    text = port_file(SourceFile.open(EXAMPLES / "gpu" / name)).text
    assert text == (EXAMPLES / "npu" / name).read_text(), "run `npu migrate --verify --force examples/tilelang/gpu`"
    assert [found.render() for found in lint_text(text) if found.kind != "NPU108" and found.severity != "note"] == []
    load(text).run_test()
    assert capsys.readouterr().out.splitlines()[-1] == "✅ Validation Passed!"


@pytest.mark.parametrize("name", NAMES)
def test_an_example_cut_down_to_its_kernel_gets_the_same_port(name, port):
    whole = (EXAMPLES / "gpu" / name).read_text()
    alone, ported = port(whole[: whole.index("\n\ndef run(")]).text, (EXAMPLES / "npu" / name).read_text()
    assert alone[: alone.index("\n\ndef run_test(")] == ported[: ported.index("\n\ndef run(")]


def test_run_test_fails_loudly(load, capsys):
    text = (EXAMPLES / "npu" / "swiglu.py").read_text().replace("T.vsigmoid", "T.vabs")
    with pytest.raises(SystemExit, match="1"):
        load(text).run_test()
    assert capsys.readouterr().out.splitlines()[-1] == "❌ Validation Failed."


def test_run_test_finds_the_reference_of_the_files_own_test(port, load, capsys):
    own_test = "def torch_double(x):\n    return x * 2\n\n\ndef test(x):\n    assert double(70)(x) == torch_double(x)\n"
    ported = port(f"{KERNEL}\n\n{own_test}")
    assert not ported.needs_saved_results
    assert "double(70)(x.contiguous())" in ported.text
    load(ported.text).run_test()
    assert capsys.readouterr().out.splitlines() == ["Max difference: 0.0", "✅ Validation Passed!"]


def test_run_test_runs_although_the_files_own_test_exits(port, tmp_path, load, capsys):
    own_test = "def torch_double(x):\n    return x * 2\n\n\ndef test(x):\n    assert double(70)(x) == torch_double(x)\n"
    text = port(f'{KERNEL}\n\n{own_test}\n\nif __name__ == "__main__":\n    raise SystemExit(\n        3\n    )\n').text
    (path := tmp_path / "port.py").write_text(text, encoding="utf-8")
    with pytest.raises(SystemExit, match="3"):
        runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "✅ Validation Passed!"


def test_run_test_fails_if_it_compares_nothing(load):
    text = (EXAMPLES / "npu" / "swiglu.py").read_text().replace("[(256, 512), (100, 200), (1, 24)]", "[]")
    with pytest.raises(SystemExit, match="1"):
        load(text).run_test()


def test_only_torchs_cuda_becomes_npu(port):
    lines = {
        "from torch.cuda import synchronize": "from torch.npu import synchronize",
        "from torch import cuda, nn": "from torch import npu as cuda, nn",
        "import torch.cuda as device": "import torch.npu as device",
        "x = x.cuda() if args.cuda else th.cuda.empty_cache()": "x = x.npu() if args.cuda else th.npu.empty_cache()",
    }
    assert port("\n".join(lines)).text.splitlines() == list(lines.values())


def test_a_kernel_that_the_given_arguments_lead_past_is_ported_too(port):
    factory, _, kernel = KERNEL.removesuffix("\n    return main\n").partition("block=64):\n")
    arm = textwrap.indent(kernel, "    ")
    text = f"{factory}block=64, exact=True):\n    if exact:\n{arm}    else:\n{arm}    return main\n"
    assert [kernel.refusal for kernel in port(text, arguments={"exact": True}).kernels] == [None, None]


def test_a_row_that_must_fit_ub_whole_is_reported_unless_its_size_is_known(port):
    launch = """with T.Kernel(1):
            row = T.alloc_shared((n,), T.float32)
            T.copy(X, row)
            T.cumsum(row)
            T.copy(row, Y)

    return main
"""
    text = KERNEL[: KERNEL.index("with T.Kernel")] + launch
    (note,) = port(text).kernels[0].notes
    assert (note.kind, "cannot cut `n`" in note.message) == ("NEEDS_A_PERSON", True)
    assert port(text, arguments={"n": 100}).kernels[0].notes == []
    assert port(text, arguments={"n": 100_000}).text is None


def test_comments_are_kept_in_order(port):
    lines = [line.strip() for line in port(KERNEL).text.splitlines()]
    first = lines.index("# 乘以二")
    assert lines[first + 1 : first + 3] == ["# Stored at once.", "T.copy(X[start], staging, size=[count])"]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + KERNEL.encode(),
        KERNEL.replace("\n", "\r\n").encode(),
        KERNEL.replace("    ", "\t").encode(),
        ("# coding: gbk\n" + KERNEL).encode("gbk"),
        ("# coding: gbk\n\n# vim: fileencoding=gbk\n" + KERNEL).encode("gbk"),
        ("# coding: gbk\n\n# decoding: fast\n" + KERNEL).encode("gbk"),
    ],
    ids=["bom", "crlf", "tabs", "gbk", "gbk twice", "gbk and an unknown coding"],
)
def test_the_form_of_a_file_does_not_matter(data, port, tmp_path):
    (path := tmp_path / "a kernel.py").write_bytes(data)
    assert port_file(SourceFile.open(path)).text.lstrip("\n") == port(KERNEL).text


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("style", ["factory", "eager"])
def test_a_kernel_with_a_docstring_may_have_any_indent(port, style, width):
    text = KERNEL.replace("T.float32)):\n", 'T.float32)):\n        """Twice.\n\nAt the margin."""\n')
    if style == "eager":
        text = (EXAMPLES / "gpu" / "rms_norm_eager.py").read_text().replace("=16):\n", '=16):\n    """Twice."""\n')
    ported = port(text.replace("    ", " " * width)).text
    docstrings = [ast.get_docstring(node) for node in ast.walk(ast.parse(ported)) if isinstance(node, ast.FunctionDef)]
    assert sum((docstring or "").startswith("Twice.") for docstring in docstrings) == 1


def test_a_parameter_may_be_commented_out_at_the_margin(port):
    ported = port(KERNEL.replace("main(X", "main(\n#        Old: T.Tensor,\n        X"))
    assert "#        Old: T.Tensor,\n" in ported.text


def test_other_aliases_are_kept(port, load):
    text = KERNEL.replace("import tilelang\n", "from tilelang import jit\n").replace("@tilelang.jit", "@jit")
    ported = port(text.replace(" as T\n", " as L\n").replace("T.", "L.")).text
    assert "L.vmul(" in ported
    assert load(ported).double(70)(torch.ones(70).npu()).tolist() == [2] * 70


def test_bfloat16_becomes_float16_only_when_asked(port):
    text = KERNEL.replace("T.float32", "T.bfloat16") + "\nx = x.bfloat16().to('cuda:0').cuda()\n"
    kept, changed = port(text), port(text, to_float16=True)
    assert ('"bfloat16")' in kept.text, kept.notes) == (True, [])
    assert "x.half().to('npu:0').npu()" in changed.text
    assert '"bfloat16")' not in changed.text
    assert [(note.kind, note.location.line) for note in changed.notes] == [("NARROWED_RANGE", 8)]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (with_value("T.activemask()"), 12, "warp intrinsic"),
        (with_value("helpers.fancy(X[i])").replace("\n\n\n", "\nimport helpers\n\n"), 12, "`helpers.fancy`"),
        (with_value("T.reinterpret(X[i], 'int16')"), 13, "bits"),
        (KERNEL.replace("Y[bx * block + i] =", "Y[bx] ="), 13, "several threads"),
        (KERNEL.replace("Y[bx * block + i] = 结果", "T.sync_grid()"), 13, "all blocks"),
        (KERNEL.replace("for i in T.Parallel(block)", "while bx").replace(" + i]", "]"), 10, "`while`"),
        (KERNEL.replace("T.float32), Y", "T.float8_e8m0fnu), Y"), 8, "npuir has no float8_e8m0fnu"),
    ],
    ids=["intrinsic", "unknown call", "bitcast", "race", "barrier", "while", "fp8"],
)
def test_a_refusal_names_the_construct_and_its_line(text, line, words, port):
    ported = port(text)
    (refusal,) = (kernel.refusal for kernel in ported.kernels)
    assert (ported.text, refusal.kind, refusal.location.line) == (None, "NOT_PORTED", line)
    assert words in refusal.message
    assert refusal.hint


def test_the_sign_of_a_zero_is_copied(port, load):
    double = load(port(with_value("T.copysign(3.0, X[bx * block + i])")).text).double
    assert double(6)(torch.tensor([-0.0, 0.0, -torch.inf, torch.inf, -2, 1e-30]).npu()).tolist() == [-3, 3] * 3


def test_a_refused_kernel_cannot_be_run_by_mistake(port, load):
    bad = with_value("T.activemask()").partition("\n\n\n")[2].replace("double", "shuffle")
    module = load(port(f"{KERNEL}\n\n{bad}").text)
    assert module.double(70)(torch.ones(70).npu()).tolist() == [2] * 70
    with pytest.raises(NotImplementedError, match="warp intrinsic"):
        module.shuffle(70)


def test_a_plugin_adds_a_rule(port, load):
    def softsign(T, dtype, name, x):
        return x / (1 + T.abs(x)) if name == "softsign" else NotImplemented

    plugin = types.ModuleType("softsign_rules")
    plugin.npu_migration_rules = hookimpl(lambda: [MigrationRule("call_extern", softsign)])
    text = with_value('T.call_extern("float32", "softsign", X[bx * block + i])')
    assert port(text).text is None
    plugins.manager().register(plugin)
    try:
        ported, other = port(text), port(text.replace("softsign", "other"))
    finally:
        plugins.manager().unregister(plugin)
    assert other.text is None
    assert load(ported.text).double(70)(torch.ones(70).npu()).tolist() == [0.5] * 70


def test_a_macro_from_a_sibling_is_followed_and_the_sibling_comes_along(tmp_path):
    (tmp_path / "steps.py").write_text("import tilelang.language as T\n\n\ndef twice(x):\n    return T.abs(x) * 2\n")
    source = tmp_path / "kernel.py"
    source.write_text(with_value("twice(X[bx * block + i])").replace("\n\n\n", "\nfrom steps import twice\n\n"))
    outcomes = port_to_disk(source)
    assert [outcome.job.target for outcome in outcomes] == [
        tmp_path / "npu" / "kernel.py",
        tmp_path / "npu" / "steps.py",
    ]
    assert "T.vabs(" in outcomes[0].job.target.read_text()


def test_the_port_of_a_script_can_be_run_as_one(tmp_path):
    (source := tmp_path / "脚本.py").write_text(
        "#!/usr/bin/env python\r\ndef first():\n    pass\n" + KERNEL, encoding="utf-8"
    )
    target = port_to_disk(source)[0].job.target
    assert not target.stat().st_mode & 0o111
    source.chmod(0o755)
    assert port_to_disk(source)[0].is_written
    assert target.stat().st_mode & 0o100
    assert target.read_bytes().startswith(b"#!/usr/bin/env python\n")


def test_a_private_file_stays_private(tmp_path):
    (source := tmp_path / "kernel.py").write_text("")
    source.chmod(0o400)
    target = port_to_disk(source)[0].job.target
    assert target.stat().st_mode & 0o777 == 0o600
    target.chmod(0o640)
    source.chmod(0o644)
    source.write_text("x = 1")
    port_to_disk(source, force=True)
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("x = 1\n", 0o640)


@pytest.mark.parametrize("leads_to", ["mine.py", "missing.py", "kernel.py"], ids=["a file", "nothing", "itself"])
def test_a_link_in_the_ports_place_gives_way_only_by_force(tmp_path, leads_to):
    (source := tmp_path / "kernel.py").write_text("x = 1\n")
    (tmp_path / "npu").mkdir()
    (mine := tmp_path / "npu" / "mine.py").write_text("# mine\n")
    (target := tmp_path / "npu" / "kernel.py").symlink_to(leads_to)
    assert ["--force" in found.hint for found in port_to_disk(source)[0].findings] == [True]
    port_to_disk(source, force=True)
    assert (target.read_text(), mine.read_text()) == ("x = 1\n", "# mine\n")


def test_ports_may_go_to_the_folder_above_but_not_over_a_source(tmp_path):
    (folder := tmp_path / "ops").mkdir()
    (folder / "kernel.py").touch()
    assert [job.target for job in find_jobs([folder], tmp_path)] == [tmp_path / "kernel.py"]
    (folder / "ops").mkdir()
    (folder / "ops" / "kernel.py").touch()
    with pytest.raises(ValueError, match="would take the place of"):
        find_jobs([folder], tmp_path)


@pytest.mark.slow
def test_the_command_keeps_folders_goes_on_after_faults_and_overwrites_nothing(tmp_path):
    (folder := tmp_path / "gpu" / "my ops").mkdir(parents=True)
    (folder / "good.py").write_text(KERNEL + "open('ran', 'w')\n")
    (folder / "bad.py").write_text(with_value("T.activemask()"))
    (folder / "broken.py").write_text("def f(:\n")
    done = migrate("gpu", cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "1 of 2 kernels ported, 1 refused. "
        "The ports are in npu. Nothing was checked: --verify compares each port with its original.",
    )
    assert [path.name for path in tmp_path.glob("npu/**/*.py")] == ["good.py"]
    assert not (tmp_path / "ran").exists()

    (target := tmp_path / "npu" / "my ops" / "good.py").write_text("# mine\n")
    found = json.loads(migrate("gpu", "--format", "json", cwd=tmp_path).stdout)
    assert [(one["kind"], one["line"]) for one in found] == [
        ("NOT_PORTED", 12),
        ("SYNTAX_ERROR", 1),
        ("NOT_WRITTEN", 1),
    ]
    assert target.read_text() == "# mine\n"
    assert migrate(folder / "good.py", "--force", cwd=tmp_path).returncode == 0
    assert "npu_" not in " ".join(ast.unparse(node) for node in ast.parse(target.read_text()).body[:5])
    assert migrate(folder, "-o", folder, "--force", cwd=tmp_path).returncode == 2
