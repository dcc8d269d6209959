"""What `npu tune` prints."""

from __future__ import annotations

import os
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from npu_core.cli.tables import print_table
from npu_core.diagnostics import Diagnostic
from npu_debug.tune.params import Param, ScriptText
from npu_debug.tune.records import Offer, Run, Trial

_LEAST_GAIN = 1.005
"""A smaller gain shows as 1.00x, and is not worth an edit."""
_EAGER_SHARE = 0.01
"""Of the kernels' traffic. Less than this is bookkeeping, such as clearing a few partial sums."""


def print_params(script: ScriptText, params: Sequence[Param]) -> None:
    for param in params:
        lines = ", ".join(dict.fromkeys(str(site.line) for site in param.sites))
        print(f"{param.name} is set at {_short(script.path)}:{lines}")


def print_offer(offer: Offer) -> None:
    repeat = f", call {offer.repeat + 1}" if offer.repeat else ""
    print(f"\n{offer.function}({offer.key}) at {_short(offer.place)}{repeat}")


def print_ranking(trials: Sequence[Trial], baseline: Run, own: Run) -> Trial:
    """Show the trials that passed, fastest first, then the others with their reasons. Return the one to take."""
    kept = [trial for trial in trials if trial.objection is None]
    kept.sort(key=lambda trial: (trial.run.microseconds, trial.run is not baseline))
    rows = [
        (label, f"{run.microseconds:.2f}", f"{_gain(run, baseline):.2f}x", _bottleneck(run), _note(run, baseline, own))
        for label, run, _ in kept
    ]
    print()
    print_table(("Configuration", "Modelled us", "Speed-up", "Bottleneck", ""), rows)
    if dropped := [(trial, trial.objection) for trial in trials if trial.objection is not None]:
        print("\nDropped:")
    for trial, objection in dropped:
        print(f"  {trial.label}" + (" (the script's own)" if trial.run is own else ""))
        print(textwrap.indent(_reason(objection), "    "))
    if _gain(kept[0].run, baseline) < _LEAST_GAIN:
        return next(trial for trial in kept if trial.run is baseline)
    return kept[0]


def print_edits(script: ScriptText, text: str, best: Trial, baseline: Run) -> None:
    if text == script.text:
        print("\nThe script's own values are the best of these.")
        return
    print(f"\nTo take {best.label} ({_gain(best.run, baseline):.2f}x), edit {_short(script.path)}:")
    for number, (old, new) in enumerate(zip(script.text.split("\n"), text.split("\n"), strict=True), start=1):
        if old != new:
            print(f"{number:>5} - {old}\n{number:>5} + {new}")


def print_choice(offer: Offer, best: Trial, baseline: Run) -> None:
    if best.label == offer.configs[0]:
        print("\nThe first configuration is the best of these.")
        return
    print(
        f"\nTo take {best.label} ({_gain(best.run, baseline):.2f}x),"
        f" put it first among the configurations of `{offer.function}`, or keep it alone."
    )


def print_together(trial: Trial, baseline: Run) -> None:
    if trial.objection is None:
        print(f"\nThe best of each, together: {trial.run.microseconds:.2f} us, {_gain(trial.run, baseline):.2f}x")
    else:
        print(f"\nThe best of each do not work together:\n{textwrap.indent(_reason(trial.objection), '    ')}")


def print_caveat(baseline: Run) -> None:
    print(f"\nTimes are of all the script's kernels on {baseline.chip}. They are modelled, not measured.")


def print_last_words(run: Run) -> None:
    if run.last_words:
        print(f"The script's last output:\n{textwrap.indent(run.last_words, '  ')}\n")


def _note(run: Run, baseline: Run, own: Run) -> str:
    if run is baseline:
        return "baseline: the script's own" if run is own else "baseline: the first that passes"
    # Work that has moved from a kernel to an eager operator would look as if it were saved.
    extra = run.eager_bytes - baseline.eager_bytes
    if extra > _EAGER_SHARE * sum(launch.cost.touched_bytes for launch in baseline.timed_launches):
        return f"not timed: its eager operators move {extra:,} bytes more"
    return ""


def _reason(objection: Diagnostic) -> str:
    place = f"{_short(str(objection.location))}: " if objection.location else ""
    # The hints of other kinds say how to mend a kernel, which is not what a dropped configuration needs.
    hint = f"\nhint: {objection.hint}" if objection.hint and objection.kind == "RESULT_CHANGED" else ""
    return f"{place}{objection.kind}: {objection.message}{hint}"


def _gain(run: Run, baseline: Run) -> float:
    return baseline.microseconds / run.microseconds if run.microseconds else 1.0


def _bottleneck(run: Run) -> str:
    """The one behind most of the time."""
    times: defaultdict[str, float] = defaultdict(float)
    for launch in run.timed_launches:
        times[launch.cost.bottleneck] += launch.cost.microseconds
    return max(times, key=times.__getitem__, default="")


def _short(place: str) -> str:
    return place.removeprefix(os.getcwd() + os.sep)
