import pickle

from npu_core.diagnostics import Diagnostic, Location, Related
from npu_core.errors import CacheError, MemoryOverflowError


def test_a_diagnostic_shows_each_line_with_a_caret_that_counts_wide_characters(tmp_path):
    file = tmp_path / "a.py"
    file.write_text("和 = add(x)\nkernel()\n", encoding="utf-8")
    location = Location(str(file), 1, 4, caller=Location(str(file), 2))
    assert Diagnostic("KIND", "wrong", hint="mend it", location=location).render().splitlines() == [
        "error[KIND]: wrong",
        f"  --> {file}:1",
        "    1 | 和 = add(x)",
        "      |      ^",
        f"  --> {file}:2: called from here",
        "    2 | kernel()",
        "  hint: mend it",
    ]


def test_the_json_form_has_the_documented_fields():
    related = (Related("written here", Location("b.py", 9)),)
    assert Diagnostic("RACE", "a race", location=Location("a.py", 3), related=related).to_json() == {
        "kind": "RACE",
        "severity": "error",
        "message": "a race",
        "hint": "",
        "file": "a.py",
        "line": 3,
        "related": [{"message": "written here", "file": "b.py", "line": 9}],
    }


def test_an_error_keeps_its_first_location():
    error = CacheError("full").at(Location("inner.py", 1)).at(Location("outer.py", 2))
    assert str(error) == "error[CACHE]: full\n  --> inner.py:1"


def test_an_error_survives_the_way_to_another_process():
    error = MemoryOverflowError("too big", needed=9, available=8, hint="shrink", location=Location("a.py", 1))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.diagnostic, copy.needed) == (MemoryOverflowError, error.diagnostic, 9)
