"""TileLang's environment variables."""

from __future__ import annotations

from npu_core.settings import Setting, ValueType

_SPELLINGS = {
    **dict.fromkeys(("expert", "exp", "e"), "Expert"),
    **dict.fromkeys(("developer", "dev", "d"), "Developer"),
}


def _mode(text: str) -> str:
    if text.casefold() not in _SPELLINGS:
        raise ValueError(text)
    return _SPELLINGS[text.casefold()]


ASCEND_MODE = Setting(
    "TILELANG_ASCEND_MODE", ValueType("Developer or Expert", _mode), "Expert", "The mode of TileLang's npuir dialect."
)
