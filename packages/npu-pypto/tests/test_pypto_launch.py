"""Launch arguments, specialisation, the build folder and plugins."""

from __future__ import annotations

import hashlib
import inspect
import re
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest
import torch

import pypto_pro.language as pl
from npu_core import ir, ops, plugins
from npu_core.errors import PluginError
from npu_core.hookspecs import hookimpl
from npu_pypto import errors, extending
from pypto_pro.runtime.platform import get_platform_info
from pypto_pro.runtime.tilingkey import TilingKeyField, TilingKeySchema


@dataclass
class Tiling:
    on: bool
    rows: int
    scale: float
    default: int[3]


class Key:
    Sign = TilingKeyField(bits=2, values=[7, -1, 1])
    Twice = TilingKeyField(bits=3, values=[0, 2, 4, 6, 1])

    def is_valid(self, key):
        return key != (7, 1)


@pytest.fixture
def builds(work_path):
    root = work_path / "PYPTO_PRO" / "build"
    return lambda: sorted(str(path.parent.relative_to(root)) for path in root.rglob("kernel.cpp"))


@pytest.fixture
def artifacts():
    """What the core loads while the test runs."""

    class Watcher(list):
        @hookimpl(wrapper=True)
        def npu_launch(self, artifact):
            self.append(artifact)
            return (yield)

        __hash__ = object.__hash__

    with plugins.registered(watcher := Watcher()):
        yield watcher


def test_tiling_data_reaches_the_kernel_and_the_folder_holds_the_files_that_ran(work_path, artifacts):
    @pl.jit(name="tiled")
    def kernel(out: pl.Ptr[pl.DT_FP32], unused: pl.Ptr[pl.DT_FP32], tiling: Tiling):
        result = pl.make_tensor(out, [tiling.rows])
        for i in pl.range(tiling.rows):
            result[i] = tiling.default[i] * tiling.scale + tiling.on + (100 if unused is None else 0)

    out = torch.zeros(3, device="npu")
    kernel(out, None, Tiling(True, 3, 0.5, [2, 4, -6]))
    assert out.tolist() == [102, 103, 98]
    kernel(out, tiling=Tiling(False, 2, 2, (1, 2, 3)), unused=out)
    assert out.tolist() == [2, 4, 98]

    (artifact,) = artifacts
    folder, library = work_path / "PYPTO_PRO/build/tiled__a5/tk_none", artifact.library.read_bytes()
    names = "kernel.cpp", "call_kernel.cpp", "Tiling_tiling.h", "pypto_checks.h"
    expected = {name: artifact.sources.files[name].encode() for name in names}
    expected[f"call_kernel_{hashlib.sha256(library).hexdigest()[:12]}.so"] = library
    assert {path.name: path.read_bytes() for path in folder.glob("[!.]*")} == expected
    assert b'#include "Tiling_tiling.h"' in expected["kernel.cpp"]
    assert b"long long default_[3];" in expected["Tiling_tiling.h"]

    for wrong in (Tiling(True, 1.5, 1, [1, 2, 3]), Tiling(True, 1, 1, [1, 2]), Tiling(True, 2**63, 1, [1, 2, 3]), 5):
        with pytest.raises(errors.TilingDataError):
            kernel(out, None, wrong)


@pytest.mark.parametrize("kind", ["str", "int[0]", "int[2049]", "int[N]", "list[int]"])
def test_a_tiling_field_of_another_type_is_refused(kind):
    Wrong = make_dataclass("Wrong", [("field", kind)])

    @pl.jit()
    def kernel(n: pl.DT_INT32, tiling: Wrong):
        pass

    with pytest.raises(errors.TilingDataError, match=re.escape(f"Wrong.field cannot have the type {kind}")):
        kernel(1, Wrong(0))


