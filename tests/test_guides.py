"""The guides' examples run as they stand. Those of the plugin guide are examples/plugin, which has its own test."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GUIDES = ("torch-compile", "pypto", "tilelang", "device", "ir")


def npu(*arguments, folder):
    return subprocess.run([sys.executable, "-m", "npu_core", *arguments], cwd=folder, capture_output=True, text=True)


def test_each_guides_first_example_runs(tmp_path):
    for guide in GUIDES:
        text = (ROOT / "docs" / f"{guide}.md").read_text(encoding="utf-8")
        (tmp_path / f"{guide}.example").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    runner = "import runpy, sys\nfor name in sys.argv[1:]:\n    runpy.run_path(f'{name}.example'); print('ran', name)"
    (tmp_path / "all.py").write_text(runner)
    result = npu("run", "all.py", *GUIDES, folder=tmp_path)
    assert tuple(re.findall(r"^ran (.*)", result.stdout, re.MULTILINE)) == GUIDES, result.stderr


def test_the_finding_in_the_readmes_is_a_real_one(tmp_path):
    result = npu("run", "--sanitize", ROOT / "examples" / "race.py", folder=tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    for readme in ("README.md", "README.zh.md"):
        shown = re.search(r"--sanitize examples/race.py\n(.*?)```", (ROOT / readme).read_text("utf-8"), re.DOTALL)[1]
        assert shown in result.stderr.replace(f"{ROOT}/", "")
