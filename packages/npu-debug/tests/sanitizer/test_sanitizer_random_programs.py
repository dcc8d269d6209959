"""Random programs, against a model that keeps every byte of every access and the whole graph of what precedes what.

One kernel runs them all: it reads each core's instructions from a table.
"""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass

import pytest
import torch

PIPES = {"vector": ("S", "V", "MTE2", "MTE3"), "cube": ("S", "MTE1", "MTE2", "FIX")}
BLOCKS, GM_ROWS, GM_COLS = 2, 48, 72
CORES = range(3 * BLOCKS)
WINDOW = "rows, cols, row={0}_row, col={0}_col"
OPERANDS = {
    "nd": f"nd.at({{0}}_at, {WINDOW})",
    "dn": f"dn.at({{0}}_at, {WINDOW})",
    "first": f"nd.at({{0}}_at, {WINDOW}, subblock=0)",
    "second": f"nd.at({{0}}_at, {WINDOW}, subblock=1)",
    "nz": f"nz.at({{0}}_at, {WINDOW})",
    "zz": f"zz.at({{0}}_at, {WINDOW})",
    "acc": f"acc.at({{0}}_at, {WINDOW})",
    "G": "G[{0}_row, {0}_col].window(rows, cols)",
    "W": "W[{0}_row, {0}_col].window(rows, cols)",
}
# The instruction, its pipe, its destination and its source.
ACCESSES = {
    "vector": [
        *(("load({}, {})", "MTE2", tile, gm) for tile, gm in (("nd", "G"), ("dn", "G"), ("nd", "W"))),
        *(("store({}, {})", "MTE3", gm, "nd") for gm in "GW"),
        ("store({}, {}, atomic=True)", "MTE3", "G", "dn"),
        ("move({}, {})", "V", "dn", "nd"),
        ("move({}, {})", "MTE3", "nz", "nd"),
        ("fill({}, 1.0)", "V", "nd", None),
        *(("setval({}, 1.0)", "S", place, None) for place in ("nd", "G")),
    ],
    "cube": [
        ("load({}, {})", "MTE2", "nz", "G"),
        ("move({}, {})", "MTE1", "zz", "nz"),
        *(("drain({}, {})", "FIX", place, "acc") for place in ("first", "second", "W")),
    ],
}


def statements(unit):
    pipes = PIPES[unit]
    yield from (
        form.format(*(OPERANDS[o].format(n) for o, n in zip(sides, "ab", strict=True) if o))
        for form, _, *sides in ACCESSES[unit]
    )
    for src, dst in itertools.permutations(pipes, 2):
        yield from (f"{op}_flag(rows, src='{src}', dst='{dst}')" for op in ("set", "wait"))
    for pipe in pipes:
        yield from (f"mutex_{op}(rows, pipe='{pipe}')" for op in ("lock", "unlock"))
        for mode in ("intra_block", "inter_block"):
            yield from (f"{op}_cross_core(rows, pipe='{pipe}', mode='{mode}')" for op in ("set", "wait"))
    yield from ("barrier(pipe='ALL')", "sync_all()")


STATEMENTS = {unit: list(statements(unit)) for unit in PIPES}
FIELDS = ("op", "rows", "cols", "a_at", "a_row", "a_col", "b_at", "b_row", "b_col")


def machine():
    lines = [
        "@placed(version=1)",
        "def machine(p: pointer(i64), g: pointer(f32), length: i64):",
        f"    P = tensor(p, i64, [{len(CORES)}, length, 9], [length * 9, 9, 1])",
        f"    G = tensor(g, f32, [{GM_ROWS}, {GM_COLS}], [{GM_COLS}, 1])",
        f"    W = tensor(w, f32, [{GM_ROWS}, {GM_COLS}], [1, {GM_ROWS}])",
        *(
            f"    {n} = tile({s}, f32, [32, 32], {n.upper()})"
            for n, s in zip(("nd", "dn", "nz", "zz"), ("ub", "ub", "l1", "l0a"), strict=True)
        ),
        "    acc = tile(l0c, f32, [32, 32], NZ)",
        "    with host:",
        f"        block_dim = {BLOCKS}",
        f"        w = workspace(f32, {4 * GM_ROWS * GM_COLS})",
    ]
    for unit, core in (("cube", "3 * block_idx"), ("vector", "3 * block_idx + subblock_idx + 1")):
        lines += [f"    with {unit}:", "        for i in range(0, length):"]
        lines += [f"            {name} = run.getval(P[{core}, i, {n}].window(1, 1))" for n, name in enumerate(FIELDS)]
        for number, statement in enumerate(STATEMENTS[unit]):
            lines += [f"            if op == {number}:", f"                {statement}  # {unit} {number}"]
    return "\n".join(lines)


