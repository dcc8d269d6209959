"""`report.html` in chromium. The reports come from `npu profile`, and each test leaves a screenshot."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.browser]
ROOT = Path(__file__).parents[2]
ODD = "</script><img src=x onerror=alert(1)><!-- \"引号\" '单' &amp;"
ODD_SCRIPT = f"""\
import torch
import pypto_pro.language as pl
from torch import nn

@pl.jit()
def 加倍(x: pl.Tensor[[1, 64], pl.DT_FP32]):
    块 = pl.make_tile(pl.TileType(shape=[1, 64], dtype=pl.DT_FP32), addr=0)
    with pl.section_vector():
        pl.load(块, x, [0, 0])  # {ODD}

x = torch.ones(1, 64).npu()
加倍(x)
model = nn.Sequential()
model.add_module({ODD!r}, nn.Tanh())
model(x)  # {ODD}
"""


def npu_profile(output, *arguments):
    command = [sys.executable, "-m", "npu_core", "profile", "-o", output, *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return output


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    return npu_profile(tmp_path_factory.mktemp("softmax"), "examples/pypto/softmax.py")


@pytest.fixture(scope="module")
def eager(tmp_path_factory, compiled):
    return npu_profile(tmp_path_factory.mktemp("eager"), "--against", compiled, "examples/models/transformer.py")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return npu_profile(tmp_path_factory.mktemp("compiled"), "examples/models/transformer.py", "--compile")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or pytest.fail("these tests need chromium: apt-get install chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy of a report, alone in its folder and offline. An error, a dialog or a request fails the test."""
    page = browser.new_page(viewport={"width": 1360, "height": 800}, offline=True)
    trouble, address = [], (tmp_path / "report.html").as_uri()
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))

    def open_report(folder):
        shutil.copy(folder / "report.html", tmp_path)
        page.goto(address)
        page.wait_for_selector("#roofline svg")
        return page

    yield open_report
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    text = page.inner_text("body")
    page.close()
    assert trouble == [] and not re.search(r"\b(NaN|undefined|null|Infinity)\b", text)
    assert text.count("measured") == text.count("modelled, not measured") == 1


def stored(folder):
    return json.loads((folder / "profile.json").read_text())


def microseconds(text):
    number, unit = text.split()[:2]
    return float(number) * {"ns": 1e-3, "µs": 1, "ms": 1e3}[unit]


def rows(page, within="#breakdown"):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{within} tbody tr").evaluate_all(cells)


def tooltip_of(page, target):
    target.hover()
    return page.inner_text("#tooltip")


def test_each_line_of_a_kernel_has_its_modelled_time(visit, softmax):
    [kernel], page = stored(softmax)["kernels"], visit(softmax)
    assert microseconds(page.inner_text("#totals .figure")) == pytest.approx(kernel["modelled_us"], rel=0.01)
    times = {text.strip(): time for time, _, _, text in (row for row in rows(page, ".source") if len(row) == 4) if time}
    cycles = {step["op"]: step["modelled_cycles"] for step in kernel["steps"]}
    ratio = microseconds(times["pl.expand_div(out, out, column)"]) / microseconds(times["pl.exp(out, out)"])
    assert len(times) == 7 and ratio == pytest.approx(cycles["div"] / cycles["exp"], rel=0.02)


def test_a_wait_names_what_it_waits_for_and_the_timeline_zooms(visit, softmax):
    page = visit(softmax)
    said = tooltip_of(page, page.locator("rect.wait.pipe-MTE2").first)
    assert (
        said.startswith("V waits for load at softmax.py:38\nwhich runs on vector core")
        and page.locator(".arrow").count()
    )
    whole = page.locator("rect.work").count()
    page.get_by_role("button", name="Zoom in").click()
    assert 0 < page.locator("rect.work").count() < whole / 2
    page.get_by_role("button", name="Fit").click()
    assert page.locator("rect.work").count() == whole


