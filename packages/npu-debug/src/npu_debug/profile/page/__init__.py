"""`report.html`: one file that holds its style, its scripts and its data, and so needs no network."""

from __future__ import annotations

import json
from pathlib import Path
from string import Template

from npu_debug.profile.comparison import Comparison
from npu_debug.profile.page.data import page_data
from npu_debug.profile.run import Run

_FOLDER = Path(__file__).parent
_SCRIPTS = "elements format table breakdown changes roofline source zoom timeline memory details main"
"""They share one scope, and the last one starts the page."""


def page(run: Run, title: str, comparison: Comparison | None) -> str:
    # With no `<` in it, no name or source line can end the element that holds the data.
    data = json.dumps(page_data(run, title, comparison), separators=(",", ":")).replace("<", "\\u003c")
    scripts = "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS.split())
    styles = "\n".join(_read(f"styles/{name}.css") for name in ("page", "tables", "charts"))
    return Template(_read("report.html")).substitute(styles=styles, data=data, scripts=scripts)


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