def test_each_key_and_dtype_gets_its_own_build(builds):
    @pl.jit(tiling_key=Key, datatype={"out": "kind"})
    def kernel(out: pl.Ptr[pl.DT_UINT8]):
        result = pl.make_tensor(out, [1], dtype=kind)  # noqa: F821
        result[0] = Sign * (2 if pl.constexpr(Twice == 1) else 1)  # noqa: F821

    whole, real = torch.zeros(1, dtype=torch.int16, device="npu"), torch.zeros(1, device="npu")
    kernel[None, 1, {"Sign": -1, "Twice": 1}, {"out": pl.DT_INT16}](whole)
    kernel[None, 1, {"Twice": 0, "Sign": 7}, {"out": pl.DT_FP32}](real)
    assert (whole.item(), real.item()) == (-2, 7)
    found = [re.fullmatch(r"kernel__a5/(dt_[0-9a-f]+)/(tk_\w+)", path).groups() for path in builds()]
    assert len({dtype for dtype, _ in found}) == 2
    assert {key for _, key in found} == {"tk_11", "tk_0"}

    for key in ({"Sign": 7, "Twice": 1}, {"Sign": 2, "Twice": 0}, {"Sign": 7}, {"Sign": 7, "Twice": 0, "More": 0}, 3):
        with pytest.raises(errors.TilingKeyError):
            kernel[None, 1, key, {"out": pl.DT_FP32}]
    with pytest.raises(errors.TilingKeyError, match="stream, block_dim, tiling_key, datatype"):
        kernel(real)
    with pytest.raises(errors.LaunchArgumentError, match="DT_"):
        kernel[None, 1, {"Sign": 7, "Twice": 0}, {"out": torch.float32}]
    assert len(TilingKeySchema(Key).enumerate_valid()) == 14


@pytest.mark.parametrize(
    ("bits", "values"), [(1, [0, 1, 2]), (0, [0]), (65, [0]), (1, []), (2, [1, 1]), (1, [True]), (1, [0.5])]
)
def test_a_bad_key_class_is_refused_where_it_is_used(bits, values, source_line):
    with pytest.raises(errors.TilingKeyError) as caught:
        pl.jit(tiling_key=type("Bad", (), {"Mode": TilingKeyField(bits=bits, values=values)}))
    assert source_line(caught.value.diagnostic.location).startswith("pl.jit(")


def test_static_sizes_are_compiled_in_and_dynamic_ones_are_not(builds):
    @pl.jit()
    def kernel(x: pl.Tensor[[pl.DYNAMIC, pl.STATIC, ...], pl.DT_INT32]):
        pl.setval(x, 0, x.shape[0] * 100 + pl.constexpr(x.shape[1] * 10 + len(x.shape)))

    for shape, count in (((1, 2), 1), ((5, 2), 1), ((5, 2, 1), 2)):
        x = torch.zeros(shape, dtype=torch.int32, device="npu")
        kernel(x)
        assert x.flatten()[0].item() == shape[0] * 100 + 20 + len(shape)
        assert len(builds()) == count
    assert all(re.fullmatch(r"kernel__a5__shape_[0-9a-f]{12}/tk_none", path) for path in builds())


