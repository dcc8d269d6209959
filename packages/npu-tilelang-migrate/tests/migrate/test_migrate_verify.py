"""`--verify` finds inputs, and tells a right port from a wrong one."""

import io
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import npuir
from npu_tilelang_migrate.migrate import batch
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.verify import original, ported
from npu_tilelang_migrate.migrate.verify.plan import Case, Plan
from npu_tilelang_migrate.migrate.verify.saved import saved_results

EXAMPLE = Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "column_sum_atomic.py"
ALONE = EXAMPLE.read_text().partition("\n\ndef run(")[0]


@pytest.fixture
def verify(tmp_path, load, monkeypatch):
    """Both sides in this process. `spoil` changes the port first."""
    monkeypatch.chdir(tmp_path)  # The sanitizer writes its report there.

    def run(arguments, inputs=None, spoil=("", "")):
        (source := tmp_path / "sums.py").write_text(ALONE)
        (outcome,) = batch.run(find_jobs([source], None), batch.Request(arguments, force=True))
        target = outcome.job.target
        assert spoil[0] in target.read_text()
        target.write_text(target.read_text().replace(*spoil))
        plan = Plan(source, target, outcome.kernels, arguments, inputs, saves=True)
        with monkeypatch.context() as patch:
            patch.setenv("NPU_SANITIZE", "0")
            recording = original.record(plan, on_gpu=False)
        (verdict,) = ported.judge(plan, recording).values()
        return verdict

    return run


def test_without_sizes_nothing_is_verified(verify):
    verdict = verify({"M": 128})
    assert (verdict.status, verdict.findings[0].severity) == ("UNVERIFIED", "error")
    assert "no value for N" in verdict.findings[0].message


def test_the_signature_gives_inputs_and_run_test_uses_the_saved_results(verify, tmp_path, capsys):
    verdict = verify({"M": 128, "N": 64})
    assert (verdict.status, verdict.lines[1]) == ("VERIFIED", "inputs: 1 from the signature, 1 from ragged shapes")
    assert any("accepted" in line for line in verdict.lines) == npuir.is_installed()
    runpy.run_path(str(tmp_path / "npu" / "sums.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "✅ Validation Passed!"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(("T.reduce_sum", "T.reduce_max"), "differs in"), (("if rows < block_M", "if rows < 0"), "ragged")],
)
def test_a_wrong_port_fails(verify, spoil, words):
    verdict = verify({"M": 128, "N": 64}, spoil=spoil)
    assert (verdict.status, verdict.findings[0].kind) == ("FAILED", "PORT_DIFFERS")
    assert words in verdict.findings[0].message


def test_a_result_that_equals_an_input_is_saved_too():
    row = torch.arange(64.0)
    copy = Case("copy", [("", [row], {})], "", [row.clone(), row.clone()])
    assert list(torch.load(io.BytesIO(saved_results([copy])))["cases"][0]["expected"]) == [0]


def test_given_inputs_bring_their_sizes(verify, tmp_path):
    torch.save({"X": torch.randn(128, 64)}, inputs := tmp_path / "inputs.pt")
    verdict = verify({}, inputs)
    assert (verdict.status, verdict.lines[1]) == ("VERIFIED", "inputs: 1 from --inputs, 1 from ragged shapes")


@pytest.mark.slow
def test_the_command_takes_inputs_from_the_files_own_test(tmp_path):
    command = [sys.executable, "-m", "npu_core", "migrate", EXAMPLE, "-o", tmp_path, "--verify"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "inputs: 2 from the file's own test, 1 from ragged shapes" in done.stdout
