import runpy
from pathlib import Path


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate_settings.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run `make docs`"
