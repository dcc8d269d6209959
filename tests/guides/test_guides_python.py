"""Every block of Python in the guides runs as it stands, or is quoted from an example that other tests run."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch

import inductor_npu_ext  # noqa: F401
import npu_inductor
import pypto_pro.language as pl
from npu_core import cache, ir, pipeline, plugins, simulator
from npu_core.device import torch_npu
from npu_core.device.torch_npu.dynamo import torchair
from npu_core.errors import AICError
from npu_tilelang_migrate import standin
from npu_triton import standin as triton

ROOT = Path(__file__).parents[2]
RUN = []
"""For each block that a test here runs: its page, and words that no other block of that page has."""
QUOTED = {
    "docs/guides/plugins.md": "examples/plugin/**/*.py",
    "docs/guides/pypto-advanced.md": "examples/pypto/flash_attention.py",
}
"""Where a page's other blocks are from. Lines may be left out only at three dots, or at an empty line."""

ROWS = """
@logical(version=1)
def rows(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [64], [1])
    Y = tensor(y, f32, [64], [1])
    for i in parallel((64, 64)):
        Y[i] = {}(X[i])
"""
Row = pl.Tensor[[1, 64], pl.DT_FP32]
TILE = pl.TileType([1, 64], pl.DT_FP32)


def runs(page, words):
    RUN.append((page, words))
    return pytest.mark.parametrize("example", [(page, words)], indirect=True, ids=[page])


