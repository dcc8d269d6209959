"""One side of `--verify`, as a process. Its arguments are the side, and the folder that both sides share."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path

import torch

from npu_tilelang_migrate.migrate.verify import original, ported


def main(side: str, folder: Path) -> None:
    plan = pickle.loads((folder / "plan").read_bytes())
    if side == "port":
        judgement = ported.judge(plan, torch.load(folder / "recording", weights_only=False))
        (folder / "judgement").write_bytes(pickle.dumps(judgement))
    else:
        torch.save(original.record(plan, on_gpu=side == "gpu"), folder / "recording")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
