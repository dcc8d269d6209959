"""A dump is whole or absent, and never costs an earlier one."""

import random
import shutil

import pytest
import torch
from bad_day import build, in_child, killed_at_each_step, operands, room_for

from npu_core import dumps
from npu_core.errors import AICError


def crash(root):
    """A function that writes the dump of a real fault."""
    compiled, x = build(), torch.arange(4096.0)
    arguments = x, operands()[1], 64
    launch = dumps.Launch(compiled.artifact.kernel, arguments, ["x"])
    with pytest.raises(AICError) as caught:
        compiled.launch(*arguments)
    return lambda: dumps.write(root, launch, compiled.artifact, dumps.Fault.of(caught.value))


def whole_dumps(root):
    found = [dumps.read(folder / "dump.json") for folder in dumps.find(root)]
    assert all(dump.arguments()[0].tolist() == list(range(4096)) and not dump.warnings for dump in found)
    return len(found)


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_dump(tmp_path):
    root = tmp_path / "crashes"
    write = crash(root)
    for earlier in (0, 1):
        shutil.rmtree(root, ignore_errors=True)
        kept = earlier and write()
        for _ in killed_at_each_step(write, root):
            assert whole_dumps(root) in (earlier, earlier + 1)
            before = whole_dumps(root)
            write()
            assert whole_dumps(root) == before + 1
            assert list(root.rglob(".unfinished-*/*")) == []
            for folder in [*root.rglob(".unfinished-*"), *dumps.find(root)]:
                if folder != kept:
                    shutil.rmtree(folder)


def test_a_full_disk_is_one_message_and_keeps_earlier_dumps(tmp_path):
    root = tmp_path / "crashes"
    write = crash(root)
    largest = max(file.stat().st_size for file in write().iterdir())

    def starve(room):
        with room_for(room), pytest.raises(dumps.DumpError, match=r"DUMP_NOT_WRITTEN.*File too large"):
            write()

    for room in (0, *random.Random(0).sample(range(largest), 5), largest - 1):
        in_child(starve, room)
        assert whole_dumps(root) == 1
        assert list(root.rglob(".*")) == []
