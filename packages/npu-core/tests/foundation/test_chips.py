import pytest

from npu_core import chips
from npu_core.chips import Space
from npu_core.errors import UnknownChipError


@pytest.mark.parametrize(
    ("name", "cores", "ub", "l0c"),
    [("Ascend950", 32, 253_952, 262_144), (" 910b", 24, 196_608, 131_072), ("ASCEND910B4", 20, 196_608, 131_072)],
)
def test_a_chip_or_family_is_found_in_any_spelling(name, cores, ub, l0c):
    chip = chips.find_chip(name)
    assert (chip.cube_cores, chip.vector_cores) == (cores, 2 * cores)
    assert (chip.memory[Space.UB], chip.memory[Space.L0C]) == (ub, l0c)


def test_the_current_chip_is_a_950_unless_another_is_named(monkeypatch):
    monkeypatch.delenv("NPU_SOC", raising=False)
    assert chips.current_chip() == chips.find_chip("Ascend950")
    monkeypatch.setenv("NPU_SOC", "Ascend910_9362")
    assert chips.current_chip().name == "Ascend910_9362"


def test_an_unknown_chip_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("NPU_SOC", "Ascend310")
    with pytest.raises(UnknownChipError, match="'Ascend310' in NPU_SOC") as caught:
        chips.current_chip()
    assert all(name in caught.value.diagnostic.hint for name in chips.CHIPS)
