"""Ports files, has the ports verified, and writes those that have not failed."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npu_core.base import children
from npu_core.base.progress import if_slow, track
from npu_core.diagnostics import Diagnostic, Location
from npu_tilelang_migrate.host import SourceFile, UnreadableError
from npu_tilelang_migrate.migrate import placing
from npu_tilelang_migrate.migrate.jobs import Job, find_tests
from npu_tilelang_migrate.migrate.outcome import Outcome, Request
from npu_tilelang_migrate.migrate.port import port_file
from npu_tilelang_migrate.migrate.verify import driver, staging
from npu_tilelang_migrate.migrate.verify.call_sites import literals_by_name
from npu_tilelang_migrate.migrate.verify.plan import Plan, Project
from npu_tilelang_migrate.migrate.write.text import is_main_block


def run(jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    packages: dict[Path, Job] = {}
    for outcome in _verified(jobs, request) if request.verify else _unchecked(jobs, request):
        if outcome.job.package is not None and outcome.is_written and outcome.ported:
            packages.setdefault(outcome.job.package, outcome.job)
        yield outcome
    for job in packages.values():
        yield placing.write_package_test(job, request.force)


def _unchecked(jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    for job in jobs:
        placing.write_unchecked(outcome := _port(job, request), request)
        yield outcome


def _verified(jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    # All files are ported before any is verified, because the ports may import each other.
    outcomes = [_port(job, request) for job in track(jobs, "Porting")]
    with children.temporary_folder("npu-ports-") as scratch:
        files = {one.job.target: one.job.source if one.job.is_data else one.text for one in outcomes}
        staged = staging.stage({target: what for target, what in files.items() if what is not None}, scratch)
        project = _project(outcomes, request, staged)
        kept = {str(place): target for target, place in staged.items()}
        with driver.verifying(project) as verifier:
            for path, found in verifier.run_tests():
                yield Outcome(Job(path, path, path.parent, is_in_project=True), findings=[found])
            for outcome in track(outcomes, "Verifying"):
                if outcome.text is None or not outcome.ported:
                    placing.write_unchecked(outcome, request)
                else:
                    with if_slow("Still verifying") if len(outcomes) == 1 else contextlib.nullcontext():
                        judgement = verifier.verify(project.plans[outcome.job.source.absolute()])
                    outcome.verdicts = judgement.verdicts
                    placing.write_judged(outcome, request, judgement.saved_results)
                    kept[str(staged[outcome.job.target])] = outcome.failed_port or outcome.job.target
                    outcome.findings += (_moved(found, kept) for found in judgement.findings)
                    for verdict in outcome.verdicts.values():
                        verdict.findings = [_moved(found, kept) for found in verdict.findings]
                yield outcome


def _port(job: Job, request: Request) -> Outcome:
    if job.is_data:
        return Outcome(job)
    try:
        source = SourceFile.open(job.source)
    except UnreadableError as error:
        return Outcome(job, findings=[error.diagnostic])
    port = port_file(source, request.arguments, request.to_float16, role=job.role)
    return Outcome(job, port.kernels, list(port.notes), source, port.text, needs_saved_results=port.needs_saved_results)


def _project(outcomes: Sequence[Outcome], request: Request, staged: Mapping[Path, Path]) -> Project:
    plans, trees, factories = {}, [], dict[str, ast.arguments]()
    for outcome in outcomes:
        if outcome.source is None or outcome.text is None:
            continue
        job, body, entries = outcome.job, outcome.source.tree.body, {kernel.entry for kernel in outcome.ported}
        source, package = job.source.absolute(), job.package and job.package.absolute()
        has_own_test = package is None or any(map(is_main_block, body))
        plans[source] = Plan(
            source, staged[job.target], outcome.ported, package, outcome.needs_saved_results, has_own_test
        )
        trees.append(outcome.source.tree)
        factories |= {one.name: one.args for one in body if isinstance(one, ast.FunctionDef) and one.name in entries}
    tests = find_tests(request.tests, [outcome.job for outcome in outcomes])
    if not request.tests:  # A file with kernels is run as its own test.
        tests = [path for path in tests if path in plans and not (plans[path].kernels and plans[path].has_own_test)]
    inputs, literals = request.inputs and request.inputs.absolute(), literals_by_name(trees, factories)
    return Project(plans, request.arguments, inputs, request.to_float16, tests, bool(request.tests), literals)


def _moved(found: Diagnostic, kept: Mapping[str, Path]) -> Diagnostic:
    """With the places in the ports' scratch copies, which are about to go, in the files that stay."""

    def moved(place: Any) -> Any:
        is_staged = isinstance(place, Location) and place.file in kept
        if not is_staged:
            return place
        lines = tuple(place.file_lines())  # The file that stays may not be written yet.
        return replace(place, file=str(kept[place.file]), caller=moved(place.caller), lines=lines)

    related = tuple(replace(other, location=moved(other.location)) for other in found.related)
    return replace(found, location=moved(found.location), related=related)
