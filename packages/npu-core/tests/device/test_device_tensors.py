import copy
import io
import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close


@pytest.mark.filterwarnings("error")
def test_a_tensor_moves_computes_and_prints():
    x = torch.tensor([1.0, 2.0]).npu()
    assert x.is_npu and not x.cpu().is_npu
    assert repr(x * 2 + 1) == "tensor([3., 5.], device='npu:0')"
    assert x.npu(3).device == torch.device("npu:3")
    assert x.to("npu:1").sum().item() == 3


def test_views_and_in_place_operators_share_memory():
    x = torch.zeros(4, 6, device="npu")
    x.t()[1:3].add_(1)
    x.unfold(1, 2, 2)[0, 2].fill_(5)
    torch.view_as_complex(x.view(4, 3, 2))[3].mul_(2)
    assert x.tolist() == [[0, 1, 1, 0, 5, 5], [0, 1, 1, 0, 0, 0], [0, 1, 1, 0, 0, 0], [0, 2, 2, 0, 0, 0]]


def test_out_is_resized_and_its_other_views_follow():
    out = torch.empty(0, device="npu:1")
    other = out.view(-1)
    assert torch.add(torch.ones(2, 300, device="npu:1"), 1, out=out) is out
    assert out.shape == (2, 300) and out.device.index == 1
    assert other.as_strided((600,), (1,)).sum().item() == 1200


def test_out_of_the_right_size_keeps_its_memory_and_strides():
    base = torch.zeros(3, 4, device="npu")
    torch.mul(torch.ones(3, device="npu"), 7, out=base[:, 1])
    assert base.sum(0).tolist() == [0, 21, 0, 0]


def test_resize_and_set_keep_data_and_device():
    x = torch.arange(3.0, device="npu:2").resize_(1000)
    y = torch.empty(0, device="npu:2").set_(x)
    x.untyped_storage().resize_(8000)
    assert y[:3].tolist() == [0, 1, 2] and y.is_set_to(x)
    assert x.untyped_storage().device == y.set_().untyped_storage().device == torch.device("npu:2")


def test_overlapping_operands_are_refused():
    x = torch.arange(6.0, device="npu")
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


@pytest.mark.parametrize("operator", ["copy_", "add_", "mul_"])
def test_a_strided_window_is_read_before_it_is_shifted_in_place(operator):
    x = torch.arange(1.0, 41).reshape(2, 5, 4)
    on_device = x.npu()
    getattr(on_device[:, 1:], operator)(on_device[:, :-1])
    getattr(x[:, 1:], operator)(x[:, :-1].clone())
    assert_close(on_device.cpu(), x)


def test_lazy_conjugates_and_zero_tensors_survive():
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert_close(z.npu().conj().cpu(), z.conj())
    assert_close(torch.fft.ifft(z.npu().conj()).cpu(), torch.fft.ifft(z.conj()))
    x = torch.ones(2, device="npu", requires_grad=True)
    assert torch.autograd.grad(x.sgn().sum(), x)[0].tolist() == [0, 0]


@pytest.mark.parametrize("other", ["cpu", "npu:1"])
@pytest.mark.parametrize(
    "mix",
    [torch.add, torch.mm, torch.Tensor.mul_, lambda a, b: torch.cat([a, b]), lambda a, b: torch.neg(a, out=b)],
)
def test_mixed_devices_are_refused(mix, other):
    a, b = torch.ones(2, 2, device="npu:0"), torch.ones(2, 2, device=other)
    for pair in ((a, b), (b, a)):
        with pytest.raises(RuntimeError, match="same device"):
            mix(*pair)


def test_scalars_and_indices_may_come_from_the_cpu():
    x = torch.arange(4.0, device="npu")
    x[torch.tensor([0])] = torch.tensor(9.0)
    assert (torch.tensor(2.0) * x)[torch.tensor([0, 3])].tolist() == [18, 6]
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(2.0).add_(x[0])


def test_a_device_that_does_not_exist_is_refused():
    with pytest.raises(RuntimeError, match="NPU_DEVICE_COUNT"):
        torch.ones(1, device=f"npu:{torch.npu.device_count()}")


