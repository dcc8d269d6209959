"""What vLLM, SGLang and the kernel libraries ask of Triton, besides its documented language."""

import runpy
from types import SimpleNamespace

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core.device.tbe.common import platform
from npu_triton.errors import BadLaunchError, CompilationError, UnsupportedLanguageConstruct
from npu_triton.standin.experimental import gluon
from npu_triton.standin.tools.tensor_descriptor import TensorDescriptor


def test_exactly_one_driver_is_active():
    assert [name for name, backend in triton.backends.backends.items() if backend.driver.is_active()] == ["ascend"]


def test_cann_gives_the_size_of_ub(monkeypatch):
    monkeypatch.setattr(platform, "_chosen", None)
    platform.set_current_compile_soc_info(torch.npu.get_device_name())
    assert platform.get_soc_spec("UB_SIZE") == 248 * 1024
    platform.set_current_compile_soc_info("Ascend910B3")
    assert platform.get_soc_spec("UB_SIZE") == 192 * 1024


@pytest.mark.parametrize("name", [gluon.jit, tl.core._aggregate, TensorDescriptor.from_tensor])
def test_names_for_gpus_import_and_are_refused_when_used(name):
    with pytest.raises(UnsupportedLanguageConstruct):
        name(object)


def test_the_names_of_the_wheel_3_2_0_and_of_tritons_own_library():
    @triton.jit
    def kernel(x, out, shift: tl.constexpr = tl.core.CONSTEXPR_0):
        values = tl.load(x + tl.arange(0, 16))
        power: tl.constexpr = tl.standard._log2(values.shape[0]) + shift
        for half in tl.parallel(0, 2, bind_sub_block=True):
            part = tl.extract_slice(values, [half * 8], [8], [1])
            tl.store(out + (1 - half) * 8 + tl.arange(0, 8), tl.extra.ascend.libdevice.pow(part, power * 1.0))

    x, out = torch.arange(1.0, 17), torch.empty(16, device="npu")
    kernel[(1,)](x.npu(), out)
    torch.testing.assert_close(out.cpu(), x.roll(8) ** 4)


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, BLOCK, mask=at < count)


def test_a_helper_in_a_short_file_unwraps_a_constexpr_and_is_refused_at_its_own_line(tmp_path, refusal):
    (path := tmp_path / "helper.py").write_text("def width(dtype):\n    return dtype.value.int_bitwidth\n")
    width = triton.jit(runpy.run_path(str(path))["width"])

    @triton.jit
    def kernel(out, dtype: tl.constexpr):
        tl.store(out, width(dtype))

    kernel[(1,)](out := torch.zeros(1, dtype=torch.int32, device="npu"), tl.int16)
    assert out.item() == 16
    assert refusal(CompilationError, kernel, out, 3)[1] == "return dtype.value.int_bitwidth"


def test_a_function_can_be_pasted_into_a_generated_file():
    assert fill.__globals__ is globals()
    assert fill.src.startswith("def fill(out, count, BLOCK: tl.constexpr):\n")


def test_an_object_that_points_into_its_tensor_stands_for_one():
    out = torch.zeros(8, dtype=torch.int32, device="npu")
    fill[(1,)](SimpleNamespace(base=out, dtype=out.dtype, data_ptr=lambda: out.data_ptr() + 8), 3, 4)
    assert out.tolist() == [0, 0, 4, 4, 4, 0, 0, 0]


def test_a_built_kernel_is_launched_again_only_with_arguments_that_fit_it():
    out = torch.zeros(8, dtype=torch.int32, device="npu")
    built = fill.warmup(out, 8, 4)
    built[(2, 1, 1)](out, 5, 4)
    assert out.tolist() == [4] * 5 + [0] * 3
    built[(2, 1, 1)](out.zero_(), 1)
    assert out.tolist() == [4] + [0] * 7
    for args, words in [((out, 8, 2), "4 as `BLOCK`"), ((out.float(), 8), "as `out`"), ((out,), "takes out, count")]:
        with pytest.raises(BadLaunchError, match=words):
            built[(2, 1, 1)](*args)


def test_a_library_can_derive_a_tuner_with_a_search_of_its_own():
    class Tuner(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            best = min(self.prune_configs(kwargs), key=lambda config: self._bench(*args, config=config, **kwargs))
            self.pre_hook(self.nargs, reset_only=True)
            return self.fn.run(*args, **kwargs, **best.all_kwargs())

    def prune(configs, named, **kwargs):
        return [config for config in configs if config.kwargs["BLOCK"] < named["count"]]

    configs = [triton.Config({"BLOCK": size}) for size in (16, 4)]
    tuner = Tuner(fill, fill.arg_names, configs, [], None, None, prune_configs_by={"early_config_prune": prune})
    tuner[(2,)](out := torch.zeros(8, dtype=torch.int32, device="npu"), 8)
    assert out.tolist() == [4] * 8


def test_a_benchmark_prints_and_saves_its_table(tmp_path, capsys):
    benchmark = triton.testing.Benchmark(["m", "n"], [2, (3, 4)], "way", [1, 10], ["one", "ten"], "areas", {"plus": 5})
    report = triton.testing.perf_report(benchmark)(lambda m, n, way, plus: (m * n * way + plus, 0, 0))
    report.run(print_data=True, show_plots=True, save_path=tmp_path / "out")
    assert (tmp_path / "out" / "areas.csv").read_text().split() == ["m,n,one,ten", "2,2,9,45", "3,4,17,125"]
    assert capsys.readouterr().out.split()[-4:] == ["3", "4", "17", "125"]


def test_an_argument_that_became_a_constant_is_explained():
    @triton.jit
    def kernel(out, count):
        tl.store(out, count.to(tl.float32))

    with pytest.raises(CompilationError, match="do_not_specialize"):
        kernel[(1,)](torch.zeros(1, device="npu"), 1)
