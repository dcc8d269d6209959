"""The folder through which the sides hand each other tensors. What is in it outlives a side's crash."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import torch

from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify.plan import Case, Recording


class Shelf:
    """One kernel's part of that folder."""

    def __init__(self, folder: Path, kernel: KernelPort) -> None:
        self._folder = folder / _digest(str(kernel.location))
        self._folder.mkdir(exist_ok=True)

    def has_room_for(self, outline: str, limit: int) -> bool:
        """Whether a case of these shapes and values would be new, and fewer than `limit` are there."""
        found = self._seen_files()
        return len(found) < limit and not any(path.name.endswith(_digest(outline)) for path in found)

    def add_seen(self, case: Case, outline: str) -> None:
        self._save(case, f"seen-{len(self._seen_files()):03}-{_digest(outline)}")

    def seen(self) -> list[Case]:
        """The cases that tests were seen to make, in order."""
        return [self._load(path.name) for path in self._seen_files()]

    def add_too_large(self, arguments: dict[str, Any]) -> bool:
        """Keeps the arguments of the first launch that was too large to run. Returns whether this is that one."""
        if is_first := self.too_large() is None:
            self._save(arguments, "too-large")
        return is_first

    def too_large(self) -> dict[str, Any] | None:
        return self._load("too-large") if (self._folder / "too-large").exists() else None

    def put(self, recording: Recording) -> None:
        self._save(recording, "recording")
        for path in self._seen_files():
            path.unlink()

    def recording(self) -> Recording:
        found: Recording = self._load("recording")
        return found

    def clear(self) -> None:
        for path in self._folder.iterdir():
            path.unlink()

    def _seen_files(self) -> list[Path]:
        return sorted(self._folder.glob("seen-*"))

    def _save(self, value: object, name: str) -> None:
        torch.save(value, draft := self._folder / "draft")
        draft.replace(self._folder / name)

    def _load(self, name: str) -> Any:
        return torch.load(self._folder / name, weights_only=False)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
