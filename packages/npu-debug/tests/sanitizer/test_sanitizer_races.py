import resource

import pytest
import torch

from npu_core.simulator import Order

PIPES = """
@placed(version=1)
def pipes(x: pointer(f32), y: pointer(f32), case: i64, n: i64):
    X = tensor(x, f32, [8, 64], [64, 1])
    Y = tensor(y, f32, [8, 64], [64, 1])
    a = tile(ub, f32, [8, 64], ND)
    b = tile(ub, f32, [1, 8], ND)
    if case == 0:
        for i in range(0, n):
            load(a.at(0), X)  # load
            barrier(pipe='MTE2')
            store(Y, a.at(0))  # store
    if case == 1:
        load(a.at(0, 8, 32 + n), X[0, 0].window(8, 32 + n))  # left
        fill(a.at(0, 8, 32, col=32), 1.0)  # right
    if case == 2:
        setval(a.at(0, 1, 1), 2.0)
        neg(a.at(0, 1, 1), a.at(0, 1, 1))  # neg
        v: f32 = run.getval(a.at(0, 1, 1))  # getval
    if case == 3:
        load(a.at(0), X)
        set_flag(0, src='MTE2', dst='S')
        wait_flag(0, src='MTE2', dst='S')
        store(Y, a.at(0))
    if case == 4:
        load(a.at(0), X)  # read x
        fill(a.at(2048), 0.0)
        set_flag(0, src='V', dst='MTE3')
        wait_flag(0, src='V', dst='MTE3')
        store(Y, a.at(2048))  # write y
    if case == 5:
        mutex_lock(3, pipe='MTE2')
        mutex_lock(3, pipe='MTE3')
        load(a.at(0), X)
        mutex_unlock(3, pipe='MTE2')
        store(Y, a.at(0))
        mutex_unlock(3, pipe='MTE3')
    if case == 6:
        load(a.at(0), X)
        dump_data(a.at(0, 1, 1))
    if case == 7:
        for i in range(0, n):
            load(b.at(32 * (i % 4000)), X[i % 8, 0].window(1, 8))
            barrier(pipe='ALL')
            store(Y[i % 8, 0].window(1, 8), b.at(32 * (i % 4000)), atomic=True)
            barrier(pipe='ALL')
"""

CORES = """
@placed(version=1)
def cores(y: pointer(f32), k: pointer(i64), case: i64, blocks: i64, step: i64):
    Y = tensor(y, f32, [1, 1024], [1024, 1])
    K = tensor(k, i64, [blocks, 8], [8, 1])
    a = tile(ub, f32, [1, 8], ND)
    at = tile(ub, i64, [1, 8], ND)
    with host:
        block_dim = blocks
    fill(a.at(0), 1.0)
    barrier(pipe='ALL')
    if case == 0:
        store(Y[0, block_idx * step].window(1, 8), a.at(0))  # store
    if case == 1:
        store(Y[0, 0].window(1, 8), a.at(0), atomic=True)  # add
        if block_idx == step:
            barrier(pipe='ALL')
            load(a.at(0), Y[0, 0].window(1, 8))  # load
    if case == 2:
        load(at.at(64), K[block_idx, 0].window(1, 8))
        barrier(pipe='ALL')
        scatter_gm(Y, a.at(0), at.at(64))  # scatter
"""

REPEATED = """
@placed(version=1)
def repeated(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [1, 8], [8, 1])
    Y = tensor(y, f32, [1, 8], [8, 1])
    a = tile(ub, f32, [1, 8], ND)
    with host:
        block_dim = 3
    with vector:
        load(a.at(0), X)
        barrier(pipe='ALL')
        store(Y, a.at(0))
        {more}
"""

PAIRS = """
@placed(version=1)
def pairs(y: pointer(f32), step: i64):
    Y = tensor(y, f32, [1, 16], [16, 1])
    a = tile(ub, f32, [1, 8], ND)
    with host:
        block_dim = 4
    unused: i64 = block_idx % 2
    fill(a.at(0), 1.0)
    barrier(pipe='ALL')
    store(Y[0, block_idx // 2 * step].window(1, 8), a.at(0))
"""

MIXED = """
@placed(version=1)
def mixed(y: pointer(f32)):
    Y = tensor(y, f32, [1, 8], [8, 1])
    a = tile(ub, f32, [1, 8], ND)
    with cube:
        barrier(pipe='ALL')
    with vector:
        fill(a.at(0), {value})
        barrier(pipe='ALL')
        store(Y[0, block_idx].window(1, 8), a.at(0))
"""


@pytest.fixture
def pipes(kernel):
    return lambda case, n=0: kernel(PIPES).found(torch.ones(8, 64), torch.zeros(8, 64), case, n)


@pytest.fixture
def cores(kernel):
    def found(case, blocks, step=0, indices=None, **options):
        return kernel(CORES).found(torch.zeros(1024), indices, case, blocks, step, **options)

    return found


def test_a_race_is_found_though_the_values_are_right_and_names_the_sync_to_add(kernel):
    x, y = torch.randn(8, 64), torch.zeros(8, 64)
    outcome = kernel(PIPES).check(x, y, 0, 1)
    assert torch.equal(x, y) and outcome.error is None
    (finding,) = outcome.findings
    assert "`store` on MTE3 reads `a`" in finding.message
    assert finding.related[0].message == "`load` on MTE2 writes it here"
    assert "`set_flag(id, src='MTE2', dst='MTE3')`" in finding.hint


