"""The GPU scripts in examples/ pass their own checks, unchanged."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples" / "tilelang" / "gpu").glob("*.py"))
EACH_AS_MAIN = "import runpy, sys\nfor path in sys.argv[1:]:\n    runpy.run_path(path, run_name='__main__')\n"


def run(tmp_path, options, scripts):
    (driver := tmp_path / "each.py").write_text(EACH_AS_MAIN)
    command = [sys.executable, "-m", "npu_core", "run", "--cuda-as-npu", *options, driver, *scripts]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout.split()) == (0, ["ok"] * len(scripts)), done.stderr


@pytest.mark.slow
def test_the_examples_pass_their_own_checks(tmp_path):
    assert len(EXAMPLES) >= 6
    run(tmp_path, [], EXAMPLES)


@pytest.mark.slow
def test_the_sanitizer_finds_nothing_in_a_right_kernel(tmp_path):
    scripts = [path for path in EXAMPLES if path.stem in ("leaky_relu_threads", "matmul_bias_relu")]
    run(tmp_path, ["--sanitize", "--findings", "found.json"], scripts)
    assert (tmp_path / "found.json").read_text().strip() == "[]"
