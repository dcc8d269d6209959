"""What release 0.1.0 stored for three blocks of `copy_rows.ir` still serves. `version_1` must never be written anew."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_core.profiling.origins import Origin
from npu_debug import sanitizer
from npu_debug.profile import Profile, profile
from npu_debug.profile import stored as profile_file
from npu_debug.profile.recording.estimates import from_cycle_model
from npu_debug.profile.run import Run
from npu_debug.sanitizer import record_files, records

STORED = Path(__file__).with_name("version_1")
ROWS = torch.arange(32.0).reshape(4, 8)


def build():
    kernel = ir.parse((STORED / "copy_rows.ir").read_text(), "copy_rows.ir")
    return pipeline.build(kernel, pipeline.Options(find_chip("Ascend910B1"), mode="step"))


def counts(value, stored):
    """What a profile's JSON has under the keys of a stored one. Modelled figures may change, so only types stand."""
    if isinstance(value, list):
        return [counts(*pair) for pair in zip(value, stored, strict=True)]
    if isinstance(value, dict):
        return {
            key: type(value[key]) if key.startswith("modelled") else counts(value[key], stored[key]) for key in stored
        }
    return value


def test_a_stored_profile_opens_whole():
    [entry] = json.loads((STORED / "profile.json").read_text())["kernels"]
    found = Profile.from_json(entry)
    assert (found.kernel, found.gm_bytes, found.bytes_used("ub"), len(found.cores)) == ("copy_rows", 192, 32, 3)
    assert found.causes() == [(("copy_rows.ir", 8), ["load"], 1.0)]
    assert (found.events, found.events_dropped) == ([], 6)


def test_a_new_profile_has_the_fields_and_counts_of_the_stored_one():
    operator = from_cycle_model(profile(build().artifact, (ROWS, torch.zeros(4, 8), 3, 1)))
    operator.calls[Origin()] = 1
    new = profile_file.to_json(Run(find_chip("Ascend910B1"), [operator], 0))["kernels"]
    stored = json.loads((STORED / "profile.json").read_text())["kernels"]
    assert counts(new, stored) == counts(stored, stored)


def test_a_stored_profile_is_a_run_with_the_times_that_it_had():
    [entry] = json.loads((STORED / "profile.json").read_text())["kernels"]
    run = profile_file.read(STORED)
    assert run.kernels() == [("copy_rows", Profile.from_json(entry), 1)]
    assert (run.chip.name, run.modelled_us, run.peak_memory_bytes) == ("Ascend910B1", entry["modelled_us"], None)


def test_a_stored_file_of_findings_is_added_to(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_FINDINGS", shutil.copy(STORED / "findings.json", tmp_path))
    monkeypatch.setenv("NPU_SANITIZE", "1")
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    build().launch(ROWS, torch.zeros(4, 8), 2, 0)
    [new], [stored] = (json.loads((folder / "findings.json").read_text()) for folder in (tmp_path, STORED))
    assert new == stored | {"count": 3 + 2}


@pytest.fixture
def record(tmp_path, monkeypatch):
    """The stored record of writers, as the only one that is known."""
    monkeypatch.setattr(record_files, "_folder", lambda: tmp_path)
    monkeypatch.setattr(records._recent, "by_key", {})
    [stored] = (STORED / "writers").iterdir()
    return Path(shutil.copy(stored, tmp_path))


def stored_writers():
    return sanitizer.writers_of(torch.cat([ROWS[:3], torch.zeros(1, 8)]))


def test_a_stored_record_of_writers_is_found_by_the_values_of_its_output(record):
    writers = stored_writers()
    assert (writers.kernel, writers.parameter, writers.at(24)) == ("copy_rows", "y", None)
    writer = writers.at(9)
    assert (writer.core, writer.op, str(writer.location)) == ("vector core 1", "store", "copy_rows.ir:11")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data[:-8] + b"\7" * 8,
        lambda data: data.replace(b'n\\": 1,', b'n\\": 2,', 1),
    ],
    ids=["cut off", "unknown step", "other version"],
)
def test_a_record_of_writers_that_cannot_be_used_counts_as_missing(record, damage):
    record.write_bytes(damage(record.read_bytes()))
    assert stored_writers() is None
