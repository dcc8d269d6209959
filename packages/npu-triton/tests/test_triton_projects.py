"""What vLLM, SGLang and the kernel libraries ask of Triton, besides its documented language."""

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core.device.tbe.common import platform
from npu_triton.errors import UnsupportedLanguageConstruct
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
