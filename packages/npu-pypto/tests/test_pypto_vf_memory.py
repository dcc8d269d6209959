"""The loads and stores of vector functions, byte for byte."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npu_core import simulator

DATA = torch.randint(-(2**15), 2**15, (8, 256), generator=torch.Generator().manual_seed(2), dtype=torch.int16)
HALVES = DATA.flatten()
BYTES, WORDS = HALVES.view(torch.uint8), HALVES.view(torch.int32)
LANES = torch.arange(128)
UNTOUCHED = 0x5A5A
BLOCKS = "data_copy_mode=DataCopyMode.DATA_BLOCK_COPY"


def check(in_registers, table):
    """What follows the expected bytes must be untouched."""
    found = in_registers(DATA, list(table))
    for case, wanted in table.items():
        expected = torch.full((512,), 0x5A, dtype=torch.uint8)
        expected[: wanted.nbytes] = wanted.contiguous().flatten().view(torch.uint8)
        assert torch.equal(found[case], expected), case


def padded(values, ratio):
    return torch.nn.functional.pad(values[:, None], (0, ratio - 1))


def bits_of(values):
    return (values[:, None] >> torch.arange(8) & 1).flatten().byte()


def test_loads_distribute_their_elements(in_registers):
    def load(offset, dist, more=""):
        return f"vf.load_align(data, {offset}, LoadDist.{dist}{more})"

    def as_mask(offset, dist):
        return f"m = vf.create_mask(); m = {load(offset, dist)}; vf.full(1, m, pl.DT_UINT8)"

    indices = "i = vf.shift_right(vf.load_align(data, 0, dtype=pl.DT_UINT{0}), {0} - 10, every); "
    unaligned = "u = vf.load_unalign_init(); vf.load_unalign_pre(u, data + 3); "
    short, long = (HALVES[:128].long() & 0xFFFF) >> 6, (WORDS[:64].long() & 0xFFFFFFFF) >> 22
    table = {
        load("[1, 16]", "NORM"): HALVES[272:400],
        "vf.load_align(data + 16, vf.create_addr_reg(2, 32, 1, 16, dtype=T))": HALVES[96:224],
        load(3, "BRC"): HALVES[3].expand(128),
        load(3, "BRC_B8"): BYTES[6].expand(256),
        load(6, "BRC_B32"): WORDS[3].expand(64),
        load(16, "US"): HALVES[16:80].repeat_interleave(2),
        load(16, "US_B8"): BYTES[32:160].repeat_interleave(2),
        load(16, "DS"): HALVES[16:272:2],
        load(16, "DS_B8"): BYTES[32:544:2],
        load(16, "UNPK"): padded(HALVES[16:80], 2),
        load(16, "UNPK_B8"): padded(BYTES[32:160], 2),
        load(16, "UNPK_B32"): padded(WORDS[8:40], 2),
        load(16, "UNPK4"): padded(BYTES[32:96], 4),
        load(16, "BLK"): HALVES[16:32].repeat(8),
        load(8, "E2B"): HALVES[8:16].repeat_interleave(16),
        load(16, "E2B", ", pl.DT_FP32"): WORDS[8:16].repeat_interleave(8),
        load(0, "DINTLV_B8") + "[1]": BYTES[1:512:2],
        load(0, "DINTLV_B32") + "[0]": WORDS[:128:2],
        "even, odd = vf.load_align(data, 0); odd": HALVES[1:256:2],
        as_mask(32, "NORM"): bits_of(BYTES[32:64]),
        as_mask(16, "US"): bits_of(BYTES[16:32]).repeat_interleave(2),
        as_mask(32, "DS"): bits_of(BYTES[32:96])[::2],
        f"vf.load_align(data, vf.update_mask(33, T), block_stride=3, {BLOCKS})": HALVES.view(-1, 16)[:24:3]
        * (torch.arange(8) < 3)[:, None],
        "vf.load_align(data, 48, post_update=True); vf.load_align(data, 0, post_update=True)": HALVES[48:176],
        "vf.load_align(data, 48, post_update=True); vf.load_align(data, 0)": HALVES[:128],
        "vf.load(data + 5)": HALVES[5:133],
        "vf.load(data + 5, 7); vf.load(data + 5, 7)": HALVES[12:140],
        unaligned + "vf.load_unalign(u, data + 3, 100); vf.load_unalign(u, data + 3, 100)": HALVES[103:231],
        indices.format(16) + "vf.gather(data, i, vf.update_mask(100, T))": HALVES[short] * (LANES < 100),
        indices.format(32) + "vf.gather(data, i, every)": padded(HALVES[long], 2),
        "i = vf.muls(vf.arange(1, pl.DT_UINT32), 96, every);"
        " vf.gather(data, i, every, DataCopyMode.DATA_BLOCK_LOAD)": HALVES.view(-1, 16)[3:27:3],
    }
    check(in_registers, table)


def test_stores_write_only_the_lanes_of_their_mask(in_registers):
    a, b = HALVES[:128], HALVES[128:256]
    thirds, positive = LANES % 3 == 0, a > 0
    packed = (positive.view(-1, 8) << torch.arange(8)).sum(1).byte()
    scattered, spaced = torch.full((256,), UNTOUCHED).short(), torch.full((16, 16), UNTOUCHED).short()
    scattered[(255 - 2 * LANES)[thirds]], spaced[0:6:2], spaced[1:7:2] = a[thirds], a.view(8, 16)[:3], b.view(8, 16)[:3]
    blocks = f"vf.store_align(out, {{}}, vf.update_mask(33, T), 2, 1, post_update=True, {BLOCKS})"
    onward = "vf.store_unalign(out, {}, u, {}, post_update=True); "
    squeezed = "vf.store_unalign(out, vf.squeeze({}, m), u); "
    table = {
        "vf.store_align(out, a, m)": torch.where(thirds, a, UNTOUCHED),
        "vf.store_align(out, a, vf.create_mask(), dist=StoreDist.NORM_B16)": torch.where(LANES % 2 == 0, a, UNTOUCHED),
        "vf.store_align(out, a, m, dist=StoreDist.FIRST_ELEMENT)": a[:1],
        "vf.store_align(out, a, m, dist=StoreDist.PACK)": torch.where(thirds, a.byte(), 0x5A),
        "vf.store_align(out, vf.bit_cast(a, pl.DT_FP32), every, dist=StoreDist.PACK)": a[::2],
        "vf.store_align(out, a, every, dist=StoreDist.PACK4)": a[::2].byte(),
        "vf.store_align(out, a, b, every, dist=StoreDist.INTLV)": torch.stack([a, b], 1),
        "vf.store_align(out, a, b, every, dist=StoreDist.INTLV_B32)": WORDS[:128].view(2, 64).T,
        "vf.store_align(out, b, every, 128, post_update=True);"
        " vf.store_align(out, a, every, post_update=True)": torch.cat([b, a]),
        f"{blocks.format('a')}; {blocks.format('b')}": spaced,
        "vf.store_align(out, vf.gt(a, 0, every), dist=StoreDist.PACK)": packed,
        "vf.store_align(out, m)": ((torch.arange(256) % 6 == 0).view(-1, 8) << torch.arange(8)).sum(1).byte(),
        "vf.store(out, a, 5); vf.store(out, b, 21)": torch.cat([a[:5], b[:21]]),
        onward.format("a", 5) + onward.format("b", 3) + onward.format("a", 30)
        + "vf.store_unalign_post(out, u, 0)": torch.cat([a[:5], b[:3], a[:30]]),
        # What does not fill a block is lost without the last call, as on the chip.
        onward.format("a", 21)[:-2]: a[:16],
        "vf.clear_spr(); " + squeezed.format("a") + squeezed.format("b")
        + "vf.store_unalign_post(out, u)": torch.cat([a[thirds], b[thirds]]),
        "vf.store_unalign(out, vf.gt(a, 0, every), u); vf.store_unalign_post(out, u, 0)": packed,
        "vf.scatter(out, a, vf.adds(vf.muls(vf.arange(0, T), -2, every), 255, every), m)": scattered,
    }  # fmt: skip
    start = "a = vf.load_align(data, 0); b = vf.load_align(data, 128); m = vf.create_mask(MaskPattern.M3, T); "
    check(in_registers, {f"{start}u = vf.unalign_reg_for_store(); {case}": wanted for case, wanted in table.items()})


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
@pytest.mark.parametrize("compiler", [["g++", "-march=x86-64-v4"], ["aarch64-linux-gnu-g++"]], ids=["avx512", "arm"])
def test_loads_and_stores_build_for_other_hosts(in_registers, work_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip("needs a cross compiler")
    test_loads_distribute_their_elements(in_registers)
    (source,) = work_path.glob("**/call_kernel.cpp")
    flags = ["-std=c++17", "-O2", "-Wno-psabi", "-c", f"-I{simulator.INCLUDE_DIR}"]
    assert subprocess.run([*compiler, *flags, source], cwd=work_path, check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
def test_the_portable_path_gives_the_same_bits():
    files = [__file__, Path(__file__).with_name("test_pypto_vf_lanes.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *files]
    assert subprocess.run(command, env=os.environ | {"NPU_HOST_ARCH": "x86-64"}, check=False).returncode == 0
