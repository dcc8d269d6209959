"""`torch.compile` as torch_npu's users call it, and the statistics at exit."""

import re
import subprocess
import sys

import pytest
import torch

import npu_inductor
from npu_core.device.compiling.notices import say_once

SCRIPT = """\
import sys
{imports}
import torch.nn.functional as F

def layer(x):
    return F.scaled_dot_product_attention(x, x, x) * 2

@torch.compile(options={{"npu_backend": "ascendc"}}, dynamic=False)
def model(x):
    return layer(layer(x))

for rows in (4, 8):
    assert model(torch.ones(1, 1, rows, 8).npu()).unique().tolist() == [4]
"""


def run(script, folder):
    (folder / "train.py").write_text(script)
    command = [sys.executable, "-m", "npu_core", "run", "train.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_a_script_with_no_import_compiles_and_ends_with_its_fallbacks(tmp_path):
    imports = "import torch; assert 'torch._dynamo' not in sys.modules"
    for blank_lines in (0, 3):  # The second run would find the first one's graphs in torch's cache.
        done = run("\n" * blank_lines + SCRIPT.format(imports=imports), tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stderr.count("torch.compile uses npu-inductor") == 1
        *_, lowered, counts, fallback = done.stderr.splitlines()
        assert "Lowered 4x aten.mul.Tensor(" in lowered
        assert re.search(r"Operators lowered: 4\. Fused kernels: [1-4]\. Fallbacks: 4\.$", counts)
        assert "Fallback 4x aten.scaled_dot_product_attention.default(" in fallback
        assert fallback.endswith(f"(the commonest of 2 signatures), at {tmp_path}/train.py:{6 + blank_lines}")


@pytest.mark.slow
def test_without_the_backend_the_error_names_the_extra(tmp_path):
    imports = "import torch, npu_core.plugins; npu_core.plugins.manager().unregister(name='inductor')"
    done = run(SCRIPT.format(imports=imports), tmp_path)
    assert done.returncode == 1
    assert "`torch.compile` of npu tensors needs the extra `inductor`" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        ({"mode": "reduce-overhead"}, "stands in for the graph capture"),
        ({"options": {"npu_backend": "mlri"}}, "torch_npu has no backend 'mlri'"),
        ({"options": {"enable_shape_handling": True, "shape_handling_dict": {"re_pre_fn": len}}}, "has no effect"),
    ],
)
def test_what_is_not_as_on_a_chip_is_said_once(arguments, notice, capsys):
    say_once.cache_clear()
    compiled = torch.compile(lambda x: x + 1, dynamic=False, **arguments)
    for x in (torch.ones(3, device="npu"), torch.ones(3, device="npu:1")):
        assert compiled(x).tolist() == [2, 2, 2]
    assert capsys.readouterr().err.count(notice) == 1


def test_torch_npus_list_of_fallbacks_is_followed(monkeypatch):
    monkeypatch.setenv("NPU_INDUCTOR_FALLBACK_LIST", "aten.div, aten.neg.default")
    with npu_inductor.recording() as statistics:
        assert torch.compile(lambda x: -x / 2 + 1)(torch.ones(3, device="npu")).tolist() == [0.5] * 3
    assert {operator.name for operator in statistics.fallbacks} == {"aten.div.Tensor", "aten.neg.default"}


def test_stateless_random_numbers_depend_only_on_their_seed_and_offset():
    def draw(seed, offset):
        return torch.ops.rngprims.philox_rand([5], seed, offset, None, seed.device, torch.float32)[0]

    one, two = torch.tensor(1).npu(), torch.tensor(2).npu()
    assert torch.compile(draw)(one, two).tolist() == draw(one, two).tolist()
    assert len({tuple(draw(*state).tolist()) for state in ((one, two), (two, two), (one, one))}) == 3
