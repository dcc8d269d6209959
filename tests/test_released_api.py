"""A program that was written against the last release still finds each name, and each of its calls still binds."""

import json
import runpy
from pathlib import Path

import pytest

API = runpy.run_path(str(Path(__file__).with_name("released_api.py")))


def takes_the_calls_of(now, released):
    def positional(signature):
        return [word.rstrip("?") for word in signature.split() if word[0] not in ":*"]

    def named(signature, required=False):
        return {word.strip(":?") for word in signature.split() if not (required and (word[-1] == "?" or "*" in word))}

    in_place = positional(now)[: len(positional(released))] == positional(released)
    return in_place and named(released) <= named(now) and named(now, True) <= named(released, True)


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("a b? :c?", True),
        ("a? b? d? :c? :e? **more", True),
        ("a b? c?", True),
        ("b? a? :c?", False),
        ("a b :c?", False),
        ("a b?", False),
        ("a :b? :c?", False),
        ("a b? :c? :d", False),
    ],
)
def test_a_signature_may_only_grow(now, kept):
    assert takes_the_calls_of(now, "a b? :c?") == kept


def test_nothing_that_was_released_is_gone():
    released, now = json.loads(API["RECORD"].read_text()), API["surface"]()
    assert released.keys() - now.keys() == set()
    assert {name: now[name] for name in released if not takes_the_calls_of(now[name], released[name])} == {}
