"""The side of the original on the simulator: finds cases for each kernel, and runs them."""

from __future__ import annotations

import contextlib
import importlib.util
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host.values import TorchDType
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.transform.tiling import CHUNKED
from npu_tilelang_migrate.migrate.verify import calls, inputs, sizes, values
from npu_tilelang_migrate.migrate.verify.builds import Builder, Built, NotBuilt
from npu_tilelang_migrate.migrate.verify.comparison import is_unstable, why_vacuous
from npu_tilelang_migrate.migrate.verify.endings import EndOfTest
from npu_tilelang_migrate.migrate.verify.full_size import at_full_size
from npu_tilelang_migrate.migrate.verify.modules import Modules, describe, import_root
from npu_tilelang_migrate.migrate.verify.operations import operations_of
from npu_tilelang_migrate.migrate.verify.plan import LONG_ROWS, Case, Project, Recording
from npu_tilelang_migrate.migrate.verify.recorder import Recorder
from npu_tilelang_migrate.migrate.verify.session import Session, search_path
from npu_tilelang_migrate.migrate.verify.shelf import Shelf
from npu_tilelang_migrate.migrate.verify.tensors import STYLES, UnknownSize

_SEARCHES = 3
"""How many sets of guessed arguments are run before a kernel is given up."""


class Tests(Session):
    """Runs tests, and leaves the cases that they make on the kernels' shelves."""

    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(project, folder)
        self._recorder = Recorder(project, folder)
        # What goes wrong in a test's own file is for pytest to see.
        tests = {path for path in project.plans if path in project.tests or path.name == "conftest.py"}
        files = (path for path, plan in project.plans.items() if plan.kernels or path not in tests)
        self.modules = Modules(files, project.with_kernels, self._recorder.watch)

    def of_project(self, path: Path) -> str:
        """Runs one file under pytest. Returns why that could not be done, if it could not."""
        if importlib.util.find_spec("pytest") is None:
            return "pytest is not installed"
        from npu_tilelang_migrate.migrate.verify import project_tests

        # Tests that the user names may lie anywhere, and import any script. Others find those beside them.
        plans = (self.project.plans[source] for source in self.project.with_kernels)
        wanted = (plan for plan in plans if plan.package is not None or self.project.are_tests_named)
        roots = [search_path(plan.source, plan.package)[-1] for plan in wanted]
        self._activate([import_root(path), *roots, Path.cwd()])
        with self._recorder.recording("the project's tests"):
            return project_tests.run(path, self._recorder, self.project.are_tests_named)

    def of_file(self, source: Path) -> None:
        """Runs the file as a script, and then its `test_*` functions if that launched nothing."""
        self._activate(search_path(source, None))
        torch.manual_seed(0)
        with self._recorder.recording("the file's own test"), self.modules.as_main(source) as module:
            with contextlib.suppress(EndOfTest), self._recorder.one_test():
                self.modules.run(module)
            for name, test in list(vars(module).items()) if not self._recorder.kept else ():
                if name.startswith("test") and callable(test):
                    with contextlib.suppress(Exception, SystemExit, EndOfTest), self._recorder.one_test():
                        test()

    def with_inputs(self, source: Path) -> None:
        """A file's `run` knows best how to get from the tensors of `--inputs` to a launch."""
        assert self.project.inputs is not None
        with self._recorder.recording("--inputs"), contextlib.suppress(Exception):
            run = self._original(self.project.plans[source]).run
            for tensors in inputs.read_inputs(self.project.inputs):
                moved = values.copied(dict(tensors) if isinstance(tensors, Mapping) else tensors, "npu")
                with contextlib.suppress(Exception):
                    run(**moved) if isinstance(moved, Mapping) else run(*moved)


