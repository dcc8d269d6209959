"""Storage formats: the operators that set them, and the bytes that a kernel then sees."""

import io
import pickle
from copy import deepcopy

import pytest
import torch

from npu_core import device, ir, pipeline
from npu_core.errors import AICError, InvalidKernelError, LaunchError
from npu_core.storage_formats import Format, Label, label_of

COPY = """
@placed(version=1)
def copy(x: pointer(u8), y: pointer(u8), n: i64):
    X = tensor(x, u8, [n], [1])
    Y = tensor(y, u8, [n], [1])
    t = tile(ub, u8, [1, 16384], ND)
    with vector:
        load(t.at(0, 1, n), X)
        barrier(pipe="ALL")
        store(Y, t.at(0, 1, n))
"""
WINDOW = """
@placed(version=2)
def window(x: pointer(i16), y: pointer(i16), row: i64, col: i64):
    X = tensor(x, i16, [2, 32, 48], [1536, 16, 512], layout='NZ')
    Y = tensor(y, i16, [32, 48], [16, 512], layout='NZ')
    t = tile(ub, i16, [32, 32], ND)
    with vector:
        load(t.at(0, 20, 5), X[1, row, col].window((20, 2), (5, 1)))
        barrier(pipe="ALL")
        store(Y[row, col].window(20, 5), t.at(0, 20, 5))
"""


@pytest.fixture(scope="module")
def torch_npu():
    device.ensure_device()
    from npu_core.device import torch_npu

    return torch_npu


@pytest.fixture(scope="module")
def copy(torch_npu):
    return pipeline.build(ir.parse(COPY)).launch


def in_fractals(x, block):
    """The flat bytes of FRACTAL_NZ, one element at a time."""
    *batches, rows, cols = x.shape
    height, strips = -(-rows // 16) * 16, -(-cols // block)
    flat = x.new_zeros(*batches, strips * height * block)
    row, col = torch.meshgrid(torch.arange(rows), torch.arange(cols), indexing="ij")
    flat[..., (col // block * height + row) * block + col % block] = x
    return flat.flatten().view(torch.uint8)


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "block"),
    [
        (torch.float16, (32, 32), {}, 16),
        (torch.int8, (2, 17, 40), {}, 32),
        (torch.float32, (15, 17), {}, 16),
        (torch.int32, (15, 17), {"customize_dtype": torch.int32}, 8),
        (torch.uint8, (16, 32), {"customize_dtype": torch.float8_e4m3fn, "input_dtype": 296}, 16),
    ],
)
def test_a_kernel_reads_and_writes_padded_fractals(torch_npu, copy, dtype, shape, options, block):
    x = torch.randint(1, 100, shape).to(dtype)
    expected = in_fractals(x, block)
    seen = torch.empty_like(expected, device="npu")
    copy(torch_npu.npu_format_cast(x.npu(), 29, **options), seen, len(seen))
    assert torch.equal(seen.cpu(), expected)

    out = torch_npu.npu_format_cast(torch.empty_like(x, device="npu"), 29, **options)
    copy(seen, out, len(seen))
    assert torch.equal(out.cpu(), x) and torch.equal((out + 1).cpu(), x + 1)


def test_padding_keeps_what_a_kernel_wrote_and_a_view_starts_at_its_offset(torch_npu, copy):
    out = torch_npu.empty_with_format([2, 3, 5], dtype=torch.uint8, device="npu", acl_format=29)
    written, seen = torch.randint(0, 255, (2, 1024), dtype=torch.uint8, device="npu")
    copy(written, out, 1024)
    copy(out[1], seen, 1024 - 15)
    assert torch.equal(seen[:-15], written[15:])


def test_what_a_kernel_leaves_out_or_fails_to_write_holds_poison(torch_npu, copy):
    out = torch_npu.npu_format_cast(torch.empty(16, 32, dtype=torch.float16, device="npu"), 29)
    ones = torch.ones(1024, dtype=torch.float16, device="npu")
    copy(ones, out, 512)
    assert (out[:, :16] == 1).all() and out[:, 16:].isnan().all()
    with pytest.raises(AICError, match="outside its storage"):
        copy(ones, out, 1026)
    assert out.isnan().all()


def test_windows_of_nz_tensors_cross_fractals_within_their_bounds(torch_npu):
    kernel = ir.parse(WINDOW)
    assert "version=2" in ir.to_text(kernel) and ir.parse(ir.to_text(kernel)) == kernel
    launch = pipeline.build(kernel).launch
    x, expected = torch.arange(2 * 32 * 48, dtype=torch.int16).view(2, 32, 48), torch.zeros(32, 48, dtype=torch.int16)
    nz_x, nz_y = (torch_npu.npu_format_cast(tensor.npu(), 29) for tensor in (x, expected))
    launch(nz_x, nz_y, 9, 13)
    expected[9:29, 13:18] = x[1, 9:14, 13:33].T
    assert torch.equal(nz_y.cpu(), expected)
    with pytest.raises(AICError, match="indices 29 to 48 leave axis 2 of `x`"):
        launch(nz_x, nz_y, 0, 29)
    with pytest.raises(AICError, match=r"of `y`.* spans 1024 bytes"):
        launch(nz_x, torch.zeros(32, 48, dtype=torch.int16, device="npu").flatten()[:512], 0, 13)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[16, 512]", "[12, 512]", "width of a fractal"),
        ("(20, 2)", "(20, 2, 2)", "one by one"),
        ("store(Y[row, col].window(20, 5), t.at(0, 20, 5))", "setval(Y, i16(1))", "cannot be an NZ tensor"),
    ],
)
def test_the_verifier_refuses_what_fractals_cannot_do(old, new, message):
    with pytest.raises(InvalidKernelError, match=message):
        pipeline.lower(ir.parse(WINDOW.replace(old, new)))