def unit_of(core):
    return "vector" if core % 3 else "cube"


def cell(kind, core, at, row, col):
    """The memory and the index of an element. All are four bytes wide."""
    if kind in "GW":
        return kind, row * GM_COLS + col
    cube = core - core % 3
    memory = {"nd": core, "dn": core, "first": cube + 1, "second": cube + 2}.get(kind, (kind, cube))
    offset = {
        "dn": col * 32 + row,
        "nz": col // 8 * 256 + row * 8 + col % 8,
        "zz": row // 16 * 512 + col // 8 * 128 + row % 16 * 8 + col % 8,
        "acc": col // 16 * 512 + row * 16 + col % 16,
    }.get(kind, row * 32 + col)
    return memory, at // 4 + offset


@dataclass
class Access:
    number: int
    core: int
    mark: str
    use: str


class Program:
    """Grows a step at a time, in an order in which the cores could run it. A set of steps is a bit mask."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tables = [[] for _ in CORES]
        self.done = defaultdict(int)  # What each pipe of each core has done or waited for.
        self.signals = defaultdict(list)
        self.mutexes = defaultdict(int)
        self.touched = defaultdict(list)
        self.defined = {("G", index) for index in range(GM_ROWS * GM_COLS)}
        self.steps = 0
        self.spoiled_by = defaultdict(set)  # The steps that left each undefined element of G.
        self.races = set()
        self.largest = self.random.choice((3, 12, 32))

    def emit(self, core, statement, *numbers):
        self.tables[core].append([STATEMENTS[unit_of(core)].index(statement), *numbers, *[0] * (8 - len(numbers))])

    def past(self, core, pipe):
        return self.done[core, pipe] | self.done[core, "S"]

    def wait(self, core, pipe, steps):
        self.done[core, pipe] = self.past(core, pipe) | steps

    def access(self, must_race):
        """Add a random access, if it races or does not, as asked."""
        pick = self.random
        core = pick.choice(CORES)
        number = pick.randrange(len(ACCESSES[unit_of(core)]))
        form, pipe, *sides = ACCESSES[unit_of(core)][number]
        rows, cols = (1 if pipe == "S" else pick.choice((pick.randint(1, self.largest), self.largest)) for _ in "rc")
        numbers, cells = [rows, cols], []
        for kind in filter(None, sides):
            height, width = (GM_ROWS, GM_COLS) if kind in "GW" else (32, 32)
            at, row, col = (
                2048 * pick.randrange(4),
                pick.randint(0, height - rows),
                8 * pick.randint(0, (width - cols) // 8),
            )
            row -= row % 8 * (kind == "dn")
            numbers += [at, row, col]
            cells.append([cell(kind, core, at, row + r, col + c) for r in range(rows) for c in range(cols)])
        uses = ("atomic" if "atomic" in form else "write", "read")
        mark, past = f"{unit_of(core)} {number}", self.past(core, pipe)
        races = {
            ("PIPE_RACE" if other.core == core else "CORE_RACE", frozenset({mark, other.mark}))
            for use, places in zip(uses, cells, strict=False)
            for place in places
            for other in self.touched[place]
            if (use == "write" or use != other.use) and not past >> other.number & 1
        }
        if bool(races) != must_race:
            return False
        self.races |= races
        self.emit(core, STATEMENTS[unit_of(core)][number], *numbers)
        self.steps += 1
        self.wait(core, pipe, 1 << self.steps)
        for use, places in zip(uses, cells, strict=False):
            made = Access(self.steps, core, mark, use)
            for place in places:
                self.touched[place].append(made)
        known = [place in self.defined for place in cells[1]] if sides[1] else [True] * len(cells[0])
        for place, is_known in zip(cells[0], known, strict=True):
            if uses[0] == "write":
                self.defined.add(place)
                self.spoiled_by.pop(place, None)
            if not is_known:
                self.defined.discard(place)
                if sides[0] == "G":
                    self.spoiled_by[place].add(self.steps)
        return True

    def flag(self, key=None):
        core = self.random.choice(CORES)
        key = key or ("flag", core, *self.random.sample(PIPES[unit_of(core)], 2), self.random.randrange(2))
        _, core, src, dst, id = key
        self.emit(core, f"{'wait' if self.signals[key] else 'set'}_flag(rows, src='{src}', dst='{dst}')", id)
        if self.signals[key]:
            self.wait(core, dst, self.signals[key].pop())
        else:
            self.signals[key].append(self.past(core, src))

    def flag_pair(self):
        self.flag()
        self.flag(self.random.choice([None, *(key for key, sent in self.signals.items() if sent and key[0] == "flag")]))

    def mutex(self):
        core, id = self.random.choice(CORES), self.random.randrange(2)
        pipe = self.random.choice(PIPES[unit_of(core)])
        for op in ("lock", "unlock"):
            self.emit(core, f"mutex_{op}(rows, pipe='{pipe}')", id)
        self.wait(core, pipe, self.mutexes[core, id])
        self.mutexes[core, id] = self.past(core, pipe)

    def cross_core(self, op, core, mode):
        pipe = self.random.choice(PIPES[unit_of(core)])
        if mode == "inter_block":
            peers = [other for other in CORES if unit_of(other) == unit_of(core)]
        else:
            peers = [core - core % 3] if core % 3 else [core + 1, core + 2]
        if op == "wait" and not all(self.signals[mode, peer, core] for peer in peers):
            return
        self.emit(core, f"{op}_cross_core(rows, pipe='{pipe}', mode='{mode}')", int(mode == "inter_block"))
        for peer in peers:
            if op == "set":
                self.signals[mode, core, peer].append(self.past(core, pipe))
            else:
                self.wait(core, pipe, self.signals[mode, peer, core].pop(0))

    def events(self):
        mode = self.random.choice(("intra_block", "inter_block"))
        for op in ("set", "wait", "wait"):
            for core in self.random.sample(CORES, 3):
                self.cross_core(op, core, mode)

    def barrier(self, cores, statement):
        steps = 0
        for core in cores:
            self.emit(core, statement)
            for pipe in PIPES[unit_of(core)]:
                steps |= self.done[core, pipe]
        for core in cores:
            self.wait(core, "S", steps)

    def grow(self, length):
        moves = {
            lambda: self.access(must_race=False): 200,
            self.flag_pair: 20,
            self.mutex: 20,
            self.events: 10,
            lambda: self.barrier([self.random.choice(CORES)], "barrier(pipe='ALL')"): 4,
            lambda: self.barrier(CORES, "sync_all()"): self.random.choice((0, 1)),
        }
        for move in self.random.choices(list(moves), list(moves.values()), k=length):
            move()

    def arguments(self):
        for key in [key for key, sent in self.signals.items() if sent and key[0] == "flag"]:
            self.flag(key)
        length = max(map(len, self.tables))
        padded = [table + [[-1] * 9] * (length - len(table)) for table in self.tables]
        return torch.tensor(padded), torch.zeros(GM_ROWS, GM_COLS), length


def compare_with_model(built, seed):
    program = Program(seed)
    program.grow({3: 3000, 12: 500, 32: 120}[program.largest])
    errors = [finding for finding in built.check(*program.arguments()).findings if finding.severity == "error"]
    assert {finding.kind for finding in errors} <= {"UNINITIALIZED_READ"}, seed
    # Of atomic adds that spoil one element, the first to run is blamed, and nothing need order them.
    causes = program.spoiled_by.values()
    surely, maybe = set().union(*(steps for steps in causes if len(steps) == 1)), set().union(*causes)
    assert len(surely) <= sum(finding.count for finding in errors) <= len(maybe), seed

    while not program.access(must_race=True):
        program.access(must_race=False)  # After a sync_all there is nothing to race with.
    found = {(kind, frozenset(marks)) for kind, *marks in built.found(*program.arguments()) if kind.endswith("_RACE")}
    assert found and found <= program.races, seed


@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 400), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_races_and_undefined_stores_are_exactly_those_of_the_model(kernel, seeds):
    for seed in seeds:
        compare_with_model(kernel(machine()), seed)
