"""The side of the original on a CUDA GPU with the real TileLang. Its results replace those of the simulator."""

from __future__ import annotations

import importlib
from dataclasses import replace
from pathlib import Path

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.verify import calls, values
from npu_tilelang_migrate.migrate.verify.comparison import why_vacuous
from npu_tilelang_migrate.migrate.verify.modules import Modules, describe
from npu_tilelang_migrate.migrate.verify.plan import Project, Recording
from npu_tilelang_migrate.migrate.verify.session import Session
from npu_tilelang_migrate.migrate.verify.shelf import Shelf


class Gpu(Session):
    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(project, folder)
        self.modules = Modules(project.plans, project.with_kernels)

    def record(self, source: Path, position: int) -> None:
        plan, version = self.project.plans[source], importlib.import_module("tilelang").__version__
        module, shelf = self._original(plan), Shelf(self.folder, plan.kernels[position])
        dtype = getattr(importlib.import_module("tilelang.language"), "dtype", "".join)
        simulated = shelf.recording()
        recording = Recording(f"the original on an {torch.cuda.get_device_name()} with TileLang {version}", True)
        for case in simulated.cases or simulated.failed:
            own = values.map_leaves(case.calls, lambda x: dtype("".join(x)) if isinstance(x, m.DType) else x)
            try:
                case.outputs = calls.play(module, replace(case, calls=own), "cuda")
                reason = why_vacuous(case)
            except Exception as error:
                reason = f"the original fails: {describe(error)}"
            recording.obstacle = recording.obstacle or reason
            recording.cases += [] if reason else [case]
        recording.obstacle = recording.obstacle or simulated.obstacle
        shelf.put(recording)
