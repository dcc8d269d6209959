"""A PyPTO kernel with a defect of each kind. `bug` picks one at run time, and 0 gives the mended twin."""

import json
import linecache

import pytest
import torch

import pypto_pro.language as pl
from pypto_pro.runtime.sanitizer_replay import SanitizerReplayError

MTE2, MTE3, V, FIX = pl.PipeType.MTE2, pl.PipeType.MTE3, pl.PipeType.V, pl.PipeType.FIX
PARTIAL, FINAL = pl.AccPhase.Partial, pl.AccPhase.Final
Rows = pl.Tensor[[32, 64], pl.DT_FP32]
Factor = pl.Tensor[[32, 32], pl.DT_FP16]
Product = pl.Tensor[[32, 32], pl.DT_FP32]


def hand_over(src, dst):
    pl.system.sync_src(set_pipe=src, wait_pipe=dst, event_id=0)
    pl.system.sync_dst(set_pipe=src, wait_pipe=dst, event_id=0)


def write_rows(out, tile, row):
    pl.store(out, tile, [row, 0])  # store


@pl.jit(sanitizer=True, auto_mutex=False)
def double(x: Rows, out: Rows, bug: pl.DT_INT32):
    kind = pl.TileType(shape=[16, 64], dtype=pl.DT_FP32)
    a = pl.make_tile(kind, addr=0)
    b = pl.make_tile(kind, addr=0x1000)
    with pl.section_vector():
        row = pl.get_block_idx() * 16
        pl.set_validshape(a, [15 if bug == 1 else 16, 64])
        pl.load(a, x, [row + 1 if bug == 2 else row, 0])  # load
        pl.set_validshape(a, [16, 64])
        if bug != 3:
            hand_over(MTE2, V)
        pl.add(b, a, a)  # add
        if bug == 4:
            pl.getval(b, 1020 + bug)  # getval

        if bug != 5:
            pl.system.mutex_lock(pipe=V, mutex_id=7)  # lock
        if bug == 6:
            pl.system.mutex_lock(pipe=V, mutex_id=7)  # second lock
        if bug != 7:
            pl.system.mutex_unlock(pipe=V, mutex_id=7)  # unlock

        if bug != 8:
            pl.system.sync_src(set_pipe=V, wait_pipe=MTE2, event_id=1)  # set
        if bug == 9:
            pl.system.sync_src(set_pipe=V, wait_pipe=MTE2, event_id=1)  # second set
        if bug != 10:
            pl.system.sync_dst(set_pipe=V, wait_pipe=MTE2, event_id=1)  # wait

        hand_over(V, MTE3)
        write_rows(out, b, 0 if bug == 11 else row)  # call


def own_tile(memory, dtype, address, mutex):
    kind = pl.TileType(shape=[32, 32], dtype=dtype, target_memory=memory)
    return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[mutex]).current()


@pl.jit(sanitizer=True)
def twice_squared(x: Factor, out: Product, bug: pl.DT_INT32):
    with pl.section_cube():
        staged = own_tile(pl.MemorySpace.Mat, pl.DT_FP16, 0, 0)
        left = own_tile(pl.MemorySpace.Left, pl.DT_FP16, 0, 1)
        right = own_tile(pl.MemorySpace.Right, pl.DT_FP16, 0, 2)
        total = own_tile(pl.MemorySpace.Acc, pl.DT_FP32, 0, 3)
        pl.load(staged, x, [0, 0])
        pl.move(left, staged)
        pl.move(right, staged)
        for turn in pl.range(2):
            if bug == 1 and turn == 1:
                pl.matmul_acc(total, total, left, right, phase=PARTIAL)  # adding head
            else:
                pl.matmul(total, left, right, phase=PARTIAL)  # head
            if bug == 2:
                pl.matmul(total, left, right, phase=FINAL)  # overwriting tail
            elif bug == 3:
                pl.matmul_acc(total, total, left, right, phase=PARTIAL)  # partial tail
            else:
                pl.matmul_acc(total, total, left, right, phase=FINAL)  # tail
            if bug == 4:
                pl.store(out, total, [0, 0])  # plain store
            elif bug == 5 and turn == 0:
                pl.store(out, total, [0, 0], phase=pl.STPhase.Partial)
            elif bug != 6 or turn == 0:
                pl.store(out, total, [0, 0], phase=pl.STPhase.Final)  # final store