def test_a_cast_labels_a_new_storage_and_passes_gradients(torch_npu):
    x = torch.randn(16, 32, device="npu", requires_grad=True)
    packed = torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ)
    assert [torch_npu.get_npu_format(y) for y in (x, packed, packed[1:], packed + 1)] == [2, 29, 29, 2]
    assert torch_npu.npu_format_cast(packed, 29) is packed and torch.equal(torch_npu.npu_format_cast(packed, 2), x)
    assert torch.equal(torch.autograd.grad(packed.square().sum(), x)[0], 2 * x)
    row = x.detach()[0]
    assert torch_npu.npu_format_cast_(x, 29) is x and torch_npu.get_npu_format(row) == 2
    others = x, torch_npu.npu_format_cast(row[None], x), torch_npu.npu_format_cast(row, 29)
    assert [torch_npu.get_npu_format(y) for y in others] == [29, 29, 2]
    with pytest.raises(RuntimeError, match="unknown format type: 7"):
        torch_npu.npu_format_cast(x, 7)


def test_other_private_formats_need_the_switch_and_no_kernel_takes_them(torch_npu, copy, monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend910B1")
    x = torch.zeros(1, 2, 3, 4, dtype=torch.uint8, device="npu")
    with pytest.warns(UserWarning, match="allow_internal_format"):
        assert torch_npu.get_npu_format(torch_npu.npu_format_cast(x, 3)) == 0
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True)
    with pytest.raises(LaunchError, match="cannot read `x`, which is in a private format"):
        copy(torch_npu.npu_format_cast(x, 3), x, 1)


def saved_and_loaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("duplicate", [deepcopy, saved_and_loaded, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_or_saved_tensor_keeps_its_format(torch_npu, duplicate):
    plain = torch.arange(800.0).view(20, 40).half().npu()
    weight = torch_npu.npu_format_cast(plain, 29)
    *copies, still_plain = duplicate([weight, weight[4:], weight.t(), plain])
    assert [label_of(x) for x in copies] == [Label(Format.FRACTAL_NZ, (20, 40), itemsize=2, block=16)] * 3
    assert torch.equal(copies[0], plain) and copies[0].data_ptr() != weight.data_ptr()
    assert label_of(still_plain) is label_of(saved_and_loaded(weight, map_location="cpu")) is None
