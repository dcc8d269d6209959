"""Several dumps side by side, and dumps that are not as they were written."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from npu_core import dumps
from npu_core.dumps.records import seal

FILES = ["k_tensors.safetensors", "kernel.ir", "k_launch_args.json", "kernel.cpp", "sources/1_model.py"]


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(path, **options):
    with pytest.raises(dumps.DumpError) as caught:
        dumps.read(path, **options)
    return caught.value.diagnostic


def test_a_later_dump_leaves_the_earlier_alone_and_is_the_one_that_is_read(write, tmp_path, capsys):
    first = write(n=1)
    assert first == tmp_path / "extra-info/data-dump/0"
    before = content(first)
    for n in range(2, 12):
        newest = write(n=n)
    assert newest == first / "dump-11"
    assert before.items() <= content(first).items()
    for path in (tmp_path, tmp_path / "extra-info", first.parent, first):
        assert dumps.read(path).arguments() == [11]
        assert f"newest of 11 dumps, {newest}" in capsys.readouterr().err
    assert dumps.read(first / "dump.json").arguments() == [1]
    assert dumps.read(first / "dump-5").arguments() == [5]


def test_dumps_that_are_written_at_once_do_not_mix(write, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda n: write(x=torch.full((4,), n), n=n), range(8)))
    assert sorted(dumps.find(tmp_path)) == sorted(folders)
    for n, folder in enumerate(folders):
        x, saved = dumps.read(folder / "dump.json").arguments()
        assert (x.tolist(), saved) == ([n] * 4, n)


def test_a_dump_is_chosen_by_kernel_or_by_device(write, tmp_path):
    old = write("old").rename(tmp_path / "extra-info/data-dump/3")
    new = write("new")
    assert dumps.find(tmp_path) == [new, old]
    assert dumps.read(tmp_path, kernel="old").device == 3
    assert dumps.read(tmp_path, device=3).name == "old"
    assert "no dump of kernel `other`" in refusal(tmp_path, kernel="other").message


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_write_that_fails_leaves_nothing(write, tmp_path, earlier):
    for _ in range(earlier):
        write()
    before = content(tmp_path)
    with pytest.raises(dumps.DumpError, match="DUMP_NOT_WRITTEN"):
        write(extra_files={"header.h": tmp_path / "gone.h"})
    assert content(tmp_path) == before
    assert len(dumps.find(tmp_path)) == earlier


@pytest.mark.parametrize("name", [*FILES, "dump.json"])
def test_a_file_that_is_cut_off_is_named(write, name):
    path = write() / name
    path.write_bytes(path.read_bytes()[:-9])
    said = refusal(path.parents[name.count("/")])
    assert said.kind == "DUMP_DAMAGED"
    assert f"{name} is cut off" in said.message


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_was_edited_is_named(write, name):
    folder = write()
    (folder / name).write_bytes((folder / name).read_bytes()[:-1] + b"!")
    assert f"{name} was edited" in refusal(folder).message


@pytest.mark.parametrize("name", ["k_tensors.safetensors", "kernel.ir", "dump.json"])
def test_an_older_dump_is_not_taken_in_place_of_one_that_lacks_a_file(write, tmp_path, name):
    write()
    (write() / name).unlink()
    assert f"dump-2 is damaged: {name} is missing" in refusal(tmp_path).message


def test_what_a_replay_can_do_without_may_be_missing(write, capsys):
    folder = write()
    shutil.rmtree(folder / "sources")
    for path in (folder / "k_launch_args.json", *folder.glob("*.so")):
        path.unlink()
    dump = dumps.read(folder)
    assert (dump.has_launch_args, dump.block_dim, dump.library) == (False, None, None)
    assert dump.source(dump.fault.diagnostic.location.file) == []
    warnings = capsys.readouterr().err
    assert "k_launch_args.json is missing, so a replay uses block_dim 1" in warnings
    assert "lacks call_kernel_" in warnings


def test_sources_that_were_edited_in_the_cache_are_kept_and_pointed_out(write, tmp_path):
    (tmp_path / "built/kernel.cpp").write_text("// mine\n")
    dump = dumps.read(write())
    assert (dump.folder / "kernel.cpp").read_text() == "// mine\n"
    assert "kernel.cpp edited by hand" in dump.warnings[0]


@pytest.mark.parametrize(
    ("change", "sealed", "kind", "words"),
    [
        ({"threads": 77}, False, "DUMP_DAMAGED", "dump.json was edited"),
        ({"version": 99}, False, "DUMP_TOO_NEW", "format version 99"),
        ({"format": "other"}, True, "DUMP_DAMAGED", "not the manifest"),
        ({"args": 5}, True, "DUMP_DAMAGED", "malformed"),
        ({"sources": {"a.py": "../a.py"}}, True, "DUMP_DAMAGED", "outside the dump"),
    ],
)
def test_a_changed_manifest_is_refused(write, change, sealed, kind, words):
    path = write() / "dump.json"
    manifest = json.loads(path.read_text()) | change
    path.write_text(json.dumps(manifest | ({"sha256": seal(manifest)} if sealed else {})))
    said = refusal(path.parent)
    assert said.kind == kind
    assert words in said.message


def test_a_dump_that_cann_wrote_is_refused_by_name_and_ours_stays_apart(write, tmp_path):
    theirs = tmp_path / "extra-info/data-dump/0/exception_info.2.1.20260101120000123"
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(bytes(64))
    for path in (tmp_path, theirs.parent, theirs):
        said = refusal(path)
        assert said.kind == "DUMP_FOREIGN"
        assert f"{theirs.name} belongs to a dump that CANN wrote" in said.message
    assert write() == dumps.read(tmp_path).folder == theirs.with_name("dump-2")


def test_a_path_with_no_dump_says_how_to_get_one(tmp_path):
    assert "ASCEND_WORK_PATH" in refusal(tmp_path).hint
    assert refusal(tmp_path / "typo").message.endswith("does not exist")
