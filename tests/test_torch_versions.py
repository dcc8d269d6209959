"""The range of torch is one, wherever it is stated, and a torch outside it gets one message."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from npu_core.base.torch_versions import require_supported
from npu_core.errors import TorchVersionError

ROOT = Path(__file__).parents[1]
NPU = ["-m", "npu_core"]
WAYS_IN = {
    "run": [*NPU, "run", "test_script.py"],
    "compile": [*NPU, "compile", "--target", "ascend", "-o", "out", "test_script.py"],
    "migrate": [*NPU, "migrate", "--verify", "test_script.py"],
    "doctor": [*NPU, "doctor"],
    "pytest": ["-m", "pytest", "--npu-sim", "test_script.py"],
    "inductor": ["-c", "import inductor_npu_ext"],
    "pypto": ["-c", "import pypto_pro"],
}


def is_supported(version):
    try:
        require_supported(version)
    except TorchVersionError:
        return False
    return True


def test_the_metadata_allows_exactly_the_supported_releases():
    projects = [tomllib.loads(path.read_text())["project"] for path in ROOT.glob("packages/*/pyproject.toml")]
    texts = [text for project in projects for text in project["dependencies"] if text.startswith("torch")]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    assert len(texts) == len(projects)
    versions = ["1.13.1", "2.9.1", "2.10.0+cpu", "2.11.0", "2.14.1+cu130", "2.15.0", "3.0.0"]
    assert list(filter(is_supported, versions)) == versions[2:5]
    for text in (*texts, *extras["third-party"]["ascend"]):
        assert list(Requirement(text).specifier.filter(versions)) == versions[2:5]


@pytest.mark.parametrize("way", WAYS_IN)
def test_another_torch_gets_one_message(way, tmp_path):
    """This torch has nothing but its version, so any use of it before the check would fail in another way."""
    (tmp_path / "torch.py").write_text('__version__ = "2.9.1+cpu"')
    (tmp_path / "torch-2.9.1.dist-info").mkdir()
    (tmp_path / "torch-2.9.1.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.1+cpu\n")
    (tmp_path / "test_script.py").write_text("import torch_npu\n")
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
    done = subprocess.run([sys.executable, *WAYS_IN[way]], cwd=tmp_path, env=variables, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode != 0 and said.count("torch is 2.9.1+cpu, but the toolkit needs 2.10 to 2.14") == 1, said
    assert "pip install 'torch>=2.10,<2.15'" in said
