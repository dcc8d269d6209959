"""`--verify` finds inputs, and tells a right port from a wrong one."""

import io
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import npuir
from npu_tilelang_migrate.migrate import batch, placing, report
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.outcome import Request
from npu_tilelang_migrate.migrate.verify.plan import Case
from npu_tilelang_migrate.migrate.verify.saved import saved_results

EXAMPLE = Path(__file__).parents[4] / "examples" / "tilelang" / "gpu" / "column_sum_atomic.py"
ALONE = EXAMPLE.read_text().partition("\n\ndef run(")[0]


@pytest.fixture
def verify(tmp_path, in_this_process):
    """`spoil` changes the port first."""

    def run(arguments, inputs=None, spoil=("", ""), force=False):
        in_this_process(*spoil)
        (source := tmp_path / "sums.py").write_text(ALONE)
        request = Request(arguments, force=force, verify=True, inputs=inputs)
        (outcome,) = batch.run(find_jobs([source], None), request)
        (verdict,) = outcome.verdicts.values()
        return verdict, outcome

    return run


def test_the_signature_gives_inputs_and_run_test_uses_the_saved_results(verify, tmp_path, capsys):
    verdict, _ = verify({})
    assert (verdict.status, verdict.lines[1]) == ("VERIFIED", "inputs: 1 from the signature, 1 from ragged shapes")
    assert "for [4096, 2048], [2048]" in verdict.lines[2]  # The time is modelled at full size.
    assert any("accepted" in line for line in verdict.lines) == npuir.is_installed()
    runpy.run_path(str(tmp_path / "npu" / "sums.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "✅ Validation Passed!"


@pytest.mark.parametrize(
    ("spoil", "kind", "shape", "line"),
    [
        (("T.reduce_sum", "T.reduce_max"), "PORT_DIFFERS", "[128, 64], [64] from the signature", "def main("),
        (("T.clear(x)", "pass"), "UNINITIALIZED_READ", "[127, 61], [61] from ragged", "T.atomic_add("),
    ],
)
def test_a_wrong_port_fails_with_a_kind_a_line_and_a_shape(verify, spoil, kind, shape, line):
    verdict, _ = verify({"M": 128, "N": 64}, spoil=spoil)
    (found,) = verdict.findings
    assert (verdict.status, found.kind) == ("FAILED", kind)
    assert shape in found.message
    assert line in Path(found.location.file).read_text().splitlines()[found.location.line - 1]


def test_results_that_were_saved_before_are_lost_only_by_force(verify, tmp_path):
    sizes, saved = {"M": 128, "N": 64}, tmp_path / "npu" / "sums.expected.pt"
    saved.parent.mkdir()
    saved.write_bytes(b"from a GPU")
    _, outcome = verify(sizes)
    assert not outcome.failed
    assert f"are kept in {saved.with_name('sums.expected.1.pt')}" in report.of_file(outcome)
    assert torch.load(saved)["version"] == 1
    verify(sizes)  # The same results again need no copy.
    saved.write_bytes(b"given up")
    verify(sizes, force=True)
    assert [path.read_bytes() for path in saved.parent.glob("*.expected.*.pt")] == [b"from a GPU"]
    assert torch.load(saved)["version"] == 1


def test_results_that_cannot_be_saved_leave_the_verdict_standing(verify, tmp_path):
    (tmp_path / "npu" / "sums.expected.pt").mkdir(parents=True)
    verdict, outcome = verify({"M": 128, "N": 64})
    assert (verdict.status, [found.kind for found in outcome.diagnostics]) == ("VERIFIED", ["NOT_WRITTEN"])


def test_a_result_that_equals_an_input_is_saved_too():
    row = torch.arange(64.0)
    copy = Case("copy", [("", [row], {})], "", [row.clone(), row.clone()])
    assert list(torch.load(io.BytesIO(saved_results([copy], None)))["cases"][0]["expected"]) == [0]


def test_given_inputs_bring_their_sizes(verify, tmp_path):
    torch.save({"X": torch.randn(128, 64)}, inputs := tmp_path / "inputs.pt")
    verdict, _ = verify({}, inputs)
    assert (verdict.status, verdict.lines[1]) == ("VERIFIED", "inputs: 1 from --inputs, 1 from ragged shapes")


@pytest.mark.slow
def test_the_command_takes_inputs_from_the_files_own_test(tmp_path):
    command = [sys.executable, "-m", "npu_core", "migrate", EXAMPLE, "-o", tmp_path, "--verify"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "inputs: 2 from the file's own test, 1 from ragged shapes" in done.stdout


def test_a_terminal_shows_progress_while_ports_are_verified(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    shown = []
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(placing, "write_unchecked", lambda *_: shown.append("Verifying" in terminal.getvalue()))
    sources = [tmp_path / "first.py", tmp_path / "second.py"]
    for source in sources:
        source.write_text("SIZE = 1\n")
    assert len(list(batch.run(find_jobs(sources, None), Request(verify=True)))) == 2
    assert shown == [True, True]