def test_a_tile_shows_its_addresses_and_its_lifetime(visit, softmax):
    page = visit(softmax)
    said = tooltip_of(page, page.locator("rect.tile").last)
    assert said == "column\n0x28000 – 0x28020, 32 B\nreduce_max at softmax.py:14 → div at softmax.py:18"  # noqa: RUF001


def test_the_theme_follows_the_system_and_the_button_and_nothing_overflows_a_phone(visit, softmax):
    page = visit(softmax)

    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light / dark").click()
    assert not is_dark()
    page.set_viewport_size({"width": 420, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_an_eager_model_has_a_row_for_each_operator_and_a_tree_of_modules(visit, eager):
    run, page = stored(eager), visit(eager)
    page.get_by_role("tab", name="Operators").click()
    assert [row[1] for row in rows(page)] == ["roofline"] * len(run["operators"])
    page.get_by_role("button", name="Calls").click()
    counts = [sum(call["count"] for call in operator["calls"]) for operator in run["operators"]]
    assert [int(row[3]) for row in rows(page)] == sorted(counts, reverse=True)
    page.get_by_role("tab", name="Modules").click()
    layers = [row for row in rows(page) if re.fullmatch(r"blocks\.\d+", row[0])]
    [whole] = (row for row in rows(page) if row[0] == "blocks")
    assert len(layers) == 12
    assert sum(microseconds(row[2]) for row in layers) == pytest.approx(microseconds(whole[2]), rel=0.02)


def test_a_comparison_opens_first_and_says_that_the_estimates_differ(visit, eager, compiled):
    page = visit(eager)
    assert "favours the run with more eager operators" in page.inner_text("#breakdown")
    times = [*map(microseconds, rows(page)[0][3].split(" → "))]
    assert times == pytest.approx([stored(run)["modelled_us"] for run in (compiled, eager)], rel=0.01)


def test_every_operator_of_a_compiled_model_opens_and_the_page_is_small(visit, compiled, tmp_path):
    run, page = stored(compiled), visit(compiled)
    assert (compiled / "report.html").stat().st_size < 500_000
    page.get_by_role("tab", name="Fallbacks").click()
    assert len(rows(page)) == 2 and all("attention has no lowering" in row[0] for row in rows(page))
    page.get_by_role("tab", name="Operators").click()
    titles, timelines, warnings = set(), 0, []
    for row in reversed(page.locator("#breakdown tbody tr").all()):
        row.dispatch_event("click")
        page.wait_for_function("() => !document.querySelector('.chart:empty')")
        titles.add(page.inner_text("h2 code"))
        timelines += page.locator("[aria-label=Timeline]").count()
        warnings.append(page.locator("#details .warning").all_inner_texts())
        assert "NaN" not in page.inner_html("#details")
    assert (len(titles), timelines) == (len(run["operators"]), len(run["kernels"]))
    unchecked = ["; ".join(kernel["unchecked"]) + "." for kernel in run["kernels"] if kernel["unchecked"]]
    assert [text.partition(": ")[2] for [text] in filter(None, reversed(warnings))] == unchecked != []
    bottom = page.locator("[aria-label=Timeline]").evaluate("chart => chart.getBoundingClientRect().bottom + scrollY")
    page.screenshot(
        path=tmp_path / "readme.png", full_page=True, clip={"x": 0, "y": 0, "width": 1360, "height": bottom}
    )


def test_names_and_source_stay_text(visit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    (script := folder / "<b>'脚本\".py").write_text(ODD_SCRIPT, "utf-8")
    page = visit(npu_profile(folder, script))
    page.locator("#breakdown tr", has_text="加倍").click()
    source = page.inner_text(".source")
    assert f"pl.load(块, x, [0, 0])  # {ODD}" in source and script.name in source
    assert tooltip_of(page, page.locator("rect.tile")).startswith("块\n")
    for tab, text in (("Modules", ODD), ("Lines", f"model(x)  # {ODD}")):
        page.get_by_role("tab", name=tab).click()
        assert any(row[0].endswith(text) for row in rows(page))
    assert page.locator("img").count() == 0
