"""`--verify` makes up valid inputs, and counts only comparisons that a wrong port would fail."""

import pytest
import torch

from npu_tilelang_migrate.host import SourceFile, load
from npu_tilelang_migrate.migrate import batch, report
from npu_tilelang_migrate.migrate.jobs import find_jobs
from npu_tilelang_migrate.migrate.outcome import Request
from npu_tilelang_migrate.migrate.verify import ported, values
from npu_tilelang_migrate.migrate.verify.comparison import compare, why_vacuous
from npu_tilelang_migrate.migrate.verify.plan import Case
from npu_tilelang_migrate.migrate.verify.project_tests import scaled_down
from npu_tilelang_migrate.migrate.verify.tensors import Signature

HEAD = "import tilelang\nimport tilelang.language as T\n\n\n"
IN_A_CLASS = """\
class Activation:
    def __init__(self, width, kind):
        assert width % 256 == 0
        self.width, self.kind = width, kind

    @staticmethod
    @tilelang.jit(out_idx=[1])
    def kernel(width, kind, threads):
        assert width % 256 == 0 and kind in ("magnitude",)

        @T.prim_func
        def main(X: T.Tensor((width,), "float32"), Y: T.Tensor((width,), "float32")):
            with T.Kernel(1, threads=threads):
                for i in T.Parallel(width):
                    Y[i] = T.abs(X[i])

        return main
"""


@pytest.fixture
def verify(tmp_path, in_this_process, monkeypatch):
    def run(text, *spoil):
        in_this_process(*spoil or ("", ""))
        (source := tmp_path / "ops.py").write_text(HEAD + text)
        (outcome,) = batch.run(find_jobs([source], None), Request(verify=True))
        return outcome

    monkeypatch.setattr(ported.npuir, "is_installed", lambda: False)
    return run


def test_arguments_are_found_that_pass_the_factorys_asserts(verify):
    assert [verdict.status for verdict in verify(IN_A_CLASS).verdicts.values()] == ["VERIFIED"]


def test_a_port_that_fails_its_own_assert_for_every_input_is_refused(verify):
    outcome = verify(IN_A_CLASS, "assert width % 256 == 0 and", "assert width < 0 and")
    assert [found.kind for found in outcome.diagnostics] == ["NOT_PORTED"]
    assert (outcome.is_written, report.summary([outcome])) == (False, "0 of 1 kernels ported, 1 refused.")


ROWS = """\
@tilelang.jit(out_idx=[1])
def rows(M, N{more}):
    {prelude}

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(M) as r:
            row = T.alloc_fragment((N,), "float32")
            total = T.alloc_fragment((1,), "float32")
            for c in T.Parallel(N):
                row[c] = {value}
            T.reduce_max(row, total, dim=0)
            Y[r] = total[0]

    return main
"""


def rows(value="X[r, c]", more="", prelude="pass"):
    return ROWS.format(value=value, more=more, prelude=prelude)


def test_guessed_sizes_grow_to_fill_more_blocks(verify):
    outcome = verify(rows(), "T.reduce_max", "T.reduce_min")
    assert "for [256, 128] from the signature" in outcome.diagnostics[0].message


def test_sparse_tensors_and_rows_that_do_not_fit_are_tried(verify):
    (verdict,) = verify(rows("T.if_then_else(X[r, c] != 0, 1.0, 0.0)")).verdicts.values()  # Dense rows all give 1.
    assert verdict.lines[1] == "inputs: 1 from the signature, 1 from ragged shapes, 1 from long rows"


@pytest.mark.slow
def test_a_port_is_not_refused_for_a_guess_that_only_its_own_assert_turns_down(verify):
    outcome = verify(rows(prelude="assert N > 0"), "assert N > 0", "assert N > 128")
    assert [verdict.status for verdict in outcome.verdicts.values()] == ["VERIFIED"]
    assert "fails its own assert" in outcome.diagnostics[0].message


@pytest.mark.slow
def test_inputs_whose_last_bit_changes_the_originals_results_neither_fail_nor_verify_a_port_that_differs(verify):
    outcome = verify(rows("X[r, 0] * 1e5 - T.floor(X[r, 0] * 1e5)"), "100000.0", "100001.0")
    assert [verdict.status for verdict in outcome.verdicts.values()] == ["UNVERIFIED"]
    assert "change with the last bit" in outcome.diagnostics[-1].message


@pytest.mark.slow
def test_sizes_that_are_variables_of_the_file_are_cut_down(verify):
    text = "M = N = 8192\n\n\n" + rows().replace("rows(M, N)", "rows()")
    (verdict,) = verify(text).verdicts.values()
    assert "for [509, 509], [509]" in verdict.lines[2]


