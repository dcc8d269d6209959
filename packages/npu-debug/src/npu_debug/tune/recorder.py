"""The plugin inside one run. It answers the autotuners, and checks, times and records each launch."""

from __future__ import annotations

import functools
import hashlib
import re
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NoReturn, Protocol

import torch

from npu_core import autotuning, ir, ops
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import NpuError
from npu_core.hookspecs import hookimpl
from npu_core.pipeline import Artifact, Launcher
from npu_core.simulator import Simulation
from npu_debug import builds
from npu_debug.profile.observer import Profiler
from npu_debug.sanitizer.checker import Checker
from npu_debug.sanitizer.streams.checker import StreamChecker
from npu_debug.storages import Copies, digest, has_elements
from npu_debug.tune.outputs import OutputTracker, is_unwritten, storage_size
from npu_debug.tune.records import Cost, Launch, Offer, Run

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Reporter(Protocol):
    def save(self) -> None:
        """Hand over what is known so far, in case the process dies."""

    def fail(self, why: BaseException | Diagnostic) -> NoReturn:
        """End the run at once. An exception would not do, since scripts that try many sizes catch them all."""


class Recorder:
    def __init__(self, run: Run, choices: Mapping[Offer, int], known: Mapping[str, Cost], reporter: Reporter) -> None:
        """A launch whose identity is `known` has passed the sanitizer in an earlier run, and now only runs."""
        self._run, self._choices, self._known, self._reporter = run, choices, known, reporter
        self._tracker = OutputTracker(run.outputs)
        self._costs: dict[str, Cost] = {}
        """Of this run's launches, by a hash of all but the values of their float tensors."""
        self._lock = threading.RLock()
        self._is_recording = self._is_benchmarking = False

    @hookimpl
    def npu_autotune(self, search: autotuning.Search) -> int:
        configs = (", ".join(f"{name}={value!r}" for name, value in config.items()) for config in search.configs)
        key, *texts = (_ADDRESS.sub("", text) for text in (search.key, *configs))
        offer = Offer(search.function, str(search.location or ""), key, tuple(texts), repeat=0)
        while offer in self._run.choices:
            offer = offer._replace(repeat=offer.repeat + 1)
        index = self._run.choices[offer] = self._choices.get(offer, 0)
        self._reporter.save()
        try:
            if offer not in self._choices:
                index = self._run.choices[offer] = autotuning.first_that_fits(search)
            search.build(index)
            if search.benchmark is not None:
                self._is_benchmarking = True
                search.benchmark(index)
        except Exception as error:
            self._reporter.fail(error)
        self._is_benchmarking = False
        return index

    @hookimpl(wrapper=True, tryfirst=True)
    def npu_launch(self, artifact: Artifact) -> Generator[None, Launcher | None, Launcher | None]:
        yield
        if artifact.kernel.level is ir.Level.REFERENCE:
            message = f"kernel `{artifact.kernel.name}` is written for a GPU, and has no modelled time"
            hint = "port it with `npu migrate`, and tune the port"
            self._reporter.fail(Diagnostic("UNSUPPORTED", message, hint=hint, location=artifact.kernel.location))
        self._run.chip = artifact.options.chip.name
        return functools.partial(self._launch, _Kernel(artifact))

    @hookimpl
    def npu_stream_observer(self) -> StreamChecker:
        return _OperatorObserver(self._note_operator)

    @hookimpl
    def npu_diagnostic(self, diagnostic: Diagnostic) -> None:
        if diagnostic.severity is Severity.ERROR:
            self._run.last_refusal = diagnostic

    def _note_operator(self, name: str, reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]) -> None:
        self._record(self._record_operator, name, reads, writes)

    def _launch(self, kernel: _Kernel, *args: Any) -> None:
        self._record(self._record_launch, kernel, args)

    def _record(self, note: Callable[..., None], *arguments: Any) -> None:
        """The operators with which the recorder itself reads tensors are not the script's."""
        with self._lock:
            if not self._is_recording:
                self._is_recording = True
                try:
                    note(*arguments)
                except NpuError as error:
                    self._reporter.fail(error)
                finally:
                    self._is_recording = False

    def _record_operator(self, name: str, reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]) -> None:
        reads, writes = ([tensor for tensor in tensors if has_elements(tensor)] for tensors in (reads, writes))
        self._run.eager_bytes += sum(tensor.nbytes for tensor in (*reads, *writes))
        self._tracker.note_operator(name, reads, writes)

    def _record_launch(self, kernel: _Kernel, args: Sequence[Any]) -> None:
        named = {param.name: arg for param, arg in zip(kernel.ir.params, args, strict=False)}
        tensors = {name: arg for name, arg in named.items() if has_elements(arg)}
        reads = {name: tensor for name, tensor in tensors.items() if name not in kernel.write_only}
        writes = {name: tensor for name, tensor in tensors.items() if name in kernel.written}
        has_plain_output = bool(writes.keys() - reads.keys())
        workspaces = [name for name in writes if has_plain_output and name in reads and is_unwritten(writes[name])]

        # Integers can steer a kernel's loops and addresses. Floats are taken not to, as in `npu profile`.
        contents = {name: digest(tensor) for name, tensor in reads.items() if name not in workspaces}
        integers = [contents[name] for name in contents if not reads[name].is_floating_point()]
        storages = [id(tensor.untyped_storage()) for tensor in tensors.values()]
        work = _hash(kernel.code, list(map(_describe, args)), list(map(storages.index, storages)), integers)
        identity = _hash(work, contents, self._is_benchmarking)

        if (cost := self._costs.get(work) or self._known.get(identity)) is not None:
            kernel.simulation.run(args)
        else:
            cost = self._check_and_time(kernel, args)
        self._costs[work] = cost
        self._tracker.note_launch(kernel.ir, identity, reads, writes, workspaces)
        found = [(tensor, self._tracker.output_in(tensor)) for tensor in tensors.values()]
        outputs = [output for _, output in found if output is not None]
        sizes = [storage_size(tensor) for tensor, output in found if output is None]
        launch = Launch(kernel.ir.name, kernel.ir.location, kernel.code, cost, self._is_benchmarking, outputs, sizes)
        self._run.launches.setdefault(identity, launch)

    def _check_and_time(self, kernel: _Kernel, args: Sequence[Any]) -> Cost:
        """The profiler gets copies, since the kernel may work in place or add to its output."""
        copies = Copies((arg for arg in args if isinstance(arg, torch.Tensor)), "cpu")
        for finding in kernel.checker.run(args).findings:
            if finding.severity is Severity.ERROR:
                self._reporter.fail(finding)
        profile = kernel.profiler.run(copies.in_place_of(args))
        return Cost(profile.microseconds(profile.modelled_cycles), profile.modelled_bottleneck, profile.least_gm_bytes)


class _Kernel:
    """A kernel that the script has built, with the tools that launch it."""

    def __init__(self, artifact: Artifact) -> None:
        artifact = builds.observable(artifact)
        self.ir = artifact.kernel
        self.code = _hash(ir.to_text(self.ir, locations=False), artifact.options.chip.name)
        self.written, self.write_only = ops.written_pointers(self.ir), ops.write_only_pointers(self.ir)
        self.simulation, self.checker, self.profiler = Simulation(artifact), Checker(artifact), Profiler(artifact)


class _OperatorObserver(StreamChecker):
    """Checks the streams as in any run, and also tells of each eager operator."""

    def __init__(self, tell: Callable[[str, Sequence[torch.Tensor], Sequence[torch.Tensor]], None]) -> None:
        super().__init__()
        self._tell = tell

    def access(
        self, name: str, device: int, stream: int, reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]
    ) -> None:
        super().access(name, device, stream, reads, writes)
        self._tell(name, reads, writes)


def _describe(arg: object) -> object:
    return (arg.dtype, arg.shape, arg.stride(), arg.storage_offset()) if isinstance(arg, torch.Tensor) else arg


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
