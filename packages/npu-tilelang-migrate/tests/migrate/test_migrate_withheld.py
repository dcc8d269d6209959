"""A port that has not passed `--verify` never lies on disk as if it had, and no earlier file is lost for it."""

import runpy

import pytest

from npu_tilelang_migrate.migrate import batch, report
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.outcome import Request
from npu_tilelang_migrate.migrate.verify import ported, sides

HEAD = "import tilelang\nimport tilelang.language as T\n"
KERNEL = """

@tilelang.jit(out_idx=[1])
def {name}(n={size}):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                Y[i] = {value}

    return main
"""
GOOD = KERNEL.format(name="good", size=16, value="T.abs(X[i])")
BAD = KERNEL.format(name="bad", size=16, value="T.exp(X[i])")


@pytest.fixture
def migrate(tmp_path, in_this_process, monkeypatch):
    """Runs both sides in this process, and makes a port's `T.vexp` wrong just before it runs."""

    def run(text, **options):
        (source := tmp_path / "ops.py").write_text(HEAD + text)
        return next(iter(list(batch.run(find_jobs([source], None), Request(**options)))))

    in_this_process("T.vexp", "T.vabs")
    monkeypatch.setattr(ported.npuir, "is_installed", lambda: False)
    return run


def files(tmp_path):
    return sorted(path.name for path in tmp_path.glob("npu/*"))


def test_a_port_that_fails_is_taken_away_and_does_not_come_back(migrate, tmp_path):
    text = migrate(BAD).text
    outcome = migrate(BAD, verify=True)
    assert (outcome.failed, files(tmp_path)) == (True, ["ops.py.failed"])
    assert outcome.failed_port.read_text() == text
    assert report.summary([outcome]) == "0 of 1 kernels ported, 1 failed."
    again = migrate(BAD, force=True)
    assert (again.failed, files(tmp_path)) == (True, ["ops.py.failed"])
    assert "failed verification before" in again.findings[0].message


@pytest.mark.parametrize("text", [BAD, GOOD + BAD], ids=["alone", "one of two"])
def test_an_earlier_port_outlives_a_failure_even_by_force(migrate, text):
    target = migrate(GOOD).job.target
    earlier = target.read_bytes()
    outcome = migrate(text, verify=True, force=True)
    assert (outcome.failed, outcome.is_written, target.read_bytes()) == (True, False, earlier)
    assert "ops.py is an earlier, different file: it stays" in report.of_file(outcome)


@pytest.mark.parametrize(
    ("text", "left"), [(BAD, []), (GOOD + BAD, ["ops.expected.pt", "ops.py"])], ids=["alone", "one of two"]
)
def test_the_failing_kernel_is_moved_away_with_the_users_edits(migrate, tmp_path, text, left):
    target = migrate(text).job.target
    target.write_text(edited := target.read_text() + "MINE = 1\n")
    outcome = migrate(text + "# A comment.\n", verify=True, force=True)
    assert files(tmp_path) == [*left, "ops.py.1.failed", "ops.py.failed"]
    assert outcome.earlier_port.read_text() == edited
    assert f"was moved to {outcome.earlier_port}" in report.of_file(outcome)
    again = migrate(text + "# Another comment.\n", force=True)
    assert "failed verification before" in again.findings[0].message
    assert migrate(GOOD, force=True).is_written


def test_a_kernel_with_another_constant_is_another_kernel(migrate):
    sized = BAD.replace("n=16", "n=SIZE")
    target = migrate("SIZE = 8\n" + sized).job.target
    assert migrate("SIZE = 16\n" + sized, verify=True).earlier_port == target
    assert "SIZE = 8" in target.read_text()


@pytest.mark.parametrize(("value", "status"), [("T.max(X[i], 0.0)", "VERIFIED"), ("T.abs(X[i])", "UNVERIFIED")])
def test_nan_in_an_input_is_no_obstacle_unless_the_original_gives_nan(migrate, tmp_path, value, status):
    (inputs := tmp_path / "nan.py").write_text(
        "import torch\ndef inputs(): return [torch.tensor([torch.nan, 1] * 8)]\n"
    )
    outcome = migrate(KERNEL.format(name="op", size=16, value=value), verify=True, inputs=inputs)
    assert [verdict.status for verdict in outcome.verdicts.values()] == [status]


def test_the_kernel_that_fails_raises_and_the_others_stay(migrate):
    outcome = migrate(GOOD + BAD, verify=True)
    assert [verdict.status for verdict in outcome.verdicts.values()] == ["VERIFIED", "FAILED"]
    module = runpy.run_path(str(outcome.job.target))
    assert module["good"]().model.dialect == "npuir"
    with pytest.raises(NotImplementedError, match="failed `npu migrate --verify`"):
        module["bad"]()


def test_nothing_is_in_place_while_it_is_verified_or_after_a_crash(migrate, tmp_path, monkeypatch):
    def crash(*_):
        seen.append(files(tmp_path))
        raise sides.Crashed("ended with exit code -9")

    seen = []
    monkeypatch.setattr(ported.Port, "judge", crash)
    outcome = migrate(GOOD, verify=True)
    assert (outcome.failed, seen, files(tmp_path)) == (True, [[]], ["ops.py.failed"])


def test_a_port_that_could_not_be_run_says_so_until_it_is_verified(migrate):
    unsized = GOOD.replace("n=16):", "n):\n    assert n % 23 == 7")
    target = migrate(unsized, verify=True).job.target
    assert target.read_text().startswith("# UNVERIFIED: `npu migrate --verify` could not run `good`.")
    assert not migrate(unsized, verify=True, arguments={"n": 30}).failed
    assert "UNVERIFIED" not in target.read_text()


def test_a_port_is_verified_with_what_lies_beside_its_place(migrate, tmp_path):
    (tmp_path / "npu").mkdir()
    for folder in (tmp_path, tmp_path / "npu"):
        (folder / "size.txt").write_text("16")
    reads = 'import pathlib\nSIZE = int(pathlib.Path(__file__).with_name("size.txt").read_text())\n'
    outcome = migrate(reads + GOOD.replace("n=16", "n=SIZE"), verify=True, arguments={"n": 16})
    assert [verdict.status for verdict in outcome.verdicts.values()] == ["VERIFIED"]
