import copy

import pytest
import torch

DRAWS = {
    "randn": lambda: torch.randn(50, device="npu"),
    "randint": lambda: torch.randint(1000, (50,), device="npu"),
    "randperm": lambda: torch.randperm(50, device="npu"),
    "multinomial": lambda: torch.ones(99, device="npu").multinomial(50),
    "dropout": lambda: torch.nn.functional.dropout(torch.ones(50, device="npu")),
    "rrelu": lambda: torch.rrelu(-torch.ones(50, device="npu"), training=True),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_fixes_the_numbers_and_leaves_the_cpu_alone(name):
    draw, on_cpu = DRAWS[name], torch.get_rng_state()
    torch.npu.manual_seed(7)
    first, second = draw(), draw()
    torch.npu.manual_seed(7)
    assert torch.equal(draw(), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), on_cpu)


def test_torch_seeds_every_device_and_each_draws_alone():
    torch.manual_seed(3)
    assert torch.rand(4, device="npu:0").tolist() == torch.rand(4, device="npu:1").tolist()
    assert torch.npu.initial_seed() == 3


def test_state_is_saved_and_restored():
    states = torch.npu.get_rng_state_all()
    with torch.random.fork_rng([1], device_type="npu"):
        expected = torch.rand(4, device="npu:1").tolist()
    assert torch.rand(4, device="npu:1").tolist() == expected
    torch.npu.set_rng_state_all(states)
    assert torch.rand(4, device="npu:1").tolist() == expected


def test_a_generator_of_ones_own():
    generator, state = torch.Generator(device="npu").manual_seed(1), torch.npu.get_rng_state()
    twin = copy.deepcopy(generator)
    assert torch.equal(*(torch.rand(4, device="npu", generator=source) for source in (generator, twin)))
    assert torch.equal(torch.npu.get_rng_state(), state)


def test_a_generator_must_be_on_the_device_of_its_tensor():
    with pytest.raises(RuntimeError, match="'npu' device type for generator"):
        torch.rand(4, device="npu", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="same device"):
        torch.rand(4, generator=torch.Generator("npu"))