@pl.jit(sanitizer=True)
def squared_and_negated(x: Factor, out: Product, bug: pl.DT_INT32):
    half = pl.make_tile(pl.TileType(shape=[16, 32], dtype=pl.DT_FP32), addr=0)
    with pl.section_cube():
        staged = own_tile(pl.MemorySpace.Mat, pl.DT_FP16, 0, 0)
        left = own_tile(pl.MemorySpace.Left, pl.DT_FP16, 0, 1)
        right = own_tile(pl.MemorySpace.Right, pl.DT_FP16, 0, 2)
        total = own_tile(pl.MemorySpace.Acc, pl.DT_FP32, 0, 3)
        pl.load(staged, x, [0, 0])
        pl.move(left, staged)
        pl.move(right, staged)
        pl.matmul(total, left, right)
        pl.move(half, total, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)  # move
        if bug != 1:
            pl.system.set_cross_core(pipe=FIX, event_id=0)
        if bug == 2:
            pl.system.set_cross_core(pipe=FIX, event_id=1)  # spare event
    with pl.section_vector():
        if bug == 3:
            pl.system.wait_cross_core(pipe=MTE3, event_id=0)
        else:
            pl.system.wait_cross_core(pipe=V, event_id=0)  # wait for cube
        pl.neg(half, half)  # neg
        hand_over(V, MTE3)
        pl.store(out, half, [pl.get_subblock_idx() * 16, 0])


def adder(address):
    @pl.jit(sanitizer=True, auto_mutex=False)
    def add_halves(x: Rows, out: Rows):
        kind = pl.TileType(shape=[16, 64], dtype=pl.DT_FP32)
        a = pl.make_tile(kind, addr=0)
        b = pl.make_tile(kind, addr=address)
        flat = pl.make_tile(pl.TileType(shape=[8, 128], dtype=pl.DT_FP32), addr=0)
        with pl.section_vector():
            pl.load(a, x, [0, 0])  # load a
            pl.load(b, x, [16, 0])  # load b
            hand_over(MTE2, V)
            pl.add(a, a, b)
            pl.neg(flat, flat)
            hand_over(V, MTE3)
            pl.store(out, a, [0, 0])

    return add_halves


@pl.jit(sanitizer=True, auto_mutex=False)
def copy_from(x: Rows, out: Rows, shift: pl.DT_INT32):
    with pl.section_vector():
        a = pl.make_tile(pl.TileType(shape=[16, 64], dtype=pl.DT_FP32), addr=0)
        source = pl.make_tensor(pl.addptr(pl.make_ptr(x, dtype=pl.DT_UINT8), shift), [16, 64], dtype=pl.DT_FP32)
        pl.load(a, source, [0, 0])  # shifted load
        hand_over(MTE2, MTE3)
        pl.store(out, a, [0, 0])


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    monkeypatch.setenv("NPU_COLLECT_PATH", str(tmp_path))  # Dumps are not the subject, and take seconds.
    monkeypatch.setenv("NPU_FINDINGS", str(tmp_path / "findings.json"))


@pytest.fixture
def found(tmp_path):
    """Launch a kernel. For each finding, give its kind and the comments on its line and on its related lines."""

    def comment(place):
        return linecache.getline(place["file"], place["line"]).partition("# ")[2].strip()

    def launch(kernel, *args):
        raised = ()
        try:
            kernel(*args)
        except SanitizerReplayError as error:
            raised = error.findings
        entries = json.loads((tmp_path / "findings.json").read_text())
        (tmp_path / "findings.json").unlink()
        assert len(raised) == len(entries) * any(entry["severity"] == "error" for entry in entries)
        return [(entry["kind"], *map(comment, (entry, *entry["related"]))) for entry in entries]

    return launch


