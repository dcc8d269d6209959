import importlib
import uuid

import pytest
import torch

from npu_core.plugins import manager


def test_the_stand_in_is_offered_and_describes_the_chip(torch_npu):
    assert ("torch_npu", torch_npu.__name__) in manager().collect("npu_standins")
    assert torch_npu.npu is torch.npu
    assert importlib.import_module("torch.npu.amp") is importlib.import_module(f"{torch_npu.__name__}.npu.amp")
    properties = torch.npu.get_device_properties("npu:0")
    assert "Ascend950" in torch.npu.get_device_name() and torch.npu.get_soc_version() == 260
    assert (properties.cube_core_num, properties.vector_core_num) == (32, 64)


def test_what_is_missing_says_so(torch_npu):
    with pytest.raises(AttributeError, match=r"torch_npu\.npu_moe_init_routing is not provided"):
        torch_npu.npu_moe_init_routing()
    assert not hasattr(torch.npu, "NPUPluggableAllocator")


def test_switches_read_back():
    torch.npu.set_compile_mode(jit_compile=True)
    assert not torch.npu.is_jit_compile_false()
    torch.npu.set_option({"jitCompile": "disable"})
    assert torch.npu.is_jit_compile_false()


@pytest.mark.parametrize(("options", "reason"), [({}, "on cpu"), ({"device": "npu", "dtype": torch.double}, "float64")])
def test_fused_operators_refuse_what_a_chip_refuses(torch_npu, options, reason):
    x = torch.ones(1, 1, 2, 2, **options)
    for name, more in [
        ("rms_norm", [x]),
        ("swiglu", []),
        ("rotary_mul", [x, x]),
        ("fusion_attention", [x, x, 1, "BNSD"]),
    ]:
        with pytest.raises(RuntimeError, match=reason):
            getattr(torch_npu, f"npu_{name}")(x, *more)


def test_each_device_has_a_uuid_of_its_own():
    first, second = (torch.npu.get_device_properties(index).uuid for index in range(2))
    assert first != second and list(uuid.UUID(str(first)).bytes) == first.bytes


@pytest.mark.slow
def test_transfer_to_npu_redirects_generators_and_process_groups(run_python):
    run_python("""
        import torch, torch.distributed as dist
        from npu_core.device.torch_npu.contrib import transfer_to_npu
        with torch.device("cuda"):
            x = torch.rand(2, generator=torch.Generator("cuda"))
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        group = dist.new_group(backend="nccl")
        dist.all_reduce(x, group=group)
        assert x.is_npu and dist.get_backend() == dist.get_backend(group) == "hccl" and dist.is_nccl_available()
        assert dist.device_mesh.init_device_mesh("cuda", (1,)).device_type == "npu"
    """)
