"""A damaged dump opens, or is refused with a diagnostic. Hashes stop accidents, so these tests also forge them."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core import dumps
from npu_core.dumps.records import seal
from npu_core.errors import NpuError
from npu_debug.dump.summary import summarise

STORED = Path(__file__).parents[2] / "packages/npu-core/tests/dumps/version_1"
MANIFEST = json.loads((STORED / "dump.json").read_text())
FILES = [name for name in MANIFEST["files"] if (STORED / name).exists()]
ODD = [None, True, 0, -1, 3, 2**40, 10**30, 2.5, float("inf"), "", "x", "../x", "a\0", "\ud800", [], [-1], [[]], {}]


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    """Opens a copy of the stored dump with some files replaced, and gives what `npu dump` prints, or the error."""
    folder = tmp_path_factory.mktemp("dump") / "0"

    def run(files):
        shutil.copytree(STORED, folder, dirs_exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        try:
            dump = dumps.read(folder)
            dump.kernel()
            return summarise(dump)
        except NpuError as error:
            return error

    return run


def sealed(manifest):
    return json.dumps({**manifest, "sha256": seal(manifest)}).encode()


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def damaged_bytes(name, random):
    content = bytearray((STORED / name).read_bytes())
    at = random.randrange(min(len(content), random.choice([200, len(content)])))
    if random.random() < 0.3:
        return bytes(content[:at])
    content[at] ^= 1 << random.randrange(8)
    return bytes(content)


def test_the_undamaged_dump_opens(show):
    assert "copy_rows" in show({"dump.json": sealed(MANIFEST)})


@pytest.mark.fuzz
@settings(deadline=None)
@given(name=st.sampled_from(["dump.json", *FILES]), random=st.randoms(use_true_random=True))
def test_a_flipped_bit_or_a_cut_is_refused_or_changes_nothing(show, name, random):
    outcome = show({name: damaged_bytes(name, random)})
    assert isinstance(outcome, dumps.DumpError) or outcome == show({})


@pytest.mark.fuzz
@settings(deadline=None)
@given(name=st.sampled_from(FILES), random=st.randoms(use_true_random=True))
def test_a_damaged_file_under_a_forged_hash(show, name, random):
    content = damaged_bytes(name, random)
    facts = {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    outcome = show({name: content, "dump.json": sealed(MANIFEST | {"files": MANIFEST["files"] | {name: facts}})})
    assert isinstance(outcome, NpuError) or "copy_rows" in outcome


@pytest.mark.fuzz
@settings(deadline=None)
@given(random=st.randoms(use_true_random=True))
def test_an_odd_value_under_a_forged_seal(show, random):
    manifest = json.loads(json.dumps(MANIFEST))
    holder, key = random.choice(list(places(manifest)))
    if random.random() < 0.1:
        del holder[key]
    else:
        holder[key] = random.choice(ODD)
    outcome = show({"dump.json": sealed(manifest)})
    assert isinstance(outcome, NpuError) or "Before the launch:" in outcome
