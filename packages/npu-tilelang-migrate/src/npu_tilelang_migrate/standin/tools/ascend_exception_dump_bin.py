"""`tilelang.tools.ascend_exception_dump_bin`: the tensors of a crash dump, as the A tree hands them out."""

from __future__ import annotations

import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from npu_core import dumps

__all__ = ["parse_exception_dump"]

_POLL_SECONDS = 0.05


def parse_exception_dump(
    dump_path: str | os.PathLike[str],
    kernel_name: str = "main_kernel",
    output_dir: str | os.PathLike[str] | None = None,
    wait_seconds: float = 2.0,
) -> list[dict[str, Any]]:
    """The tensors of a kernel's newest dump, as they were before the launch.

    Each has `data` (a NumPy array, of float32 for bfloat16), `type` (`input`, `output` or `workspace`), `index`
    among those of its type, `dtype`, and `file`, which holds its bytes. `kernel_name` may end in `_kernel` or not.
    """
    dump = dumps.read(_newest(Path(dump_path), kernel_name, wait_seconds) / "dump.json")
    folder = dump.folder / "tensors" if output_dir is None else Path(output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    found = []
    for record, tensor in dump.tensors():
        index, dense = counts[record.role], tensor.cpu().contiguous()
        counts[record.role] += 1
        file = folder / f"{dump.name}.{record.role}.{index}.{record.dtype}.bin"
        file.write_bytes(dense.reshape(-1).view(torch.uint8).numpy().tobytes())
        data = (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy()
        found.append({"data": data, "type": record.role, "index": index, "dtype": record.dtype, "file": str(file)})
    return found


def _newest(path: Path, kernel_name: str, wait_seconds: float) -> Path:
    deadline = time.monotonic() + wait_seconds
    while True:
        for name in (kernel_name, kernel_name.removesuffix("_kernel")):
            for folder in dumps.find(path, kernel=name) if path.exists() else ():
                return folder
        if time.monotonic() >= deadline:
            raise FileNotFoundError(
                f"{path} holds no dump of the kernel `{kernel_name}`. A launch that faults is dumped under"
                " ASCEND_DUMP_PATH, if npu-toolkit[debug] is installed."
            )
        time.sleep(_POLL_SECONDS)
