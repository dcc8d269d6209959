"""A port as it is for each outcome of its compile-time conditions.

Such a condition is often tested in several places. What is known of the lifetimes of values is much sharper if each
test is taken to have the same outcome, as it must.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.symbolic.meta import is_python
from npu_tilelang_migrate.migrate.transform import nodes

_MOST_CONDITIONS = 3


def cases(block: m.Block) -> Iterator[m.Block]:
    """The block for each outcome of the conditions that it tests most often. Its instructions stay the same objects."""
    tests = collections.Counter(branch.condition for branch in m.find(block, m.If) if is_python(branch.condition))
    tests.update(test for loop in m.find(block, Serial) if (test := _repeats(loop)) in tests)
    repeated = [test for test, count in tests.most_common(_MOST_CONDITIONS) if count > 1]
    for outcomes in itertools.product((True, False), repeat=len(repeated)):
        yield nodes.each_statement(block, functools.partial(_decided, dict(zip(repeated, outcomes, strict=True))))


def _repeats(loop: Serial) -> m.Expr:
    return m.Op("gt", (loop.extent, 1), m.BOOL)


def _decided(holds: Mapping[m.Expr, bool], step: m.Statement) -> m.Statement | m.Block:
    if isinstance(step, m.If) and step.condition in holds:
        return step.body if holds[step.condition] else step.otherwise
    if isinstance(step, Serial) and holds.get(_repeats(step)) is False:
        return m.If(m.Op("gt", (step.extent, 0), m.BOOL), step.body)
    return step
