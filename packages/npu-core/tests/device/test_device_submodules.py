"""The fused optimizers, the limits on cores, and the modules that the stand-in lacks."""

import pytest
import torch
from torch.testing import assert_close


def trained(make, steps=3, start=((3.0, 4.0),), gradient=((1.0, -2.0),)):
    weight = torch.tensor(start, device="npu", requires_grad=True)
    optimizer = make([weight])
    for _ in range(steps):
        optimizer.zero_grad()
        (weight * torch.tensor(gradient, device="npu")).sum().backward()
        optimizer.step()
    return weight.detach().cpu()[0]


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adadelta", "RMSprop"])
def test_a_fused_optimizer_steps_as_torchs_does(torch_npu, name):
    kinds = getattr(torch_npu.optim, f"NpuFused{name}"), getattr(torch.optim, name)
    assert_close(*(trained(lambda params, kind=kind: kind(params, lr=0.1, weight_decay=0.1)) for kind in kinds))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("Lamb", {}, [3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5]),  # A step as long as a tenth of the weight.
        ("BertAdam", {"weight_decay": 0}, [3 - 0.1 * 10**0.5, 4 + 0.1 * 10**0.5]),
        ("BertAdam", {"warmup": 0.5, "t_total": 4}, [3, 4]),
        ("RMSpropTF", {"momentum": 0.5}, [2.9, 4 + 0.2 / 1.3**0.5]),
        ("AdamP", {}, [2.9, 4.1]),
        ("AdamP", {"delta": 1}, [3 - 0.112, 4 + 0.084]),  # The step of [1, -1] loses its part along [0.6, 0.8].
    ],
)
def test_the_first_step_of_the_other_optimizers(torch_npu, name, options, expected):
    weight = trained(lambda params: getattr(torch_npu.optim, f"NpuFused{name}")(params, lr=0.1, **options), steps=1)
    assert weight.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_fused_optimizer_keeps_the_rules_of_flat_tensors(torch_npu):
    layer, steps = torch.nn.Linear(3, 1).npu(), []
    torch.optim.SGD(layer.parameters())  # This makes torch wrap the `step` of the class below ours.
    optimizer = torch_npu.optim.NpuFusedSGD(layer.parameters(), lr=0.1)
    optimizer.register_step_post_hook(lambda *_: steps.append(1))
    layer(torch.ones(3, device="npu")).backward()
    assert optimizer.clip_grad_norm_fused_(1.0).item() == 2
    assert optimizer.get_combined_grads()[0].tolist() == pytest.approx([0.5] * 4)
    optimizer.get_combined_params()[0].zero_()
    optimizer.step()
    assert layer.bias.item() == pytest.approx(-0.05) and steps == [1]
    assert torch_npu.utils.is_combined_tensor_valid(optimizer.get_combined_params()[0], list(layer.parameters()))
    with pytest.raises(ValueError, match="set_to_none"):
        optimizer.zero_grad(set_to_none=True)
    layer.zero_grad()
    layer(torch.ones(3, device="npu")).backward()
    with pytest.warns(UserWarning, match="on a chip, NpuFusedSGD would miss gradients"):
        optimizer.step()
    layer.bfloat16()
    with pytest.raises(TypeError, match="float32 or float16"):
        torch_npu.optim.NpuFusedAdam(layer.parameters()).step()


def test_a_stream_has_its_devices_limit_until_it_gets_its_own():
    stream, everything = torch.npu.Stream(0), torch.npu.get_device_limit(0)
    torch.npu.set_device_limit(0, 3, 7)
    torch.npu.set_stream_limit(stream, vector_num=5)
    assert torch.npu.get_stream_limit(stream) == {"cube_core_num": 3, "vector_core_num": 5}
    torch.npu.reset_stream_limit(stream)
    torch.npu.set_device_limit(0, *everything.values())
    assert torch.npu.get_stream_limit(stream) == everything
    with pytest.raises(RuntimeError, match="cube_core_num cannot be 999"):
        torch.npu.set_device_limit(0, 999)


def test_versions_and_overflow():
    utils = torch.npu.utils
    assert [utils._is_gte_cann_version(v) for v in ("8.3.RC1", "9.1.0", "9.1.1", "10.0.0")] == [1, 1, 0, 0]
    assert utils.npu_check_overflow(torch.tensor([1, torch.inf]).npu()) and not utils.npu_check_overflow(1.0)


def test_a_submodule_explains_a_missing_name(torch_npu):
    from npu_core.device.torch_npu.testing import common_utils

    assert torch.npu.memory.MemPool is torch.npu.MemPool
    for module in (torch.npu.memory, torch.npu.amp, torch.npu.graphs, torch_npu._C._distributed_c10d, common_utils):
        with pytest.raises(AttributeError, match="foo is not provided by npu-toolkit"):
            _ = module.foo


@pytest.mark.slow
def test_missing_modules_are_explained_and_more_of_cuda_is_redirected(run_python):
    run_python("""
        import importlib.util, io, pytest
        from npu_core.standins import finder
        own = "npu_core.device.torch_npu"
        finder.activate({"torch_npu": own, "torchair": f"{own}.dynamo.torchair"}, forced=True)
        import torch, torch_npu
        lines = "import torch_npu.foo", "from torch_npu.npu.foo import x", "from torch_npu.utils import foo"
        for line in (*lines, "import torch_npu.npu.amp.foo", "import torchair.foo"):
            with pytest.raises(ModuleNotFoundError, match="foo is not provided by npu-toolkit"):
                exec(line)
        assert importlib.util.find_spec("torch_npu.foo") is None
        from torch_npu.npu.utils import get_cann_version
        from torch_npu.profiler.profiler import analyse

        from torch_npu.contrib import transfer_to_npu
        x = torch.cuda.DoubleTensor([1, 2])
        assert isinstance(x, torch.cuda.FloatTensor) and x.cpu().type(torch.cuda.LongTensor).is_npu
        torch.save(x.cpu(), saved := io.BytesIO())
        assert torch.load(io.BytesIO(saved.getvalue()), map_location={"cpu": "cuda:0"}).is_npu
        assert torch.UntypedStorage(4, device="cuda").device.type == torch.Event("cuda").device.type == "npu"
        assert isinstance(torch.npu.Event(), torch.Event) and torch.cuda.memory.memory_allocated("cuda") > 0
        assert torch.nn.LazyLinear(2).to("cuda")(x).is_npu
        assert torch.jit.script(lambda: torch.ones(1, device="cuda"))().is_npu
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as prof:
            x + 1
        assert [task.type for task in prof._records.tasks] == ["Add"]
    """)
