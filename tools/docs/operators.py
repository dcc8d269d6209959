"""Writes operators.md from the declarations of the simulated device's operators."""

import inspect
import itertools
import textwrap
from pathlib import Path

from npu_core.device.operators import Operator
from npu_core.device.operators.table import built_in_operators

PAGE = Path(__file__).parents[2] / "docs/reference/operators.md"
HEAD = """\
<!-- Generated from the declarations by `make docs`. -->
# Operators of torch_npu

The simulated device offers each of these as `torch_npu.NAME` and in `torch.ops`, with torch_npu's schema. The
[guide](../guides/device.md#operators) says what they have in common. "Fuses" means that `torch.compile` fuses the
operator with its neighbours if it can lower all of its formula.

| Operator | What it computes | Gradients | Fuses |
|---|---|---|---|
"""


def short_name(declared: Operator) -> str:
    return declared.parsed.name.partition("::")[2]


def row(declared: Operator) -> str:
    name, summary = short_name(declared), (inspect.getdoc(declared.formula) or "").partition("\n")[0]
    if not summary:
        raise ValueError(f"{declared.name} has no docstring")
    gradients = ", ".join(f"`{argument}`" for argument in declared.gradients)
    if declared.composite:
        gradients = "those of its parts"
    return f"| [`{name}`](#{name}) | {summary} | {gradients} | {'yes' if declared.fuses else ''} |\n"


def section(overloads: list[Operator]) -> str:
    schemas = (
        textwrap.fill(str(one.parsed), 116, subsequent_indent="    ", break_on_hyphens=False) for one in overloads
    )
    texts = dict.fromkeys(filter(None, (inspect.getdoc(one.formula) for one in overloads)))
    return "\n\n".join((f"\n## {short_name(overloads[0])}", "\n".join(("```text", *schemas, "```")), *texts)) + "\n"


def render() -> str:
    public = {declared.name: declared for declared in built_in_operators() if declared.is_public}
    ordered = sorted(public.values(), key=lambda declared: (short_name(declared).lstrip("_"), declared.name))
    groups = [list(overloads) for _, overloads in itertools.groupby(ordered, short_name)]
    return HEAD + "".join(row(overloads[0]) for overloads in groups) + "".join(map(section, groups))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
