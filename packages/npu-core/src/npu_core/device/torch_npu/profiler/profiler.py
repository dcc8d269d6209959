"""The profiler that scripts start, step and stop."""

from __future__ import annotations

import dataclasses
import enum
import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import torch
from torch.profiler import ProfilerAction

from npu_core import settings
from npu_core.base.logs import log
from npu_core.device.npu.devices import synchronize
from npu_core.device.torch_npu.profiler import files
from npu_core.device.torch_npu.profiler.experimental_config import _ExperimentalConfig
from npu_core.device.torch_npu.profiler.recorder import Recorder
from npu_core.device.torch_npu.profiler.records import Records
from npu_core.profiling import listening

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
_torch_schedule = torch.profiler.schedule
"""`transfer_to_npu` replaces torch's with ours."""

PathLike = str | os.PathLike[str]


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """torch's schedule. As in torch_npu, a count that is too small gets a warning and the least value."""
    counts = {"wait": wait, "active": active, "warmup": warmup, "repeat": repeat, "skip_first": skip_first}
    for name, count in counts.items():
        least = 1 if name == "active" else 0
        if not isinstance(count, int) or count < least:
            log.warning(f"The profiler's schedule cannot have {name}={count!r}, and takes {least}.")
            counts[name] = least
    actions: Callable[[int], ProfilerAction] = _torch_schedule(**counts, skip_first_wait=skip_first_wait)
    return actions


class _KinetoProfile:
    """Records from `start` to `stop`."""

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
    ) -> None:
        if not isinstance(experimental_config, _ExperimentalConfig | None):
            log.warning("The profiler ignores an experimental_config that is not torch_npu's.")
            experimental_config = None
        self._config = experimental_config or _ExperimentalConfig()
        if left_out := self._config.left_out():
            log.warning(f"The simulated device's profile will lack what these ask for: {', '.join(left_out)}.")
        # Scripts also pass torch's own activities, whose every device stands for the npu.
        kinds = {"CPU" if activity.name == "CPU" else "NPU" for activity in activities or ProfilerActivity}
        self._options: dict[str, Any] = dataclasses.asdict(self._config) | {
            "activities": sorted(kinds),
            "record_shapes": record_shapes,
            "profile_memory": profile_memory,
            "with_stack": with_stack or with_modules,
        }
        self.metadata: dict[str, Any] = {}
        self._make_trace_id, self._trace_id = custom_trace_id_callback, ""
        self._recorder: Recorder | None = None
        self._records: Records | None = None

    def start(self) -> None:
        if listening.listener is not None:
            log.warning("A profiler is running already, so this one records nothing.")
            return
        self._trace_id = self._make_trace_id() if self._make_trace_id else uuid.uuid4().hex.upper()
        self._recorder, self._records = Recorder(self._options, self._config), None
        self._recorder.start()

    def stop(self) -> None:
        if (recorder := self._recorder) is not None:
            recorder.stop()
            self._recorder, self._records = None, recorder.records
            if "NPU" in self._options["activities"]:
                synchronize()

    def add_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        try:
            self.metadata[key] = json.loads(value)
        except ValueError:
            log.warning(f"The profiler leaves out the metadata {key!r}, which is not JSON.")

    def get_trace_id(self) -> str:
        return self._trace_id

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self._make_trace_id = callback

    def export_chrome_trace(self, output_path: PathLike) -> None:
        if records := self._finished():
            files.write_trace(records, Path(output_path))

    def export_stacks(self, output_path: PathLike, metric: str = "self_cpu_time_total") -> None:
        if not self._options["with_stack"]:
            log.warning("export_stacks() writes nothing without with_stack=True.")
        elif records := self._finished():
            files.write_stacks(records, Path(output_path), on_device=metric == "self_npu_time_total")

    def export_memory_timeline(self, output_path: PathLike, device: str | None = None) -> None:
        log.warning(f"{output_path} is not written: the simulated device has only the profile's memory_record.csv.")

    def _finished(self) -> Records | None:
        if self._records is None:
            log.warning("The profiler has finished no recording, so nothing is written. Stop it, or call step() more.")
        return self._records


class profile(_KinetoProfile):
    """Records in the cycles of a schedule, and hands each to `on_trace_ready`."""

    def __init__(
        self,
        *,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        execution_trace_observer: Any = None,
        use_cuda: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.schedule, self.record_steps = schedule or (lambda step: ProfilerAction.RECORD), schedule is not None
        self.on_trace_ready, self.execution_trace_observer = on_trace_ready, execution_trace_observer
        self.step_num, self.stopped = 0, True
        self.current_action = self.schedule(0)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        self.stopped = False
        self._begin_step()
        if self.execution_trace_observer:
            self.execution_trace_observer.start()

    def step(self) -> None:
        if self.stopped:
            log.warning("The profiler is not running, so step() does nothing.")
            return
        self.step_num += 1
        before, self.current_action = self.current_action, self.schedule(self.step_num)
        if before is ProfilerAction.RECORD_AND_SAVE or self.current_action not in _RECORDING:
            self._end_cycle()
        self._begin_step()

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            self._end_cycle()
            if self.execution_trace_observer:
                self.execution_trace_observer.stop()

    def _begin_step(self) -> None:
        if self.current_action in _RECORDING and self._recorder is None:
            super().start()
        if self.record_steps and self._recorder is not None:
            self._recorder.set_step(self.step_num)

    def _end_cycle(self) -> None:
        if self._recorder is not None:
            super().stop()
            if self.on_trace_ready:
                self.on_trace_ready(self)


def tensorboard_trace_handler(
    dir_name: PathLike | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[_KinetoProfile], None]:
    """Gives each cycle a folder. Without `analyse_flag` it holds only the records, until `analyse` is called."""
    work = settings.WORK_PATH.get()
    root = Path(dir_name or (work / "profiling_data" if work else ".")).absolute()

    def write(profiler: _KinetoProfile) -> None:
        if records := profiler._finished():
            metadata = profiler.metadata | {"trace_id": profiler.get_trace_id()}
            folder = files.save(records, metadata, root, worker_name)
            if analyse_flag:
                files.write_results(records, folder)

    return write


def analyse(profiler_path: PathLike, max_process_number: int = 1, export_type: str | list[str] | None = None) -> None:
    """Write the results of a profile's folder, or of each one in a folder."""
    root = Path(profiler_path)
    folders = [folder for folder in (root, *sorted(root.glob("*_ascend_pt"))) if (folder / files.RECORDS).is_file()]
    if not folders:
        log.warning(f"{root} holds no profile of the simulated device, so nothing is analysed.")
    for folder in folders:
        files.write_results(Records.from_json(json.loads((folder / files.RECORDS).read_bytes())), folder)
