"""Dumps that earlier releases wrote still replay."""

from pathlib import Path

import pytest

from npu_core import dumps
from npu_core.errors import AICError
from npu_debug import replay

STORED = Path(__file__).parents[1] / "packages/npu-core/tests/dumps"


@pytest.mark.parametrize("version", range(1, dumps.VERSION + 1))
def test_a_stored_dump_of_each_version_faults_at_its_line(version):
    dump = dumps.read(STORED / f"version_{version}")
    with pytest.raises(AICError) as caught:
        replay.launch(dump, dump.arguments())
    found, recorded = caught.value.diagnostic, dump.fault.diagnostic
    assert (found.kind, found.location, caught.value.core) == (recorded.kind, recorded.location, dump.fault.core)