def test_repeats_fold_into_one_finding_with_a_count(kernel, pipes):
    assert pipes(0, 50) == [("PIPE_RACE", "load", "store"), ("PIPE_RACE", "store", "load")]
    findings = kernel(PIPES).check(torch.ones(8, 64), torch.zeros(8, 64), 0, 50).findings
    assert [finding.to_json()["count"] for finding in findings] == [49, 50]
    assert "same defect hit 49 times" in findings[0].render()


def test_interleaved_columns_race_only_where_they_share_a_byte(pipes):
    assert pipes(1, 0) == []
    assert pipes(1, 1) == [("PIPE_RACE", "right", "left")]


def test_the_scalar_pipe_comes_before_what_it_issues_but_not_after(pipes):
    assert pipes(2) == [("PIPE_RACE", "getval", "neg")]


def test_what_the_scalar_pipe_waited_for_comes_before_all_later_instructions(pipes):
    assert pipes(3) == []


def test_arguments_that_alias_race_with_each_other(kernel, pipes):
    assert pipes(4) == []
    both = torch.ones(15, 64)
    assert kernel(PIPES).found(both[:8], both[7:], 4, 0) == [("PIPE_RACE", "write y", "read x")]
    both = torch.ones(16, 64)
    assert kernel(PIPES).found(both[:8], both[8:], 4, 0) == []


def test_a_mutex_is_handed_over_in_the_order_of_its_locks(pipes):
    assert pipes(5) == []


def test_dumping_a_tile_is_no_race(pipes):
    assert pipes(6) == []


def test_memory_does_not_grow_with_the_length_of_a_kernel(pipes):
    def resident_pages():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1])

    assert pipes(7, 10_000) == []
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # The peak starts again from here.
    before = resident_pages() * resource.getpagesize()
    assert pipes(7, 400_000) == []
    with open("/proc/self/status") as file:
        peak = next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) * 1024
    assert peak - before < 4 << 20


@pytest.mark.parametrize("order", Order)
def test_cores_race_on_a_shared_element_in_any_order(cores, order):
    assert cores(0, 4, step=8, order=order) == []
    assert cores(0, 4, step=7, order=order) == [("CORE_RACE", "store", "store")]


@pytest.mark.parametrize(
    ("more", "aliased", "worst"),
    [
        ("", False, "warning"),
        ("", True, "error"),
        ("if block_idx == 99: barrier(pipe='ALL')", False, "error"),
        ("barrier(pipe='ALL'); load(a.at(0), Y); barrier(pipe='ALL'); store(Y, a.at(0))", False, "error"),
        ("store(Y, a.at(0), atomic=True)", False, "error"),
        ("\n    with cube: barrier(pipe='ALL')", False, "warning"),
    ],
)
def test_racing_writes_are_a_warning_only_if_all_blocks_must_write_the_same(kernel, more, aliased, worst):
    x = torch.ones(8)
    findings = kernel(REPEATED.format(more=more)).check(x, x if aliased else torch.zeros(8)).findings
    assert {finding.kind for finding in findings} == {"CORE_RACE"}
    assert min(finding.severity for finding in findings) == worst


def test_blocks_that_all_write_the_first_part_of_an_output_have_forgotten_their_index(kernel):
    [finding] = kernel(REPEATED.format(more="")).check(torch.ones(8), torch.zeros(16)).findings
    assert (finding.kind, finding.severity) == ("CORE_RACE", "error")
    assert "none writes the rest of `y`" in finding.message


def test_two_vector_cores_that_cannot_tell_which_they_are_race_with_a_warning(kernel):
    def severities(text, *args):
        return {finding.severity for finding in kernel(text).check(*args).findings if finding.kind == "CORE_RACE"}

    assert severities(PAIRS, torch.zeros(16), 8) == {"warning"}
    assert "error" in severities(PAIRS, torch.zeros(16), 0)
    for value, severity in (("1.0", "warning"), ("cast(subblock_idx, f32)", "error")):
        assert severities(MIXED.format(value=value), torch.zeros(8)) == {severity}


def test_the_hint_for_an_unpaired_flag_names_its_pipes(kernel):
    for given, wanted in (("set_flag", "wait_flag"), ("wait_flag", "set_flag")):
        text = REPEATED.format(more=f"{given}(0, src='V', dst='MTE2')")
        hints = [finding.hint for finding in kernel(text).check(torch.ones(8), torch.zeros(8)).findings]
        assert f"`{wanted}(id, src='V', dst='MTE2')`" in hints[-1]


def test_a_launch_that_was_stopped_is_not_blamed_for_the_rest_of_its_output(kernel):
    stopped = kernel(REPEATED.format(more="wait_cross_core(2, pipe='V')"))
    race, hang = stopped.check(torch.ones(8), torch.zeros(16)).findings
    assert (race.kind, race.severity, hang.kind) == ("CORE_RACE", "warning", "DEADLOCK")


def test_a_block_that_starts_after_another_has_ended_is_not_ordered_after_it(cores, monkeypatch):
    monkeypatch.setenv("NPU_THREADS", "1")
    assert cores(0, 200, step=0) == [("CORE_RACE", "store", "store")]


@pytest.mark.parametrize("blocks", [64, 3000])
def test_atomic_adds_race_with_a_read_but_not_with_each_other(cores, blocks):
    assert cores(1, blocks, step=-1) == []
    assert cores(1, blocks, step=blocks - 1) == [("CORE_RACE", "load", "add")]


def test_a_scatter_touches_only_the_elements_that_it_names(cores):
    indices = torch.arange(32).reshape(8, 4).T.contiguous()
    assert cores(2, 4, indices=indices) == []
    indices[3, 5] = indices[1, 2]
    assert cores(2, 4, indices=indices) == [("CORE_RACE", "scatter", "scatter")]
