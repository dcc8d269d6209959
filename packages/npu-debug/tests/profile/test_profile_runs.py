"""Names, groups, comparisons and files of whole runs."""

import json
import re
from collections import Counter

import pytest

from npu_core.chips import find_chip
from npu_core.errors import NpuError
from npu_core.profiling.origins import Origin
from npu_debug.profile import files, groups, stored, summary
from npu_debug.profile.comparison import compare
from npu_debug.profile.run import Estimate, Operator, Run

ODD = "</script><!-- \"引号' $data \u2028\udcff"


def operator(name, microseconds=1.0, arguments="", calls=(("", 1),), estimate=Estimate.ROOFLINE):
    origins = Counter({Origin(module, "model.py", 3): count for module, count in calls})
    return Operator(name, arguments, estimate, microseconds, "GM", 100, calls=origins)


def run_of(*operators, chip="950"):
    return Run(find_chip(chip), list(operators), 1024)


def test_labels_are_short_distinct_and_numbered_in_the_order_of_first_calls():
    names = [f"fused_{'a' * 32}", f"fused_{'b' * 32}", "x" * 80 + "1", "x" * 80 + "2", "add"]
    run = run_of(*(operator(name, time) for time, name in enumerate(names)))
    cut = "x" * 47 + "..."
    assert [label for label, _ in run.by_time()] == ["add", f"{cut} #2", f"{cut} #1", "fused #2", "fused #1"]


def test_a_module_holds_the_time_of_its_children_and_stands_before_them():
    run = run_of(operator("a", 1, calls=[("M.blocks.0.up", 1), ("M.blocks.1.up", 2), ("M.head", 4), ("", 1)]))
    times = [(".".join(path), group.total_us) for path, group in groups.by_module(run, merge_layers=True).items()]
    assert times == [("M", 7), ("M.head", 4), ("M.blocks[*]", 3), ("M.blocks[*].up", 3), ("(outside modules)", 1)]


def test_a_comparison_lists_what_changed_by_how_much_it_did(capsys):
    before = run_of(operator("same"), operator("tuned", 8, "64"), operator("gone", 2), operator("mm", 1, "a"))
    after = run_of(operator("same"), operator("tuned", 2, "128"), operator("new", 3), operator("mm", 1, "a", [("", 2)]))
    comparison = compare(before, after, "out")
    changes = [(change.name, change.gained_us) for change in comparison.operators]
    assert changes == [("tuned", -6), ("new", 3), ("earlier gone", -2), ("mm", 1)] and not comparison.notes
    summary.print_comparison(comparison)
    assert re.search(r"^Total +12.0 -> 8.0 +-33.3% +4 -> 5 +400 B -> 500 B$", capsys.readouterr().out, re.MULTILINE)


def test_a_comparison_says_what_makes_the_runs_unlike():
    compiled = run_of(operator("fused", estimate=Estimate.CYCLE_MODEL), chip="910B1")
    chips, estimates = compare(run_of(operator("add")), compiled, "out").notes
    assert "Ascend910B1" in chips and "100% of the earlier time and 0% of this one" in estimates


def test_a_run_is_read_as_it_was_written_and_the_page_holds_its_names_as_data(tmp_path):
    run = run_of(operator(ODD, 1.5, ODD, [(ODD, 2)]))
    files.write(run, tmp_path, ODD)
    assert stored.read(tmp_path) == stored.read(tmp_path / "profile.json") == run
    page = (tmp_path / "report.html").read_text("utf-8")
    data = json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page)[1])
    assert data["title"] == data["operators"][0]["name"] == data["modules"][0]["path"][0] == ODD
    assert page.count("</script>") == 2 and "<!--" not in page


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot be read: No such file"),
        ('{"version": 3}', "has version 3, and this release reads up to version 2"),
        ('{"version": 2, "kern', "is not a whole profile"),
        ('{"version": 2}', "is not a whole profile"),
        ("[]", "is not a whole profile"),
    ],
)
def test_a_folder_without_a_profile_that_can_be_read_is_refused_by_name(tmp_path, text, complaint):
    if text is not None:
        (tmp_path / "profile.json").write_text(text)
    with pytest.raises(NpuError, match=f"profile.json {complaint}"):
        stored.read(tmp_path)
