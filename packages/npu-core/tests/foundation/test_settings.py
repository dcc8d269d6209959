from pathlib import Path

import pytest

from npu_core import settings
from npu_core.errors import SettingError


@pytest.mark.parametrize(
    ("setting", "text", "value"),
    [
        (settings.THREADS, " 3 ", 3),
        (settings.THREADS, "", 0),
        (settings.RANK, "-1", -1),
        (settings.SIM_MODE, "STEP", "step"),
        (settings.DISABLE_CACHES, "On", True),
        (settings.DISABLE_CACHES, "false", False),
        (settings.KERNEL_TIMEOUT, "0.5", 0.5),
        (settings.CACHE_DIR, "~/kernels", Path.home() / "kernels"),
    ],
)
def test_a_value_is_read_at_the_moment_of_use(monkeypatch, setting, text, value):
    monkeypatch.setenv(setting.variable, text)
    assert setting.get() == value


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        (settings.THREADS, "-1"),
        (settings.THREADS, "1.5"),
        (settings.DEVICE_COUNT, "17"),
        (settings.SIM_MODE, "slow"),
        (settings.DISABLE_CACHES, "2"),
        (settings.KERNEL_TIMEOUT, "nan"),
    ],
)
def test_a_bad_value_names_its_variable(monkeypatch, setting, text):
    monkeypatch.setenv(setting.variable, text)
    with pytest.raises(SettingError, match=f"{setting.variable} is '{text}', but it must be"):
        setting.get()
