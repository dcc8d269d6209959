"""A test double of torch_npu. Its tensors are the simulated device's, and its task queue is runtime.cpp's."""

import ctypes
import os
from pathlib import Path

import torch

from npu_core.device import startup

library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libtorch_npu.so"))
library.double_launches.restype = ctypes.c_char_p
private_formats = set()
"""The addresses of tensors that count as FRACTAL_NZ."""
entries = []
"""Those that have been launched."""

ERROR = (
    "there is an aivec error exception, core id is 5, error code = 0, dump info: pc start: 0x1240001000,"
    " current: 0x1240001048, vec error info: 0"
)
PLOG = """\
[ERROR] IDEDD(1,python):2026-01-02-03:04:05.678.901 [Dump][Exception] Error PC information. coreId={core}, coreType=1, \
originalStartPC=0x1240001000, fixedStartPC=0x1240001000, originalCurrentPC=0x1240001048, fixedCurrentPC=0x1240001040, \
fixedPCOffset=0x40.
[ERROR] IDEDD(1,python):2026-01-02-03:04:05.678.902 [Dump][Exception] Error symbol information. coreId={core}, \
coreType=1, symbol={entry}+0x40.
"""


def get_npu_format(tensor):
    return 29 if tensor.data_ptr() in private_formats else 2


def launches():
    """Each launch since the last call: its entry, block_dim, stream and arguments."""
    rows = [line.split() for line in library.double_launches().decode().splitlines()]
    entries.extend(row[0] for row in rows)
    return [[entry, *(float(word) if "." in word else int(word) for word in words)] for entry, *words in rows]


def synchronize(device=None):
    status = library.double_synchronize()
    if status == 507035:
        launches()
        work = os.environ.get("ASCEND_WORK_PATH")
        if (
            logs := os.environ.get("ASCEND_PROCESS_LOG_PATH") or (work and f"{work}/log")
        ) and "DOUBLE_SILENT" not in os.environ:
            path = Path(logs, "debug", "plog", f"plog-{os.getpid()}_20260102030405678.log")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(PLOG.format(core=core, entry=entries[-1]) for core in (5, 6)))
    if status:
        raise RuntimeError(f"synchronize failed, error code is {status}\n" + ERROR * (status == 507035))


startup._start_simulated_device()
torch.npu.synchronize = synchronize