@pl.jit()
def corner(x: pl.Tensor[[2, pl.DYNAMIC], pl.DT_FP32], value: pl.DT_INT8):
    x[1, 0] = value


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (lambda x: corner(x.half(), 1), "dtype torch.float32"),
        (lambda x: corner(x[:1], 1), r"shape \[2, DYNAMIC\], not \[1, 2\]"),
        (lambda x: corner(x[0], 1), "shape"),
        (lambda x: corner(x.T, 1), "contiguous"),
        (lambda x: corner(x.cpu(), 1), "npu device"),
        (lambda x: corner(1, x), "be a tensor"),
        (lambda x: corner(x, 1.5), "DT_INT8"),
        (lambda x: corner(x, 256), "DT_INT8"),
        (lambda x: corner(x), "value"),
        (lambda x: corner[None, 0](x, 1), "block_dim"),
        (lambda x: corner[4, 1](x, 1), "stream"),
        (lambda x: corner[None, 1, {}](x, 1), "brackets"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_at_the_launch(launch, words, source_line):
    x = torch.zeros(2, 2, device="npu")
    with pytest.raises(errors.LaunchArgumentError, match=words) as caught:
        launch(x)
    assert source_line(caught.value.diagnostic.location).startswith("(lambda x: corner")
    assert not x.any()


def test_values_that_the_kernel_would_misread_are_warned_of_once(capfd):
    @pl.jit()
    def kernel(x: pl.Ptr[pl.DT_UINT8], count: pl.DT_INT32, factor: pl.DT_FP32):
        with pl.section_vector():
            pl.make_tensor(x, [2], dtype=pl.DT_FP16)[0] = count
            tile = pl.make_tile(pl.TileType([1, 8], pl.DT_INT32), addr=0)
            pl.expands(tile, 10)
            pl.mul(tile, tile, int(factor))
            pl.mul(tile, tile, factor)

    for dtype in (torch.float16, torch.uint8):
        kernel(torch.zeros(4, dtype=dtype, device="npu"), -1, 0.5)
    (warning,) = (line for line in capfd.readouterr().err.splitlines() if "WARNING" in line)
    assert "this float loses its fraction" in warning
    for _ in range(2):
        kernel(torch.zeros(4, dtype=torch.bfloat16, device="npu"), 3, 0.5)
    (x,) = capfd.readouterr().err.splitlines()
    assert "`x`, the tensor holds torch.bfloat16, but the kernel takes its bits for DT_FP16" in x
    for count, seen in ((3_000_000_000, -1294967296), (2**32 + 5, 5)):
        with pytest.raises(errors.LaunchArgumentError, match=f"(?s)DT_INT32, not {count}.*or pass {seen} "):
            kernel(torch.zeros(4, dtype=torch.float16, device="npu"), count, 0.5)


def test_tiling_data_may_use_names_that_cpp_has_taken():
    names = ["NULL", "wchar_t", "static_cast", "INT_MAX", "行"]
    Sizes = make_dataclass("切分", [(name, int) for name in names])

    @pl.jit()
    def kernel(out: pl.Tensor[[1], pl.DT_INT64], sizes: Sizes):
        out[0] = sizes.NULL + sizes.行

    kernel(out := torch.empty(1, dtype=torch.int64, device="npu"), Sizes(1, 2, 4, 8, 16))
    assert out.item() == 17


def test_a_launch_takes_a_stream_or_block_dim_alone():
    x = torch.zeros(2, 2, device="npu")
    torch.npu.synchronize()
    corner[torch.npu.Stream(), get_platform_info().vector_core_num // 64](x, 3)
    torch.npu.synchronize()
    assert x[1, 0].item() == 3
    corner[1](x, -4)
    assert x[1, 0].item() == -4


def test_a_launch_goes_to_the_stream_in_its_brackets():
    streams = []

    class Watcher:
        @hookimpl(wrapper=True)
        def npu_launch(self):
            launch = yield
            return lambda *args: (streams.append(torch.npu.current_stream()), launch(*args))

    x, side, before = torch.zeros(2, 2, device="npu"), torch.npu.Stream(), torch.npu.current_stream()
    kernel = pl.jit(corner.__wrapped__)
    torch.npu.synchronize()
    with plugins.registered(Watcher()):
        kernel[side, 1](x, 3)
        torch.npu.synchronize()
        kernel[None, 1](x, 3)
    assert streams == [side, before] and side != before
    with pytest.raises(errors.LaunchArgumentError, match="the stream is one of npu:1"):
        kernel[torch.npu.Stream(1), 1](x, 3)


def test_a_parameter_needs_an_annotation_and_the_arch_must_be_the_chips(monkeypatch):
    @pl.jit()
    def bare(x, n: pl.DT_INT32):
        pass

    @pl.jit(arch="a5")
    def newer(n: pl.DT_INT32):
        pass

    with pytest.raises(errors.SignatureError, match="`x` needs an annotation"):
        bare(1, 1)
    monkeypatch.setenv("NPU_SOC", "Ascend910B")
    with pytest.raises(errors.SignatureError, match="Ascend910B"):
        newer(1)


def test_a_function_with_no_sign_of_a_kernel_is_launched_by_brackets_and_called_on_the_host_without(capfd):
    def greet(word):
        pl.printf(word)

    @pl.jit()
    def kernel():
        greet("hello\n")

    class Host:
        @pl.jit()
        def method(self, word):
            greet(word)

        twice = staticmethod(pl.jit(lambda n: 2 * n))
        itself = pl.jit(lambda self: self)

    kernel[None, 2]()
    assert capfd.readouterr().out == "hello\n" * 6
    host = Host()
    assert (Host.twice(4), host.itself()) == (8, host)
    with pytest.raises(errors.SignatureError, match="`self` needs an annotation"):
        Host.method[None, 1](host, "hello")


def test_a_key_class_that_counts_on_inheriting_its_fields_is_told_so():
    class Wider(Key):
        More = TilingKeyField(bits=1, values=[0, 1])

    with pytest.raises(errors.TilingKeyError, match="the fields of Key are not inherited"):
        pl.jit(tiling_key=type("Empty", (Key,), {}))
    with pytest.raises(errors.TilingKeyError, match="the fields of Key are not inherited"):
        TilingKeySchema(Wider).pack({"Sign": 7, "Twice": 0, "More": 0})


def test_the_sanitizer_option_names_the_extra_that_it_needs(monkeypatch):
    @pl.jit(sanitizer=True)
    def kernel(n: pl.DT_INT32):
        pass

    monkeypatch.setattr(plugins.manager(), "distributions", {})
    with pytest.raises(PluginError, match="needs the extra `debug`"):
        kernel(1)


@pytest.mark.slow
def test_processes_can_build_one_kernel_at_once_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ASCEND_WORK_PATH")
    script = tmp_path / "script.py"
    script.write_text(
        "import pypto, pypto_pro.language as pl, torch\n"
        "@pl.jit\n"
        "def shared(x: pl.Tensor[[1], pl.DT_INT32]):\n"
        "    x[0] = 5\n"
        "@pypto.options(pass_options={})\n"
        "def main():\n"
        "    shared(x := torch.zeros(1, dtype=torch.int32, device='npu:0'))\n"
        "    print(x.item())\n"
        "main()\n"
    )
    command = [sys.executable, "-m", "npu_core", "run", str(script)]
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == ["5\n"] * 2
    names = sorted(path.name for path in (tmp_path / "build/shared__a5/tk_none").glob("[!.]*"))
    assert re.fullmatch(r"call_kernel\.cpp call_kernel_[0-9a-f]{12}\.so kernel\.cpp", " ".join(names))


def test_every_function_has_a_signature_and_a_docstring():
    everything = [getattr(pl, name) for name in dir(pl)] + [getattr(pl.system, name) for name in pl.system.__all__]
    functions = [value for value in everything if inspect.isfunction(value)]
    assert len(functions) > 100
    assert all(function.__doc__ and "emitter" not in inspect.signature(function).parameters for function in functions)
    assert list(inspect.signature(pl.load).parameters) == ["dst_tile", "src_tensor", "offsets", "order"]


def test_a_plugin_adds_a_name_and_its_instruction():
    @extending.intrinsic
    def square(emitter, out, src):
        tiles = [extending.as_tile(out, "out"), extending.as_tile(src, "src")]
        extending.issue(emitter, "square", [tile.window(emitter) for tile in tiles], tiles)

    class Plugin:
        @hookimpl
        def npu_pl_names(self):
            return [("square", square)]

        @hookimpl
        def npu_instructions(self):
            return [ops.unary("square", "`a * a`.", "$a * $a", ops.on({ir.DType.F32}))]

    @pl.jit()
    def kernel(x: pl.Tensor[[8], pl.DT_FP32]):
        tile = pl.make_tile_group(type=pl.TileType([1, 8], pl.DT_FP32), addrs=0, mutex_ids=[0]).current()
        pl.load(tile, x, [0])
        pl.square(tile, tile)
        pl.store(x, tile, [0])

    x = torch.arange(8.0).npu()
    with plugins.registered(Plugin()):
        kernel(x)
    assert x.tolist() == [n * n for n in range(8)]
    assert not hasattr(pl, "square")


@pytest.mark.parametrize("auto_mutex", [True, False])
def test_auto_mutex_locks_each_id_once_around_an_instruction_on_its_pipe(auto_mutex, artifacts):
    @pl.jit(auto_mutex=auto_mutex)
    def kernel(x: pl.Tensor[[8], pl.DT_FP32]):
        tiles = pl.make_tile_group(type=pl.TileType([1, 8], pl.DT_FP32), addrs=0, mutex_ids=[[4, 5], [5, 6]])
        pl.load(tiles[0], x, [0])
        pl.add(tiles[1], tiles[0], tiles[0])

    kernel(torch.zeros(8, device="npu"))
    found = [
        (call.op, dict(call.attributes)["pipe"], call.operands[0].value) if "mutex" in call.op else call.op
        for call in ir.calls(artifacts[0].kernel.body)
    ]

    def around(op, pipe, ids):
        locks, unlocks = ([(name, pipe, id) for id in ids if auto_mutex] for name in ("mutex_lock", "mutex_unlock"))
        return [*locks, op, *unlocks]

    assert found == around("load", "MTE2", [4, 5]) + around("add", "V", [5, 6, 4])


def test_a_kernel_keeps_the_text_that_it_was_defined_with(define):
    text = "@pl.jit()\ndef kernel(x: pl.Tensor[[1], pl.DT_INT32]):\n    x[0] = {}\n"
    kernel = define(text.format(1))["kernel"]
    Path(kernel.__wrapped__.__code__.co_filename).write_text("\n" + text.format(22))
    x = torch.zeros(1, dtype=torch.int32, device="npu")
    kernel(x)
    assert x.item() == 1
