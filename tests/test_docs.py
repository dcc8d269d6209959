import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("generator", sorted(ROOT.glob("docs/generate_*.py")), ids=lambda path: path.stem)
def test_a_generated_page_is_current(generator):
    names = runpy.run_path(str(generator))
    assert names["PAGE"].read_text(encoding="utf-8") == names["render"](), "run `make docs`"


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())]
    assert len(links) > len(PAGES)
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