def test_sparse_results_are_refused():
    with pytest.raises(NotImplementedError, match="dense tensors only"):
        torch.eye(2, device="npu").to_sparse()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_are_independent(duplicate):
    x = torch.arange(6.0, device="npu:1").view(2, 3).t()
    y = duplicate(x)
    x.zero_()
    assert (y.tolist(), y.stride(), y.device) == ([[0, 3], [1, 4], [2, 5]], x.stride(), x.device)


@pytest.mark.parametrize(
    ("saved_on", "location", "loaded_on"),
    [
        ("npu:1", None, "npu:1"),
        ("npu:1", "cpu", "cpu"),
        ("cpu", "npu:2", "npu:2"),
        ("npu:1", {"npu:1": "npu"}, "npu:0"),
    ],
)
def test_save_and_load_keep_shared_storage(saved_on, location, loaded_on):
    x, file = torch.arange(4.0, device=saved_on), io.BytesIO()
    torch.save([x, x[2:]], file)
    file.seek(0)
    whole, tail = torch.load(file, map_location=location)
    tail.neg_()
    assert (whole.tolist(), str(whole.device)) == ([0, 1, -2, -3], loaded_on)


def test_dlpack_shares_memory_and_keeps_the_device():
    x = torch.zeros(2, 3, device="npu:1")
    torch.from_dlpack(x.t()[1:]).add_(1)
    assert torch.from_dlpack(x).device == x.device
    assert torch.from_dlpack(x, device="cpu").tolist() == [[0, 1, 1]] * 2
    assert torch.from_dlpack(torch.ones(1)).is_cpu


def test_pinned_memory_and_non_blocking_copies():
    x = torch.arange(4.0)
    pinned = x.pin_memory()
    assert pinned[1:].is_pinned() and not x.is_pinned()
    assert_close(pinned.to("npu", non_blocking=True).to("cpu", non_blocking=True), x)
    assert next(iter(torch.utils.data.DataLoader(x, batch_size=2, pin_memory=True))).is_pinned()


def test_a_custom_cpu_operator_runs_and_keeps_what_it_holds():
    held = torch.ones(3)

    @torch.library.custom_op("device_test::held", mutates_args=(), device_types="cpu")
    def add_to_held(x: torch.Tensor) -> torch.Tensor:
        nonlocal held
        held = held + x
        return held

    result = add_to_held(torch.ones(3, device="npu"))
    assert result.is_npu and result.mul_(5).tolist() == [10, 10, 10]
    assert held.tolist() == [2, 2, 2]


def test_a_cast_to_float64_gives_float32_unless_it_names_a_device():
    x = torch.ones(2, device="npu")
    wide = x.to("npu", torch.float64)
    assert {y.dtype for y in (wide, wide.double(), wide.to(torch.float64, copy=True), x + wide)} == {torch.float64}
    with warnings.catch_warnings(action="ignore"):
        assert {y.dtype for y in (x.double(), x.long().to(torch.float64))} == {torch.float32}


@pytest.mark.parametrize("reorder", [torch.Tensor.to, torch.Tensor.half, torch.Tensor.contiguous])
def test_reordering_to_channels_last_is_refused(reorder):
    with pytest.raises(RuntimeError, match="takes only contiguous_format"):
        reorder(torch.ones(2, 2, 2, 2, device="npu"), memory_format=torch.channels_last)


def test_large_float16_products_are_summed_in_float32_and_rounded_once():
    a, b, c = (torch.randint(-40, 40, (2, 32, 32)).half() for _ in range(3))
    exact = a.double() @ b.double()
    left, right, added = a.npu(), b.npu(), c.npu()
    assert torch.equal((left @ right).cpu(), exact.half())
    assert torch.equal(torch.addmm(added[0], left[0], right[0], beta=2).cpu(), (exact + 2 * c)[0].half())
    with pytest.raises(RuntimeError, match="same dtype"):
        left[0] @ right[0].float()
