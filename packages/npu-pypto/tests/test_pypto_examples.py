import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "pypto"


@pytest.mark.parametrize("mode", ["fast", "step"])
@pytest.mark.parametrize("name", ["add", "softmax", "matmul", "matmul_softmax"])
def test_example_matches_torch_on_one_block_and_on_many(name, mode, monkeypatch, capsys):
    monkeypatch.setenv("NPU_SIM_MODE", mode)
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    for block_dim in (1, 7, 40):
        main(block_dim)  # It compares with torch.
        assert f"on {block_dim} blocks match" in capsys.readouterr().out
