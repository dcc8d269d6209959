import linecache

import pytest

from npu_core import device


@pytest.fixture(autouse=True)
def npu():
    device.ensure_device()


@pytest.fixture
def refusal():
    """Launch a kernel that must be refused, and give the error with the text of the line that it points at."""

    def launch(kind, kernel, *args, grid=(1,), **kwargs):
        with pytest.raises(kind) as caught:
            kernel[grid](*args, **kwargs)
        location = caught.value.diagnostic.location
        return caught.value.diagnostic.message, linecache.getline(location.file, location.line).strip()

    return launch
