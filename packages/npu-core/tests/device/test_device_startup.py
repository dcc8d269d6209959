import pytest


@pytest.fixture
def install_torch_npu(tmp_path, monkeypatch):
    """Installs, for child processes, a torch_npu that torch loads by itself."""

    def install(source):
        info = tmp_path / "torch_npu-2.13.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: torch_npu\nVersion: 2.13.0\n")
        (info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
        (tmp_path / "torch_npu.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.delenv("TORCH_DEVICE_BACKEND_AUTOLOAD", raising=False)

    return install


def test_threads_bring_the_device_up_once_even_after_a_backward_pass(run_python, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B3")
    monkeypatch.setenv("NPU_DEVICE_COUNT", "2")
    result = run_python("""
        import sys
        from concurrent.futures import ThreadPoolExecutor
        import npu_core.device.plugin
        assert "torch" not in sys.modules
        import torch
        torch.ones(1, requires_grad=True).sum().backward()
        list(ThreadPoolExecutor(4).map(lambda _: npu_core.device.ensure_device(), range(4)))
        x = torch.ones(1, device="npu:1", requires_grad=True)
        (x * 3).sum().backward()
        print(x.grad.item(), torch.npu.device_count(), torch.npu.get_device_properties().cube_core_num)
    """)
    assert result.stdout == "3.0 2 20\n"
    assert result.stderr.count("simulated on the host, as Ascend910B3") == 1


@pytest.mark.slow
def test_a_torch_npu_without_cann_is_passed_over(run_python, install_torch_npu):
    install_torch_npu("raise ImportError('libhccl.so: cannot open shared object file')")
    assert run_python("import npu_core.device as device; print(device.is_simulated())").stdout == "True\n"


def test_a_working_torch_npu_is_left_in_charge(run_python, install_torch_npu):
    install_torch_npu(
        "import types, torch\ndef _autoload():\n    torch.npu = types.SimpleNamespace(is_available=lambda: True)"
    )
    result = run_python("import torch, npu_core.device as device; print(device.is_simulated())")
    assert result.stdout == "False\n" and "simulated" not in result.stderr


def test_another_backend_in_the_slot_is_a_clear_error(run_python):
    result = run_python("""
        import torch
        from npu_core.device import DeviceError, ensure_device
        torch.utils.rename_privateuse1_backend("mlu")
        try:
            ensure_device()
        except DeviceError as error:
            print(error)
    """)
    assert "too late" in result.stdout and "'mlu' has taken it" in result.stdout


def test_transfer_to_npu_runs_a_cuda_script(run_python):
    result = run_python("""
        import sys, types, torch
        from torch.utils import _triton
        _triton.has_triton_package, has_triton_package = lambda: True, _triton.has_triton_package  # As with CUDA.
        from npu_core.device.torch_npu.contrib import transfer_to_npu
        sys.modules["triton"] = types.SimpleNamespace(backends=types.SimpleNamespace(backends={"nvidia": None}))
        assert not _triton.has_triton() and not _triton.has_triton_tma()
        del sys.modules["triton"]
        _triton.has_triton_package = has_triton_package
        device = torch.device("cuda:1" if torch.cuda.is_available() else "cpu")
        torch.cuda.set_device(device)
        with torch.cuda.amp.autocast():
            y = torch.nn.Linear(2, 2).to(device)(torch.ones(2).cuda() + torch.randn(2, device="cuda"))
        y = torch.compile(lambda y: y + torch.ones(2, dtype=y.dtype, device="cuda"), backend="aot_eager")(y)
        torch.cuda.amp.GradScaler().scale(y.sum()).backward()
        torch.cuda.synchronize()
        print(y.device, y.dtype, y.is_cuda, torch.cuda.memory_allocated() > 0)
    """)
    assert result.stdout == "npu:1 torch.float16 True True\n"
