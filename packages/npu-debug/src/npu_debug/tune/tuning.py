"""Decides which runs to make: the baseline, and then each configuration against it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from npu_core.base.progress import track
from npu_core.diagnostics import Diagnostic, Location, Related
from npu_core.errors import NpuError
from npu_debug.tune import table, verdicts
from npu_debug.tune.params import Param, ParamError, ScriptText
from npu_debug.tune.records import Offer, Request, Run, Trial
from npu_debug.tune.runner import Runner


def tune(request: Request, runner: Runner) -> None:
    script = ScriptText(request.command[0])
    params, trials = script.params(request.params), _Trials(request, runner)
    if params:
        _tune_params(script, params, trials)
    else:
        _tune_autotuners(script.text, trials)


class _Trials:
    """Makes each run once, and judges it against the baseline."""

    def __init__(self, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self._runs: dict[object, Run] = {}
        self._objections: dict[int, Diagnostic | None] = {}
        self._is_repeatable = False

    def run(self, text: str, choices: Mapping[Offer, int]) -> Run:
        if (key := (text, frozenset(choices.items()))) not in self._runs:
            run = self._runs[key] = self._runner.run(text, choices)
            self._runs.setdefault((text, frozenset(run.choices.items())), run)
        return self._runs[key]

    def take_baseline(self, text: str, run: Run) -> None:
        if not run.launches:
            hint = "eager operators are not kernels, and those of other processes are not seen"
            raise NpuError("the script launched no kernel", kind="NO_KERNELS", hint=hint)
        self.baseline, self._baseline_text = run, text

    def judge(self, label: str, text: str, choices: Mapping[Offer, int]) -> Trial:
        run = self.run(text, choices)
        if run is not self.baseline and id(run) not in self._objections:
            found = self._objections[id(run)] = verdicts.objection(run, self.baseline, self._request)
            if found is not None and run.failure is None:
                self._require_repeatable()
            run.forget_values()
        return Trial(label, run, self._objections.get(id(run)))

    def _require_repeatable(self) -> None:
        """A difference from the baseline proves nothing if the baseline differs from itself."""
        if self._is_repeatable:
            return
        again = self._runner.run(self._baseline_text, self.baseline.choices)
        if found := verdicts.objection(again, self.baseline, self._request):
            raise NpuError(
                f"a second run of the baseline does not agree with the first: {found.message}",
                kind="NOT_REPEATABLE",
                location=found.location,
                hint="give the script the same inputs in each run. It may take a seed from the clock or from"
                " `torch.seed()`, or read a file that it has written",
            )
        self._is_repeatable = True


def _tune_params(script: ScriptText, params: Sequence[Param], trials: _Trials) -> None:
    settings = [dict(zip(params, values, strict=True)) for values in itertools.product(*(p.values for p in params))]
    # Of equally fast configurations the first is taken, so those that need fewer edits come first.
    settings.sort(key=lambda values: sum(value != script.own_value(param) for param, value in values.items()))
    labels = {script.text: _label({param: script.own_value(param) for param in params})}
    for values in settings:
        labels.setdefault(script.with_values(values), _label(values))
    own = trials.run(script.text, {})
    text = next((text for text in labels if trials.run(text, {}).failure is None), None)
    if text is None:
        raise _nothing_passes(own)
    trials.take_baseline(text, trials.run(text, {}))
    by_text = {text: trials.judge(labels[text], text, {}) for text in track(list(labels), "Trying configurations")}

    table.print_params(script, params)
    best = table.print_ranking(list(by_text.values()), trials.baseline, own)
    for param in params:
        if not _has_effect(param, script, settings, trials):
            first, *others = (Location(script.path, site.line) for site in param.sites)
            raise ParamError(
                f"`{param.name}` has no effect: each value gives the same launches of the same kernels",
                location=first,
                related=[Related("it was set here too", place) for place in others],
                hint="see whether the script uses it, or overrides it later. Launches that repeat another count once",
            )
    table.print_edits(script, next(text for text, trial in by_text.items() if trial is best), best, trials.baseline)
    table.print_caveat(trials.baseline)


def _has_effect(param: Param, script: ScriptText, settings: Iterable[Mapping[Param, str]], trials: _Trials) -> bool:
    """Whether a change of this value alone changes a launch. The script's own value counts as one of them."""
    pairs = [(values, {**values, param: param.values[0]}) for values in settings]
    pairs += [(values, {other: values[other] for other in values if other != param}) for values, _ in pairs]
    texts = [(script.with_values(one), script.with_values(other)) for one, other in pairs]
    runs = ((trials.run(one, {}), trials.run(other, {})) for one, other in texts if one != other)
    is_tried = False
    for one, other in runs:
        if one.failure and other.failure:
            continue
        if one.failure or other.failure or one.launches.keys() != other.launches.keys():
            return True
        is_tried = True
    return not is_tried


def _tune_autotuners(text: str, trials: _Trials) -> None:
    own = trials.run(text, {})
    trials.take_baseline(text, _first_that_passes(text, own, trials))
    choices = trials.baseline.choices
    if not choices:
        raise NpuError(
            "the script calls no autotuner that has a choice to make",
            kind="NOTHING_TO_TUNE",
            hint="name the values to try before the script, as in `npu tune --param BLOCK=64,128 script.py`",
        )
    # Each search is varied alone, so that one configuration's fault cannot count against another's.
    best_choices = dict(choices)
    for offer in choices:
        indices = track(range(len(offer.configs)), f"Trying configurations of {offer.function}")
        ranked = [trials.judge(offer.configs[index], text, {**choices, offer: index}) for index in indices]
        table.print_offer(offer)
        first = ranked[own.choices[offer]].run if offer in own.choices else trials.baseline
        best = table.print_ranking(ranked, trials.baseline, first)
        best_choices[offer] = best.run.choices.get(offer, choices[offer])
        table.print_choice(offer, best, trials.baseline)
    if sum(best_choices[offer] != choices[offer] for offer in choices) > 1:
        table.print_together(trials.judge("", text, best_choices), trials.baseline)
    table.print_caveat(trials.baseline)


def _first_that_passes(text: str, own: Run, trials: _Trials) -> Run:
    """Real autotuners pass over a configuration that faults. So change one choice at a time, while the run gets on."""
    run = own
    while run.failure is not None:
        changes = ({offer: index} for offer in reversed(run.choices) for index in range(len(offer.configs)))
        attempts = (trials.run(text, run.choices | change) for change in changes)
        further = next((one for one in attempts if one.failure is None or _progress(one) > _progress(run)), None)
        if further is None:
            raise _nothing_passes(own)
        run = further
    return run


def _progress(run: Run) -> tuple[int, int]:
    return len(run.choices), len(run.launches)


def _nothing_passes(own: Run) -> NpuError:
    assert own.failure is not None
    table.print_last_words(own)
    error = NpuError(own.failure.message)
    error.diagnostic = replace(own.failure, message=f"no configuration runs. As the script is: {own.failure.message}")
    return error


def _label(values: Mapping[Param, str]) -> str:
    return ", ".join(f"{param.name}={value}" for param, value in values.items())