def rows():
    # The storage is longer than the tensor, so that only the sanitizer can see an overrun.
    return torch.randn(40, 64).npu()[:32], torch.zeros(32, 64).npu()


def factors():
    return torch.randint(-3, 4, (32, 32)).half().npu(), torch.zeros(32, 32).npu()


def test_the_mended_twins_have_no_finding_and_the_right_results(found):
    x, out = rows()
    assert found(double[None, 2], x, out, 0) == [] and torch.equal(out, x + x)
    assert found(adder(0x1000), x, out) == [] and torch.equal(out[:16], -(x[:16] + x[16:]))
    assert found(copy_from, x, out, 256) == [] and torch.equal(out[:16], x[1:17])
    x, out = factors()
    assert found(twice_squared, x, out, 0) == [] and torch.equal(out, 2 * x.float() @ x.float())
    assert found(squared_and_negated, x, out, 0) == [] and torch.equal(out, -x.float() @ x.float())


def cases(*findings):
    return pytest.mark.parametrize(
        ("bug", "finding"), list(enumerate(findings, 1)), ids=[kind for kind, *_ in findings]
    )


@cases(
    ("UNINITIALIZED_READ", "store", "call", "add"),
    ("GM_OUT_OF_BOUNDS", "load"),
    ("PIPE_RACE", "add", "load"),
    ("TILE_OUT_OF_BOUNDS", "getval"),
    ("MUTEX_UNLOCK_BEFORE_LOCK", "unlock"),
    ("MUTEX_DOUBLE_LOCK", "second lock", "lock"),
    ("UNPAIRED_MUTEX_LOCK", "lock"),
    ("SYNC_UNPAIRED_DST", "wait"),
    ("SYNC_EVENT_REUSE", "second set", "set"),
    ("SYNC_UNPAIRED_SRC", "set"),
    ("CORE_RACE", "store", "call", "store"),
)
def test_a_defect_of_a_vector_kernel_is_reported_at_its_line(found, bug, finding):
    assert found(double[None, 2], *rows(), bug) == [finding]


@cases(
    ("PHASE_MISMATCH", "adding head"),
    ("PHASE_MISMATCH", "overwriting tail", "head"),
    ("PHASE_DEADLOCK", "final store", "partial tail"),
    ("PHASE_MISMATCH", "plain store", "tail"),
    ("PHASE_DEADLOCK", "head", "tail"),
    ("PHASE_DEADLOCK", "tail"),
)
def test_a_broken_phase_chain_is_reported_at_its_line(found, bug, finding):
    assert found(twice_squared, *factors(), bug) == [finding]


@cases(
    ("DEADLOCK", "wait for cube", "wait for cube"), ("SYNC_UNPAIRED_SRC", "spare event"), ("CORE_RACE", "neg", "move")
)
def test_a_defect_between_cube_and_vector_cores_is_reported_at_its_line(found, bug, finding, monkeypatch):
    monkeypatch.setenv("NPU_THREADS", "1")
    assert found(squared_and_negated, *factors(), bug) == [finding]


def test_a_deadlock_names_every_blocked_core_and_what_it_waits_for():
    with pytest.raises(SanitizerReplayError) as caught:
        squared_and_negated[None, 2](*factors(), 1)
    text = caught.value.findings[-1].render()
    assert text.count("waits for event 0 from cube core") == 4
    assert all(f"vector core {number}" in text for number in range(4))


@pytest.mark.parametrize("address", [0, 0x800])
def test_a_tile_that_overwrites_another_is_a_warning(found, address, tmp_path):
    assert found(adder(address), *rows()) == [("TILE_OVERLAP", "load b", "load a")]
    (report,) = tmp_path.glob("PYPTO_PRO/build/add_halves*/tk_none/pypto_sanitizer_report.txt")
    assert "[1/1] TILE_OVERLAP: " in report.read_text()


def test_a_tensor_between_elements_is_misaligned(found):
    assert found(copy_from, *rows(), 2) == [("MISALIGNED_ACCESS", "shifted load")]
