"""`npu profile` keeps the timelines of all launches until it writes the trace."""

import json
import pickle

from npu_core.profiling.origins import Origin
from npu_debug.profile.launches import Launches
from npu_debug.profile.recording.estimates import from_cycle_model
from npu_debug.profile.records import PIPES, Core, Profile, StatementTotals
from npu_debug.profile.trace import trace


def profile_of(arguments, events):
    cores = [Core(lane, "vector", dict.fromkeys(PIPES, 1)) for lane in range(2)]
    steps = [StatementTotals(op, pipe, "k.py", 1, 1, 0, 1) for op, pipe in (("load", "MTE2"), ("add", "V"))]
    return Profile("k", arguments, "Ascend910B", 2, 0, 0, 0, [], cores, [], steps, 1, events, 0)


def test_received_timelines_take_little_memory_and_give_the_same_trace():
    events = [[lane, turn % 2, 2**40 + turn * 70, 30 + turn % 2] for lane in range(2) for turn in range(2000)]
    sent, launches = [profile_of("1", events), profile_of("2", []), profile_of("3", events[:5])], Launches()
    for profile in sent:
        operator = vars(from_cycle_model(profile)) | {"profile": profile.to_json()}
        launches.receive([profile.arguments, operator, Origin(), profile.chip, 0])
    kept = [operator.profile for operator in launches.run().operators]
    assert len(pickle.dumps(kept)) < len(pickle.dumps(sent)) / 10
    assert trace(kept) == trace(sent)
    assert sum(event["ph"] == "X" for event in json.loads(trace(kept))["traceEvents"]) == 4005
