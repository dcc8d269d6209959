"""Which releases of torch the toolkit runs on, and which torch_npu goes with each. It does not import torch."""

from __future__ import annotations

from importlib import metadata

from npu_core.errors import TorchVersionError

_OLDEST, _NEWEST = (2, 10), (2, 14)
"""The packages' metadata says the same."""
_RANGE = f">={_OLDEST[0]}.{_OLDEST[1]},<{_NEWEST[0]}.{_NEWEST[1] + 1}"
_HINT = f"pip install 'torch{_RANGE}'"


def series_of(version: str) -> tuple[int, int]:
    """`(2, 10)` for `2.10.0+cpu`."""
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


def require_supported(version: str) -> None:
    """The toolkit builds against torch's headers and corrects its compiler, so another torch is not worth a try."""
    if not _OLDEST <= series_of(version) <= _NEWEST:
        oldest, newest = (f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise TorchVersionError(f"torch is {version}, but the toolkit needs {oldest} to {newest}", hint=_HINT)


def supported_torch() -> str:
    """The version of the installed torch. Raises if there is none, or the toolkit does not run on it."""
    try:
        version = metadata.version("torch")
    except metadata.PackageNotFoundError:
        raise TorchVersionError("torch is not installed", hint=_HINT) from None
    require_supported(version)
    return version


def torch_npu_series() -> str | None:
    """Each torch_npu is built for the torch of the same two numbers. None without a supported torch."""
    try:
        major, minor = series_of(supported_torch())
    except TorchVersionError:
        return None
    return f"{major}.{minor}"


def torch_npu_requirement() -> str:
    """What pip must be asked for, so that it does not replace a supported torch."""
    series = torch_npu_series()
    return f"torch_npu=={series}.*" if series else f"torch_npu{_RANGE}"