@pytest.mark.slow
def test_flags_are_found_that_lead_past_an_earlier_return(verify):
    text = rows(more=", has_min, has_max", prelude="if has_min or not has_max:\n        return None")
    assert [verdict.status for verdict in verify(text).verdicts.values()] == ["VERIFIED"]


@pytest.mark.parametrize(
    ("sizes", "is_refused"), [("65536 if wide else 32768", True), ("65536 if wide else 64", False)]
)
def test_tiles_that_fit_on_no_way_through_the_factory_are_refused_at_once(port, sizes, is_refused):
    text = f"""\
@tilelang.jit(out_idx=[1])
def sums(wide):
    n = {sizes}

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            row = T.alloc_shared((n,), "float32")
            T.copy(X, row)
            T.cumsum(row)
            T.copy(row, Y)

    return main
"""
    assert (port(HEAD + text).kernels[0].refusal is not None) == is_refused


def test_integers_stay_within_what_they_index():
    text = """\
@T.prim_func
def main(
    X: T.Tensor((40, 7), "float32"),
    Y: T.Tensor((9,), "float32"),
    pages: T.Tensor((9,), "int32"),
    places: T.Tensor((9,), "int64"),
    ends: T.Tensor((10,), "int32"),
):
    with T.Kernel(9) as i:
        page = T.alloc_var("int32")
        page = pages[i]
        for j in T.serial(ends[i], ends[i + 1]):
            Y[places[i]] = X[page * 8 + 1, j]
"""
    (build,) = load(SourceFile.of_text(HEAD + text)).builds
    *_, pages, places, ends = (one.tolist() for one in Signature.of(build.read(), [], {}).arguments({}, "plain"))
    assert len({*pages}) > 1 and {*pages} <= {*range(5)}
    assert sorted(places) == [*range(9)]
    assert (ends, ends[0], ends[-1]) == (sorted(ends), 0, 7)


ONES = torch.ones(6)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (torch.ones(0), "writes nothing"),
        (None, "writes nothing"),
        (values.mark_unwritten(torch.empty(6)), "writes nothing"),
        (ONES * torch.nan, "NaN"),
        (ONES * torch.inf, "no finite number"),
        (ONES * 0, "the same number"),
        (ONES > 0, "the same number"),
    ],
    ids=["empty", "no result", "unwritten", "nan", "infinite", "zeros", "all true"],
)
def test_a_comparison_that_cannot_fail_does_not_count(result, words):
    assert words in why_vacuous(Case("kernel", [("", [ONES], {})], "", [result, ONES.clone()]))


@pytest.mark.parametrize(
    ("after", "reads_tensors"),
    [(torch.arange(6.0) + 2, True), (ONES.index_fill(0, torch.tensor(2), -torch.inf), True), (ONES * 0, False)],
    ids=["numbers", "a mask", "a fill"],
)
def test_a_comparison_of_values_or_of_where_they_are_written_counts(after, reads_tensors):
    assert not why_vacuous(Case("kernel", [("", [ONES], {})], "", [None, after]), reads_tensors)


@pytest.mark.parametrize(("count", "steps", "passes"), [(2, 1, True), (3, 1, False), (1, 2, False)])
def test_only_a_few_8_bit_floats_may_be_the_next_one(count, steps, passes):
    expected = torch.ones(128).to(torch.float8_e4m3fn)
    (got := expected.clone()).view(torch.uint8)[:count] += steps
    assert (compare(Case("kernel", [], "", [expected]), [got], False)[1] == "") == passes


def test_tensors_keep_their_strides_and_their_overlap_on_the_way_to_a_device():
    whole = torch.arange(4000.0).view(40, 100)
    left, row = values.copied([whole[2:6, :32], whole[3]], "npu")
    row.zero_()
    assert (left.stride(), left[:, 1].tolist()) == ((100, 1), [201, 0, 401, 501])


def test_a_tests_large_sizes_are_cut_down_and_keep_their_remainders():
    parameters = {"sizes": {"tokens": 4001, "hidden": 7168, "top": 8}, "flag": True}
    assert scaled_down(parameters, keeps_last=False)["sizes"] == {"tokens": 161, "hidden": 128, "top": 8}
    assert scaled_down(parameters, keeps_last=True)["sizes"] == {"tokens": 161, "hidden": 7168, "top": 8}
    assert scaled_down({"n": 4001}, keeps_last=False) == {"n": 4001}
