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
    prose = {page: re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", prose[page])]
    assert len(links) > len(PAGES)
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def kinds_in_the_source():
    """Each constant that is given as a `kind`, or as the kind of a diagnostic, a warning or a native fault."""
    python = r'(?:\bkind(?:: \S+)? ?= ?|\b(?:Diagnostic|warn)\(\s*)"([A-Z][A-Z_]+)"(?! if )'
    native = r'(?<!#define )(?<!extern )[(,?:]\s*"([A-Z]+(?:_[A-Z]+)+|DEADLOCK|TIMEOUT|TRAP)"'
    patterns = {".py": python, ".h": native, ".cpp": native}
    files = [path for path in ROOT.glob("packages/*/src/**/*") if path.suffix in patterns]
    return {kind for path in files for kind in re.findall(patterns[path.suffix], path.read_text())}


def test_every_kind_of_diagnostic_has_an_entry_that_the_reference_leads_to():
    reference = ROOT / "docs" / "diagnostics.md"
    pages = [reference, *(ROOT / "docs" / name for name in re.findall(r"\]\(([\w-]+\.md)", reference.read_text()))]
    heads = [head for page in pages for head in re.findall(r"^(?:#+ .*|\| [^|]*)", page.read_text(), re.MULTILINE)]
    kinds = kinds_in_the_source()
    assert {"BAD_SETTING", "DUMP_MISSING", "PL_SHAPE", "PIPE_RACE", "BAD_LOOP", "GPU_LAUNCH"} <= kinds
    assert sorted(kinds - set(re.findall(r"\b[A-Z_]+\b", " ".join(heads)))) == []
