"""What the target `ascend` writes, where a wrong line would go unnoticed until it ran on a chip."""

import re
import subprocess
import textwrap

import pytest

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_core.errors import MemoryOverflowError, NoSpellingError

TILES = """
    X = tensor(x, f32, [64, 64], [64, 1])
    a = tile(ub, f32, [64, 64], ND)
    b = tile(ub, f32, [64, 64], ND)
    big = tile(ub, f32, [640, 64], ND)
    column = tile(ub, f32, [64, 1], DN)
    words = tile(ub, i32, [64, 64], ND)
    bits = tile(ub, mask, [64, 256], ND)
"""
FIRST_LINE = 10


def files(body, chip="Ascend910B", level="placed", params="x: pointer(f32), n: i64", tiles=TILES, **options):
    text = f"@{level}(version=1)\ndef k({params}):{tiles}{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    options = pipeline.Options(find_chip(chip), "ascend", **options)
    return pipeline.generate(pipeline.lower(ir.parse(text, "user.py"), options), options).files


def source(body, chip="Ascend910B", **options):
    return files(body, chip, source_comments=False, **options)["kernel.cpp"]


def scratch_address(text):
    return int(re.search(r"uint8_t, 1, 8192>\((\d+)\)", text)[1])


def test_the_preprocessor_puts_each_statement_at_the_users_line(tmp_path):
    body = """
        for i in range(0, n, 1):
            if i > 2:
                exp(a.at(0), b.at(16384))
            else:
                log(a.at(0), b.at(16384))
        trap()
    """
    for name in ("pto/pto-inst.hpp", "npu_kernel.h"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            "".join(f"#define {word}(...) {word} __FILE__ __LINE__\n" for word in ("TEXP", "TLOG", "trap"))
        )
    (tmp_path / "kernel.cpp").write_text(files(body)["kernel.cpp"])
    seen = subprocess.check_output(["g++", "-E", "-I.", "-D__DAV_VEC__", "kernel.cpp"], cwd=tmp_path, text=True)
    assert re.findall(r'(\w+) "user.py" (\d+)', seen) == [("TEXP", "12"), ("TLOG", "14"), ("trap", "15")]


def test_a_windows_origin_goes_into_its_address_and_an_empty_window_is_skipped():
    text = source("exp(a.at(0, n, 8, row=2, col=8), b.at(16384))")
    assert re.search(r"if \(n > 0\) \{\n.*npu::tile<npu::UB, float, 64, 64>\(544, n, 8\).*\n.*TEXP\(a, b\)", text)


def test_a_window_is_made_again_when_its_variable_changes():
    text = source("at = n * 32\nexp(a.at(at), a.at(at))\nat = at + 32\nlog(a.at(at), a.at(at))")
    assert re.findall(r"T[A-Z]+\(.*\)", text) == ["TEXP(a, a)", "TLOG(a_1, a_1)"]


def test_a_window_that_may_start_off_a_block_has_a_way_round_the_vector_unit():
    text = source("add(a.at(0, 4, 4, col=n), b.at(16384), 1.0)\nexp(a.at(0, 4, 4, col=1), b.at(16384))")
    assert re.search(
        r"if \(npu::aligned\(a\)\) \{.*TADDS.*\} else \{.*npu::Sweep.*piece.take.*TEXP.*piece.give", text, re.S
    )


def test_the_910bs_pitfalls_are_avoided():
    assert re.search(r"TMAX\(.*TCMP\(.*CmpMode::NE", source("lt(bits.at(32768), words.at(0), words.at(16384))"))
    assert "TROWEXPANDSUB(a, b, column, tmp_1)" in source("sub(a.at(0), b.at(16384), column.at(32768).along(1))")
    assert "TDIVS(a, 2.0f, b)" in source("div(a.at(0), 2.0, b.at(16384))")
    assert re.search(
        r"TDIVS\(fresh_piece, 2.0f, b_piece\).*copy\(dst_piece, fresh_piece", source("div(a.at(0), 2.0, a.at(0))"), re.S
    )


def test_a_load_keeps_the_rest_of_its_last_block_only_where_that_is_read():
    load, store = "load(a.at(0, 64, 5), X[0, 0].window(64, 5))", "store(X[0, 0].window(64, {0}), a.at(0, 64, {0}))"
    assert "npu::load<false>" in source(f"{load}\n{store.format(5)}")
    assert "npu::load<true>" in source(f"fill(a.at(0), 0.0)\n{load}\n{store.format(8)}")


FULL = """
    load(big.at(0), X[0, 0].window(640, 64))
    fill(b.at(180224), 1.0)
    {first}
    transpose(a.at(163840), big.at(0))
    {then}
"""


def test_scratch_is_borrowed_from_a_tile_that_is_dead():
    assert 180224 <= scratch_address(source(FULL.format(first="exp(a.at(163840), b.at(180224))", then=""))) <= 188416


@pytest.mark.parametrize(
    ("first", "then"),
    [("", "exp(a.at(163840), b.at(180224))"), ("store(X[0, 0].window(64, 64), b.at(180224))", "")],
    ids=["read later", "still being stored"],
)
def test_scratch_is_never_taken_from_a_tile_that_is_in_use(first, then):
    with pytest.raises(MemoryOverflowError, match="`transpose` needs 8192 bytes of UB as scratch") as caught:
        source(FULL.format(first=first, then=then))
    assert caught.value.diagnostic.location.file == "user.py"


