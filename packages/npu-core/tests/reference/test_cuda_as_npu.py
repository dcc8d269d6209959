"""`npu run --cuda-as-npu`."""

import subprocess
import sys

import pytest

SCRIPT = """
import subprocess, sys
import torch

generator = torch.Generator(device="cuda").manual_seed(1)
assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
with torch.device("cuda"):
    implicit = torch.ones(2)
with torch.cuda.nvtx.range("step"):
    made = [torch.randn(2, device="cuda", generator=generator), torch.ones(2).cuda(), torch.ones(2).to("cuda:1")]
torch.cuda.synchronize()
print(*(x.device for x in (*made, implicit)), implicit.is_cuda)
print(torch.cuda.is_available(), torch.cuda.get_device_capability(), flush=True)
subprocess.run([sys.executable, "-c", "import torch; print(torch.ones(1, device='cuda').device)"], check=True)
"""


@pytest.mark.slow
def test_cuda_means_the_npu_in_a_script_and_its_children(tmp_path):
    (script := tmp_path / "gpu.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "npu_core", "run", "--cuda-as-npu", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["npu:0 npu:0 npu:1 npu:0 True", "True (8, 0)", "npu:0"], done.stderr
