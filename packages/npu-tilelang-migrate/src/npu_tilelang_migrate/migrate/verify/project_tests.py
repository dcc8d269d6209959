"""Runs a few of a project's tests under pytest, at small sizes, for the launches that they make.

Only a test knows how to make a kernel's settings, its strided views and indices that agree with each other. But tests
for a GPU come by the thousand, with sizes that a simulator needs minutes for. So each test function runs with a few of
its sets of parameters, and their large integers are cut down. Whether a test passes is of no concern here.
"""

from __future__ import annotations

import collections
import math
import random
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.modules import describe
from npu_tilelang_migrate.migrate.verify.recorder import Recorder

_OPTIONS = (
    "-q",
    "--tb=no",
    "--assert=plain",
    "-o",
    "addopts=",
    "-W",
    "ignore",
    "-pno:cacheprovider",
    "-pno:faulthandler",
)
"""The project's own options may spread tests over processes. pytest's faulthandler would cancel the worker's limit."""
_SMALL_PRODUCT = 1 << 18
"""Parameters whose product is at most this stay as they are."""
_UNIT = 128
"""A size keeps its remainder by this, so that it is still a multiple of the usual blocks, or still ragged."""
_PATIENCE = 3
"""How many functions in a row may bring no new case before the rest of a file is left out."""


def run(path: Path, recorder: Recorder, is_thorough: bool) -> str:
    """Returns why pytest could not collect the file, if it could not."""
    sampler = _Sampler(recorder, is_thorough)
    code = pytest.main([str(path), *_OPTIONS], plugins=[sampler])
    is_unusable = code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR) and not sampler.has_run
    return sampler.obstacle or ("pytest cannot load its configuration or its `conftest.py`" if is_unusable else "")


def scaled_down(parameters: dict[str, Any], keeps_last: bool) -> dict[str, Any]:
    """The last large integer is usually the length of a row. With `keeps_last` it stays, so long rows are tried too."""
    if _product(parameters) <= _SMALL_PRODUCT:
        return parameters
    left = sum(map(_is_large, values.leaves_in(parameters)))

    def scale(leaf: Any) -> Any:
        nonlocal left
        left -= _is_large(leaf)
        return leaf % _UNIT + _UNIT if _is_large(leaf) and (left or not keeps_last) else leaf

    scaled: dict[str, Any] = values.map_leaves(parameters, scale)
    return scaled


def _is_large(value: object) -> bool:
    return type(value) is int and value > 2 * _UNIT


def _product(parameters: dict[str, Any]) -> int:
    return math.prod(leaf for leaf in values.leaves_in(parameters) if type(leaf) is int and leaf > 0)


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _function(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]


class _Sampler:
    """A plugin that chooses the tests, and skips those that are unlikely to bring a new case."""

    def __init__(self, recorder: Recorder, is_thorough: bool) -> None:
        self._recorder, self._is_thorough = recorder, is_thorough
        self._misses: collections.Counter[str] = collections.Counter()
        self._fruitless: set[str] = set()
        """The functions that have run since the last new case."""
        self.obstacle, self.has_run = "", False

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo is not None:
            self.obstacle = describe(call.excinfo.value.__cause__ or call.excinfo.value)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        functions: dict[str, list[pytest.Item]] = {}
        for item in items:
            if item.get_closest_marker("skip") is None:
                functions.setdefault(_function(item), []).append(item)
        items[:] = [item for group in functions.values() for item in self._sample(group)]

    def _sample(self, group: list[pytest.Item]) -> list[pytest.Item]:
        """The smallest set of parameters, the largest, and some others for their flags and dtypes."""
        smallest, *others = sorted(group, key=lambda item: _product(_parameters(item)))
        largest = [others.pop()] if others else []
        chosen = [smallest, *largest, *random.Random(0).sample(others, min(len(others), 6 if self._is_thorough else 2))]
        for item in chosen:
            _parameters(item).update(scaled_down(_parameters(item), keeps_last=item in largest))
        return chosen

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        is_spent = self._misses[_function(item)] >= 2 or len(self._fruitless - {_function(item)}) >= _PATIENCE
        if is_spent and not self._is_thorough:
            pytest.skip("it is unlikely to bring a new case")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        kept, launches, self.has_run = self._recorder.kept, len(self._recorder.launched), True
        with self._recorder.one_test():
            yield
        if self._recorder.kept > kept:
            self._fruitless.clear()
        else:  # One that launched nothing may only have disliked its new sizes, so it gets another try.
            self._misses[_function(item)] += 2 if len(self._recorder.launched) > launches else 1
            self._fruitless.add(_function(item))