class Original(Session):
    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(project, folder)
        self.modules = Modules(project.plans, project.with_kernels)

    def record(self, source: Path, position: int, guesses: Mapping[str, Any] | None = None) -> list[str]:
        """Leaves a kernel's recording on its shelf. Returns why statements of the project have failed so far.

        `guesses` are arguments that its port is known to take.
        """
        plan = self.project.plans[source]
        kernel, module = plan.kernels[position], self._original(plan)
        runner, shelf = _Runner(module, kernel), Shelf(self.folder, kernel)
        if kernel.entry not in vars(module):
            runner.recording.obstacle = self.modules.why_missing(module, kernel.entry)
        else:
            builder = Builder(module, kernel, self.project.arguments, self.project.literals)
            for case in shelf.seen():
                runner.add(case)
            try:
                self._add_more(runner, builder, shelf.too_large() if guesses is None else guesses)
            except NotBuilt as error:
                runner.note(str(error))
        if not runner.recording.cases and (failure := self.modules.first_failure(module)) is not None:
            runner.recording.obstacle += f" (line {failure.location.line} of the file fails too: {failure.reason})"
        shelf.put(runner.recording)
        return [failure.reason for failure in self.modules.failures]

    def _add_more(self, runner: _Runner, builder: Builder, too_large: Mapping[str, Any] | None) -> None:
        cases, given = runner.recording.cases, self.project.arguments
        known = values.unpacked(dict(too_large or (cases[0].arguments if cases else {})), runner.module)
        known = values.map_leaves(dict(runner.kernel.calling.values), _as_real) | known
        if self.project.inputs is not None and not cases:
            for tensors in _supplied(self.project.inputs):
                built, args = inputs.fitted(builder, builder.search(known), given, tensors)
                known = built.values if runner.add(runner.case(built, args, "--inputs")) else known
            if not cases:
                return
        even, is_made_up = sizes.resized(builder, builder.search(known), known), not cases
        if too_large is not None or not cases:
            for seed in range(1, _SEARCHES + 1):
                if runner.made_up(even, given, "the signature") or cases or seed == _SEARCHES:
                    break
                if (other := sizes.resized(builder, builder.search(known, seed), known)).calls == even.calls:
                    break
                even = other
            runner.recording.guessed = list(builder.guesses(even)) if is_made_up else []
            for built in sizes.other_flags(builder, even):
                runner.made_up(built, given, "other flags")
        any(runner.made_up(built, given, "ragged shapes") for built in sizes.ragged(builder, even))
        if any(change.startswith(CHUNKED) for change in runner.kernel.changes):
            any(runner.made_up(built, given, LONG_ROWS) for built in sizes.long_rows(builder, even))
        if self.project.inputs is None:
            runner.add_full_size(at_full_size(builder, even, known, given), given)


def _as_real(value: Any) -> Any:
    return value.dtype.as_torch() if isinstance(value, TorchDType) else value


def _supplied(path: Path) -> Iterator[inputs.Tensors]:
    try:
        yield from inputs.read_inputs(path)
    except Exception as error:
        raise NotBuilt(f"--inputs cannot be read: {describe(error)}") from None


def _reads_tensors(kernel: m.Kernel) -> bool:
    return not written_by(kernel.body).issuperset(m.find(kernel.params, m.Buffer))


class _Runner:
    def __init__(self, module: types.ModuleType, kernel: KernelPort) -> None:
        self.module, self.kernel, self.recording = module, kernel, Recording()

    def note(self, obstacle: str) -> None:
        self.recording.obstacle = self.recording.obstacle or obstacle

    def add(self, case: Case) -> bool:
        """Keeps a case if the original runs it, and gives results that a wrong port would not."""
        try:
            with calls.launches() as launched:
                case.outputs = calls.play(self.module, case, "npu")
        except Exception as error:
            self.note(f"the original fails: {describe(error)}")
            self.recording.failed.append(case)
            return False
        self.note(reason := why_vacuous(case, any(_reads_tensors(kernel.model) for kernel in launched)))
        self.recording.cases += [] if reason else [case]
        return not reason

    def case(self, built: Built, args: Sequence[Any], origin: str) -> Case:
        return Case(self.kernel.entry, built.calls_with(args), origin, arguments=values.packed(built.values))

    def add_full_size(self, built: Built, given: Mapping[str, Any]) -> None:
        with contextlib.suppress(UnknownSize, AttributeError):
            self.recording.full_size = self.case(built, built.signature.arguments(given, "plain"), "full size")
            self.recording.operations = operations_of(built.signature.kernel, built.signature.size)

    def made_up(self, built: Built, given: Mapping[str, Any], origin: str) -> bool:
        try:
            tries = (self.case(built, built.signature.arguments(given, style), origin) for style in STYLES)
            return any(self.add(case) and self._is_stable(case) for case in tries)
        except (UnknownSize, AttributeError) as error:  # Torch has no dtype for a pointer.
            self.note(f"no tensors can be made for it: {error}")
            return False

    def _is_stable(self, case: Case) -> bool:
        """Random numbers may be far from what a kernel is made for, as for a solver that then does not converge."""
        if any(tensor.dtype is torch.float32 for tensor in values.tensors_in(case.calls)):
            with contextlib.suppress(Exception):
                nearby = replace(case, calls=values.map_tensors(case.calls, values.nudged))
                # Some elements change wherever a kernel rounds or chooses. After one unstable case, any is suspect.
                share = 0 if any(earlier.is_unstable for earlier in self.recording.cases) else 1 / 3
                case.is_unstable = is_unstable(case, calls.play(self.module, nearby, "npu"), share)
        return not case.is_unstable
