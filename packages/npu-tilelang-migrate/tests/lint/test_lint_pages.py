"""The examples on the rules' pages do what the pages say."""

import re

import pytest

from npu_tilelang_migrate.lint import catalog
from npu_tilelang_migrate.lint.engine import lint_text

RULES = list(catalog.built_in())
EXAMPLES = {rule: re.findall(r"```python\n(.*?)\n```", rule.explanation, re.DOTALL) for rule in RULES}
PAIRED = [rule for rule, examples in EXAMPLES.items() if len(examples) == 2]
SIGMOID = "T.copy(X[row, col], x, size=[rows, cols])\nT.vsigmoid(x, y)\nT.copy(y, Y[row, col], size=[rows, cols])"
HOST = "M, N = 100, 200\nkernel = build(M, N)\ninputs, outputs = torch.randn(M, N), torch.empty(M, N)\n"


@pytest.fixture
def script(complete):
    def place(example, rule):
        """Put an example where its first words say that it belongs."""
        if example.startswith("X:"):
            return complete(X=example)
        if example.startswith("@"):
            return complete(SIGMOID, jit=example)
        if example.startswith(("inputs", "kernel", "torch")):
            return complete(SIGMOID, host=f"{HOST}{example}\nkernel(inputs, outputs)")
        if "T.Kernel" in example:
            return complete(launch=example)
        return complete(example, atree=rule.dialects == ("atree",))

    return place


@pytest.mark.parametrize("rule", PAIRED, ids=lambda rule: rule.code)
def test_the_wrong_example_is_found_at_its_line(rule, script):
    example = EXAMPLES[rule][0]
    text = script(example, rule)
    findings = lint_text(text)
    lines = [text.splitlines()[one.location.line - 1].strip(" ,") for one in findings if one.kind == rule.code]
    assert lines
    assert set(lines) <= {line.strip(" ,") for line in example.splitlines()}
    assert [one.kind for one in findings if one.severity != "warning" and one.kind != rule.code] == []


@pytest.mark.parametrize("rule", PAIRED, ids=lambda rule: rule.code)
def test_the_right_example_is_not(rule, script):
    findings = lint_text(script(EXAMPLES[rule][1], rule))
    assert [one.render() for one in findings if one.severity != "warning" or one.kind == rule.code] == []


@pytest.mark.parametrize("rule", [rule for rule in PAIRED if rule.has_fix], ids=lambda rule: rule.code)
def test_a_fix_leaves_no_new_error(rule, script, found, fixed):
    text = script(EXAMPLES[rule][0], rule)
    before, after = found(text), found(fixed(text))
    assert {code for code in after if code.endswith("e")} <= set(before)
    if rule.code != "NPU503":  # Its example needs a person: the index would change its meaning.
        assert sum(rule.code in code for code in after) < sum(rule.code in code for code in before)


def test_codes_never_change():
    groups = {0: 5, 1: 8, 2: 6, 3: 10, 4: 13, 5: 17}
    codes = {f"NPU{group}{number:02}" for group, count in groups.items() for number in range(1, count + 1)}
    assert sorted(rule.code for rule in RULES) == sorted(codes)
