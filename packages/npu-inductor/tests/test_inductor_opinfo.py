"""A seeded slice of what `nox -s opinfo` runs."""

import subprocess
import sys
from pathlib import Path


def test_a_slice_of_torchs_operator_samples_matches_eager():
    command = [sys.executable, Path(__file__).with_name("opinfo.py"), "--slice", "16", "--samples", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": kernel\n") >= 8, done.stdout