def test_scratch_is_not_taken_from_a_value_that_the_next_iteration_reads():
    body = """
        load(big.at(0), X[0, 0].window(640, 64))
        fill(b.at(180224), 1.0)
        for i in range(0, n, 1):
            exp(a.at(163840), b.at(180224))
            transpose(a.at(163840), big.at(0))
    """
    with pytest.raises(MemoryOverflowError):
        source(body)


def test_each_kind_of_core_gets_its_own_sections_and_pipes():
    body = """
        barrier(pipe='M')
        with cube:
            set_cross_core(3, pipe='FIX')
        with vector:
            wait_cross_core(3, pipe='V')
            at = subblock_idx
    """
    for chip, sent, awaited in [("910B", "getFFTSMsg(2, ", "wait_flag_dev("), ("950", "set_in_block", "wait_in_block")]:
        written = files(body, chip, source_comments=False)
        cube, vector = written["kernel.cpp"].split("#elif defined(__DAV_VEC__)")
        assert [word in cube for word in (sent, "PIPE_M", awaited, "get_subblockid")] == [True, True, False, False]
        assert [word in vector for word in (sent, "PIPE_M", awaited, "get_subblockid")] == [False, False, True, True]
        assert re.search(r"--cce-aicore-arch=dav-c\d+ --cce-fatobj-link", written["call_kernel.cpp"])


def test_a_counter_that_is_read_after_its_loop_keeps_its_last_value():
    assert "i = next_i;" in source("for i in range(0, n, 1):\n    barrier(pipe='V')\nprintf(i, format='%d')")
    assert "for (i = 0; i < n; i += 1)" in source("for i in range(0, n, 1):\n    printf(i, format='%d')")


def test_printing_gives_integers_their_length_and_asks_for_the_compilers_support():
    written = files("printf(n, format='100%% of %5d')")
    assert 'cce::printf("100%% of %5lld", npu::printable(n))' in written["kernel.cpp"]
    assert "--cce-enable-print" in written["call_kernel.cpp"]


def test_the_users_names_hide_none_of_the_vendors():
    text = source("TEXP = half\nexp(a.at(TEXP), a.at(0))", params="x: pointer(f32), half: i64")
    assert "TEXP_ = half_1;" in text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "; ".join(f"set_flag({i}, src='V', dst='S')" for i in range(9)),
            "`set_flag` for the Ascend910B1: the chip has 8 flags",
        ),
        ("exp(a.at(0, pitch=n), b.at(16384))", "`exp` of f32 for the Ascend910B1: the pitch of `a` is not known"),
    ],
)
def test_what_cannot_be_written_is_named_at_its_line(body, words):
    with pytest.raises(NoSpellingError, match=re.escape(words)) as caught:
        source(body)
    assert str(caught.value.diagnostic.location) == f"user.py:{FIRST_LINE}"


@pytest.mark.parametrize("target", ["ascend", "npuir"])
def test_a_gpu_kernel_is_refused_by_name(target):
    options = pipeline.Options(target=target)
    kernel = ir.parse("@reference(version=1)\ndef swish(n: i64):\n    m = n\n")
    with pytest.raises(NoSpellingError, match=f"target `{target}` .*`swish`.*GPU") as caught:
        pipeline.generate(pipeline.lower(kernel, options), options)
    assert "npu migrate" in caught.value.diagnostic.hint


@pytest.mark.parametrize(("rows", "flags", "barriers"), [("64", 2, 0), ("n", 0, 2)])
def test_unit_flags_become_barriers_where_a_drain_may_skip_fractals(rows, flags, barriers):
    kinds = {"left": "l0a, f16, [64, 64], ZZ", "right": "l0b, f16, [64, 64], ZN", "total": "l0c, f32, [64, 64], NZ"}
    body = f"""
        with cube:
            matmul(total.at(0), left.at(0), right.at(0), phase='final')
            drain(X[0, 0].window({rows}, 64), total.at(0, {rows}, 64), phase='final')
    """
    text = source(body, tiles=TILES + "".join(f"    {name} = tile({kind})\n" for name, kind in kinds.items()))
    assert (text.count("Phase::Final"), text.count("pipe_barrier(PIPE_ALL)")) == (flags, barriers)


def test_a_flag_id_that_the_chip_lacks_becomes_a_free_one():
    text = source("\n".join(f"{op}_flag({i}, src='V', dst='S')" for op in ("set", "wait") for i in (0, 9, "n % 2 + 8")))
    assert re.findall(r"EVENT_ID(\d)", text) == ["0", "2", "0", "2"]
    assert len(re.findall(r"npu::flag\(.*== 9\) \? 2 : .*== 8\) \? 1 :", text)) == 2


def test_a_ninth_flag_that_is_awaited_at_once_becomes_a_barrier():
    text = source("\n".join(f"{op}_flag({i}, src='V', dst='S')" for i in range(9) for op in ("set", "wait")))
    assert (text.count("set_flag("), text.count("wait_flag("), text.count("pipe_barrier(PIPE_ALL)")) == (8, 8, 1)
