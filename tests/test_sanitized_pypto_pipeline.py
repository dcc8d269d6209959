"""The automatic pipeline under the sanitizer, where a missing event fails a test as surely as a wrong number."""

import runpy
from pathlib import Path

import pytest

from npu_core.errors import SanitizerError

FIXTURES, PIPELINE = (
    runpy.run_path(str(Path(__file__).parents[1] / "packages" / "npu-pypto" / "tests" / name))
    for name in ("conftest.py", "test_pypto_pipeline.py")
)
SHARED = {"0x2000, [4, 5]": "0x0000, [0, 1]"}
check, edited = PIPELINE["check"], PIPELINE["edited"]

globals().update({name: FIXTURES[name] for name in ("work_path", "define", "source_line", "ir_of", "for_ascend")})
test_flash_attention_is_clean = PIPELINE["test_flash_attention_matches_torch_with_no_warning"]
test_the_listing_is_clean = PIPELINE["test_the_listing_shows_the_schedule_and_runs_as_it_stands"]


@pytest.fixture(autouse=True)
def sanitized(monkeypatch):
    monkeypatch.setenv("NPU_SANITIZE", "1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"preload=2": "preload=1"},
        {
            "preload=2": "preload=3",
            "[2, 3], fwd_ids=[4, 5], bwd_ids=[6, 7]": "[2, 3, 10], fwd_ids=[4, 5, 12], bwd_ids=[6, 7, 13]",
        },
        {"preload=2": "sync_only=True", **SHARED},
        {"preload=2": "preload=1", **SHARED},
        {"preload=2": "preload=1", "0x2000, [4, 5]": "[0x800, 0], [1, 0]"},
        {"0x4000, [6]": "0x2000, [4]", "preload=2": "sync_only=True"},
    ],
    ids=[
        "preload 1",
        "preload 3",
        "serial at one address",
        "overlapped at one address",
        "waiting for a later task",
        "a local tile at that address",
    ],
)
def test_any_number_of_tasks_gives_the_serial_result_with_no_finding(changes, define, capfd):
    check(define(edited(changes))["kernel"])
    assert "SYNC_" not in capfd.readouterr().err


def test_a_tile_that_both_kinds_of_core_write_does_not_overlap_itself(define, capfd):
    in_place = "    pl.add(product, product, 0.0)\n    pl.cast(halves, product)"
    check(define(edited({"    pl.cast(halves, product)": in_place}))["kernel"], counts=(3,))
    assert "TILE_OVERLAP" not in capfd.readouterr().err


def test_the_sanitizer_finds_the_race_that_leaving_out_bwd_ids_allows(define, source_line):
    with pytest.raises(SanitizerError) as caught:
        check(define(edited({", bwd_ids=[10, 11]": ""}))["kernel"], [8])
    race = next(finding for finding in caught.value.findings if finding.kind == "CORE_RACE")
    assert "pl.store(y, results.next()" in source_line(race.location)