@pytest.fixture
def example(request, block, tmp_path, monkeypatch):
    """Runs the test's block as a module, among the names that it is given, and returns the module."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tilelang", standin)
    monkeypatch.setitem(sys.modules, "tilelang.language", standin.language)
    monkeypatch.setenv("TILELANG_ASCEND_MODE", "Expert")
    module = types.ModuleType(name := f"example_of_{request.node.originalname}")
    module.__file__ = str(path := tmp_path / "example.py")
    path.write_text(block(*request.param))

    def run(**names):
        vars(module).update(names)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        return module

    torch.compiler.reset()
    yield run
    assert name in sys.modules, "the test did not run its block"


def is_quoted(text, files):
    pattern = "(?s:.*)".join(map(re.escape, re.split(r"^ *(?:\.\.\.)?\n", text, flags=re.MULTILINE)))
    return any(re.search(pattern, path.read_text()) for path in ROOT.glob(files))


def test_no_block_is_left_out(blocks, block):
    run = {(page, block(page, words)) for page, words in RUN}
    others = [(page, text) for page, language, text in blocks if language == "python" and (page, text) not in run]
    assert [(page, text) for page, text in others if not (page in QUOTED and is_quoted(text, QUOTED[page]))] == []


def test_no_block_escapes_under_another_language(blocks):
    known = {"python", "sh", "console", "text", "toml", "yaml", "mermaid"}
    assert {language for _, language, _ in blocks} <= known


WITH_ASSERTIONS = [
    ("docs/guides/pypto.md", "def double"),
    ("docs/guides/pypto-advanced.md", "@pl.vector_function"),
    ("docs/guides/pypto-advanced.md", "@pl.simt.function"),
    ("docs/guides/tilelang.md", "@tilelang.jit"),
    ("docs/guides/debugger.md", "def norms"),
    ("docs/internals/ir.md", "def scale"),
    ("docs/internals/ir.md", "def matmul_relu"),
]
RUN += WITH_ASSERTIONS


@pytest.mark.parametrize("example", WITH_ASSERTIONS, indirect=True, ids=" ".join)
def test_a_script_passes_its_own_check(example):
    assert "assert" in Path(example().__file__).read_text()


@runs("docs/guides/graphs.md", "graph.replay()")
def test_a_graph_has_no_results_until_its_replay(example, capsys):
    example()
    assert capsys.readouterr().out == "tensor([nan, nan], device='npu:0')\ntensor([7., 7.], device='npu:0')\n"


@runs("docs/guides/device.md", "ensure_device")
def test_the_device_prints_what_the_comment_says(example, capsys):
    comment = Path(example().__file__).read_text().rpartition("# ")[2]
    assert capsys.readouterr().out == comment


@runs("docs/guides/torch-compile.md", "def add_sum")
def test_the_first_compiled_function_is_right(example):
    torch.manual_seed(0)
    out = example().out
    torch.manual_seed(0)
    torch.testing.assert_close(out.cpu(), (torch.randn(32, 1024) + torch.randn(1, 1024)).sum(), rtol=1e-5, atol=1e-3)


@runs("docs/guides/torch-npu-compile.md", "get_npu_backend")
def test_torchairs_backend_runs_the_function(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchair", torchair)
    assert example().out.tolist() == [2, 2]


@runs("packages/npu-inductor/README.md", "def add_sum")
def test_the_backends_readme_makes_one_kernel(example):
    with npu_inductor.recording() as statistics:
        example()
    assert len(statistics.kernels) == 1


@runs("docs/guides/torch-compile.md", "recording()")
def test_the_statistics_name_the_kernels(example, capsys):
    example(compiled=torch.compile(lambda x: x.abs()), x=torch.ones(8).npu())
    assert "['autofused_abs_" in capsys.readouterr().out


@runs("docs/guides/pypto.md", "TilingKeyField")
def test_a_tiling_key_and_a_dtype_choose_a_build(example):
    example(pl=pl, q=torch.zeros(8, dtype=torch.bfloat16).npu())
    assert len(list(Path("build").glob("attention__*/dt_*/tk_*/kernel.cpp"))) == 1


@runs("docs/architecture.md", "npu_instructions")
def test_one_line_adds_an_instruction(example):
    x, y = torch.arange(64.0), torch.empty(64)
    with plugins.registered(example()):
        pipeline.build(ir.parse(ROWS.format("cubed"))).launch(x, y)
    assert torch.equal(y, x**3)


@runs("docs/internals/simulator.md", "load_plugin_library")
def test_an_observer_sees_what_a_kernel_reads(example):
    source = shutil.copy(
        ROOT / "packages/npu-core/tests/simulator/counting_observer.cpp", Path("counter.cpp").resolve()
    )
    with plugins.registered(example()):
        pipeline.build(ir.parse(ROWS.format("abs"))).launch(torch.ones(64), torch.empty(64))
    count, bytes_read = simulator.load_plugin_library("counter", [source]).count, 2
    count.restype = ctypes.c_int64
    assert count(bytes_read) == 64 * 4


@runs("docs/guides/cli.md", "run:options")
def test_a_plugin_adds_an_option_that_changes_the_exit_code(example):
    example()
    Path("job.py").write_text("import os\nopen(os.environ['MY_REPORT'], 'w').close()")
    npu = "import example, npu_core.cli, npu_core.plugins as p\np.manager().register(example)\nnpu_core.cli.main()"
    done = subprocess.run([sys.executable, "-c", npu, "run", "--report", "report.txt", "job.py"], check=False)
    assert (done.returncode, os.path.exists("report.txt")) == (1, True)


@runs("docs/internals/cache.md", "cache.fetch")
def test_a_discarded_entry_is_built_again(example, capsys):
    built = []
    module = example(digest="0123", build=built.append)
    assert f"my_kernel {module.folder} 1 0" in capsys.readouterr().out
    cache.fetch(module.entry, built.append)
    assert len(built) == 2


@runs("docs/guides/sanitizer.md", "sanitizer.check")
def test_the_sanitizer_names_the_writer_of_an_element(example, capsys):
    x, out = torch.randn(64), torch.empty(64)
    module = example(compiled=pipeline.build(ir.parse(ROWS.format("abs"))), args=(x, out), out=out)
    assert (list(module.outcome.findings), module.outcome.error) == ([], None)
    assert "store" in capsys.readouterr().out


@runs("docs/guides/debugging.md", "dumps.read")
def test_a_dump_gives_the_line_and_the_tensors(example, monkeypatch, capsys):
    @pl.jit()
    def add_kernel(x: Row, row: pl.DT_INT32):
        pl.load(pl.make_tile(TILE, addr=0), x, [row, 0])

    monkeypatch.setenv("ASCEND_WORK_PATH", "wk")
    with pytest.raises(AICError) as caught:
        add_kernel(torch.ones(1, 64).npu(), 1 << 20)
    example()
    assert capsys.readouterr().out.splitlines() == [
        f"{caught.value.core} {caught.value.diagnostic.location}",
        "x input torch.Size([1, 64])",
    ]


@runs("docs/guides/triton.md", "def row_norms")
def test_the_first_triton_kernel_gives_the_norms(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", triton)
    monkeypatch.setitem(sys.modules, "triton.language", triton.language)
    module = example()
    assert module.out.min() > 25


@runs("docs/guides/debugging.md", "import compare")
def test_a_comparison_holds_to_its_tolerance(example):
    expected = torch.arange(1.0, 9.0)
    example(out=expected * 1.0005, expected=expected)
    with pytest.raises(AssertionError, match="8 of 8 elements differ"):
        example(out=expected * 1.002, expected=expected)


@runs("docs/guides/profile.md", "tensorboard_trace_handler")
def test_the_profiler_of_torch_npu_writes_a_row_for_each_kernel(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", torch_npu)
    example()
    (table,) = Path("result").glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    heading, *rows = table.read_text().splitlines()
    assert "Time Source" in heading and len(rows) == 2
