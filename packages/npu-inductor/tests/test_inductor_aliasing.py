"""Draws programs of views, copies and writes, and holds their compiled form against eager.

`python test_inductor_aliasing.py FIRST LAST` tries a range of seeds, and prints the programs that go wrong.
"""

import itertools
import random
import sys
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F  # noqa: F401

import inductor_npu_ext  # noqa: F401


@torch.library.custom_op("aliasing::add_into", mutates_args=["out"])
def add_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.add_(x.clone())


# In these, `a` is any tensor, `b` another that is fitted to its shape, `d` one of its dimensions, `at` two different
# indices, and `rows` a tensor of the shape of `a[:2]`. All values are small whole numbers, so results are exact.
VIEWS = [
    "{a}[1:]",
    "{a}[:2]",
    "{a}[:]",
    "{a}[1]",
    "{a}[..., ::2]",
    "{a}[..., 1:3]",
    "{a}.select({d}, -1)",
    "{a}.transpose(0, -1)",
    "{a}.view(-1)",
    "{a}.view(2, -1)",
    "{a}.reshape(-1, 4)",
    "{a}.unsqueeze({d})",
    "{a}.expand(2, *{a}.shape)",
    "{a}.diagonal()",
    "{a}.detach()",
    "{a}.unbind({d})[1]",
    "{a}.split(2, {d})[-1]",
    "{a}.chunk(2)[0]",
    "{a}.as_strided((2, 2), (2, 1))",
    "{a}.as_strided((2, 3), (1, 4), 1)",
    "{a}.view(torch.int32).view({a}.dtype)",
    "{a}.view(torch.int16).view({a}.dtype)",
    "F.dropout({a}, 0.5, training=False)",
    "F.dropout({a}, 0.0)",
    "F.alpha_dropout({a}, 0.5)",
    "{a}.contiguous()",
    "{a}.to({a}.dtype)",
]
COPIES = [
    "{a}.clone()",
    "{a}.clone()",
    "{a}.clone(memory_format=torch.contiguous_format)",
    "{a}.to({a}.dtype, copy=True)",
    "{a} + 0",
    "{a} * 1",
    "{a} ** 1",
    "{a} + torch.zeros_like({a})",
    "{a} * torch.ones_like({a})",
    "{a}.repeat([1] * {a}.dim())",
    "F.pad({a}, (0, 0))",
    "torch.cat([{a}])",
    "torch.cat(list({a}.split(2)))",
    "{a}.unsqueeze(0).sum(0, dtype={a}.dtype)",
    "{a}.flip({d})",
    "{a}.roll(1, {d})",
    "{a} + {b}",
    "{a} * 2 - 1",
    "torch.cat([{a}, {b}], {d})",
    "torch.empty_like({a}).copy_({b})",
    "{a}.sort({d}).values",
    "torch.full_like({a}, 3)",
    "{a}.cumsum({d})",
    "{a} - {a}.amax({d}, keepdim=True)",
    "{a}[at]",
    "({a}.view(torch.int16) % 7).to({a}.dtype)",
    "({a}.view(torch.int32) % 7).to({a}.dtype)",
    "{a}.index_add(0, at, {rows})",
    "{a}.index_copy(0, at, {rows})",
    "{a}.index_put((at,), {rows})",
    "{a}.index_fill(0, at, 3)",
    "{a}.slice_scatter({rows}, 0, 0, 2)",
    "{a}.slice_scatter({b})",
    "{a}.select_scatter({b}[0], 0, 1)",
    "{a}.diagonal_scatter({b}.diagonal())",
    "{a}.scatter(0, spread(at, {a}), {rows})",
    "{a}.scatter_add(0, spread(at, {a}), {rows})",
    "{a}.masked_fill({b} > 2, 5)",
]
WRITES = [
    "{a}.zero_()",
    "{a}.fill_(7)",
    "{a}.add_(1)",
    "{a}.mul_(2)",
    "{a}.sub_({a}.amin(0))",
    "{a}.copy_({a}.flip({d}))",
    "{a}[at] = {a}[:2] + 1",
    "{a}.add_({b})",
    "{a}.copy_({b})",
    "{a}.copy_({b})",
    "{a}[1:3] = {rows}",
    "{a}[0] = {b}[1]",
    "{a}[..., 1] = 9",
    "{a}[at] = {rows}",
    "{a}[at] += 1",
    "{a}[1][at] = 4",
    "{a}[{b} > 2] = 6",
    "{a}.index_add_(0, at, {rows})",
    "{a}.index_copy_(0, at, {rows})",
    "{a}.scatter_(0, spread(at, {a}), {rows})",
    "{a}.scatter_add_(0, spread(at, {a}), {rows})",
    "{a}.masked_fill_({b} > 2, 8)",
    "{a}.diagonal().add_(2)",
    "{a}.view(torch.int32).bitwise_and_(-(2**22))",
    "torch.add({b}, 1, out={a})",
    "torch._foreach_add_([{a}], [{b}])",
    "add_into({a}, {b})",
]
LAYOUTS = {
    "apart": lambda x, y: (x[0].clone(), y[0].clone()),
    "transposed": lambda x, y: (x[0].clone().T, y[0].clone()),
    "parts of larger tensors": lambda x, y: (x[1], y[:, 1:3].reshape(4, 4).repeat(1, 2)[:, 2:6]),
    "halves of one tensor": lambda x, y: (x[0], x[1]),
    "interleaved": lambda x, y: x.view(4, 8).split(4, 1),
    "overlapping": lambda x, y: (x[0], x.view(8, 4)[2:6]),
}


def spread(at, like):
    return at.view(2, *[1] * (like.dim() - 1)).expand(2, *like.shape[1:])


@dataclass
class Program:
    seed: int
    source: str
    layout: str
    dtype: torch.dtype
    mode: str

    def __str__(self):
        return f"seed {self.seed}: {self.mode}, {self.dtype}, arguments {self.layout}\n{self.source}"

    def function(self):
        scope = dict(globals())
        exec(self.source, scope)
        return scope["program"]

    def arguments(self, device):
        """The arguments, and the tensors that they are parts of."""
        generator = torch.Generator().manual_seed(self.seed)
        x, y = (torch.randint(6, (2, 4, 4), generator=generator).to(device, self.dtype) for _ in range(2))
        weight = torch.full((), 2, dtype=self.dtype, device=device, requires_grad=self.mode == "training")
        return (*LAYOUTS[self.layout](x, y), torch.tensor([1, 0], device=device), weight), (x, y)


def draw(seed):
    rng = random.Random(seed)
    mode = rng.choice(["static", "static", "inference", "dynamic", "training"])
    dtype = torch.float32 if mode == "training" else rng.choice([torch.float32, torch.float32, torch.int64])
    program = Program(seed, "", rng.choice(["apart"] * 3 + [*LAYOUTS]), dtype, mode)
    lines, names, length = [], ["x", "y"], rng.randint(4, 12)

    def run(lines):
        scope = globals() | dict(zip(["x", "y", "at", "w"], program.arguments("cpu")[0], strict=True))
        exec("\n".join(lines), scope)
        return scope

    def pick(among):
        return rng.choice(among[-2:] if rng.random() < 0.4 else among)

    scope = run(lines)
    while len(lines) < length:
        kind = rng.choices([VIEWS, COPIES, WRITES], [3, 4, 4])[0]
        a = rng.choice(["x", "y"]) if kind is WRITES and rng.random() < 0.4 else pick(names)
        b = pick([name for name in names if scope[name].shape == scope[a].shape])
        if kind is WRITES:
            # Eager leaves the result open where a write overlaps its own operand.
            b += ".clone()" if shares_storage(scope[a], scope[b]) else ""
        line = rng.choice(kind).format(a=a, b=b, d=rng.randrange(max(scope[a].dim(), 1)), rows=f"{b}[:2]")
        name = f"v{len(lines)}"
        line = line if kind is WRITES else f"{name} = {line}"
        try:
            scope = run([*lines, line])
        except (RuntimeError, IndexError, AssertionError, ValueError):
            continue
        lines.append(line)
        names += [] if kind is WRITES else [name]

    results = [pick(names) for _ in range(rng.randint(1, 3))]
    if mode == "training":
        # The gradient needs a value from the middle of the program, which later lines may overwrite.
        place = rng.randrange(len(lines))
        known = [name for name in names if name in ("x", "y") or int(name[1:]) < place]
        lines.insert(place, f"loss = ({pick(known)}.clone() * w).sum()")
        results.append("loss")
    program.source = "\n    ".join(["def program(x, y, at, w):", *lines, f"return {', '.join(results)},"])
    return program


def shares_storage(left, right):
    return left.untyped_storage().data_ptr() == right.untyped_storage().data_ptr()


def observe(program, function):
    """All that a caller can see of one call."""
    arguments, wholes = program.arguments("npu")
    results = function(*arguments)
    if program.mode == "training":
        results[-1].backward()
    tensors = {f"result {at}": result.detach() for at, result in enumerate(results)}
    tensors |= {"x": arguments[0], "y": arguments[1]}
    pairs = itertools.combinations(tensors, 2)
    seen = {
        "values": {name: tensor.tolist() for name, tensor in tensors.items()},
        "storages": [whole.tolist() for whole in wholes],
        "shared": [pair for pair in pairs if shares_storage(*map(tensors.get, pair))],
        "gradient": arguments[3].grad is not None and arguments[3].grad.item(),
    }
    # Sharing a storage is not enough: a write through each result must reach the same elements.
    for at, result in enumerate(results):
        result.detach()[(0,) * result.dim()].fill_(100 + at) if result.numel() else None
    return seen | {"after writes": {name: tensor.tolist() for name, tensor in tensors.items()}}


def check(program):
    torch.compiler.reset()
    compiled = torch.compile(program.function(), dynamic=program.mode == "dynamic")
    with torch.inference_mode(program.mode == "inference"):
        found, expected = observe(program, compiled), observe(program, program.function())
    for what in expected:
        assert repr(found[what]) == repr(expected[what]), f"{what} of {program}\n{found[what]}\n{expected[what]}"


PROGRAMS = {
    "an edited clone outlives its source": "v = x.clone(); v[1:3] = y[:2]; x.zero_(); return v,",
    "so does an out-of-place update": "v = x.index_add(0, at, y[:2]); x.zero_(); return v,",
    "a result that is also stored stays apart": "v = x.slice_scatter(y[:1], 0, 0, 1); x.copy_(v); return v,",
    "a dtype view is read before a write": "v = x.view(torch.int16) + 1; x[:, 1:] = 9; return v.view(torch.int32),",
    "idle dropout returns its input": "v = F.dropout(x, 0.1, training=False); v.mul_(2); return v + x, v",
    "equal results stay apart": "v = x + torch.zeros_like(x); return v, v.clone(), v[0]",
    "a swap": "v = x.clone(); x.copy_(y); y.copy_(v); return ()",
    "a custom operator writes to a clone": "v = x.clone().view(torch.int32); add_into(v, at[0]); return v + 1,",
    "an eager operator updates a constant": "v = torch.full_like(at, 7); v.index_add_(0, at, at); return v + 1,",
    "an operand of cat is not part of it": "v = x + 1; return v[0, 0], torch.cat([v, y.sort().values])",
    "a fill through expand": "x[0].expand(2, 4).fill_(3); return x + 1,",
    "a write through overlapping windows": "x.unfold(0, 2, 1)[0].add_(1); return x + 1,",
    "strides address a clone": "return x[1:].clone().as_strided((2, 2), (4, 1), 1) + 1,",
}


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_results_arguments_and_aliasing_are_eagers(body):
    check(Program(0, f"def program(x, y, at, w): {body}", "apart", torch.float32, "static"))


PROGRAMS_ON_PARTS = {
    "a view of an updated input": ("dynamic", "y.mul_(2); return y[y.shape[0] // 2 :].T,"),
    "a dtype view of an input": ("dynamic", "return x.view(torch.int16)[x.shape[0] // 2 :],"),
    "a custom operator on a copy": ("dynamic", "v = x.clone(); add_into(x, y); return v,"),
    "a custom operator on a slice": ("static", "add_into(x[1:], y[1:]); return ()"),
    "strides that reach outside": ("static", "x.as_strided((2,), (1,), 0).add_(1); return ()"),
    "equal results": ("training", "v = x * w; return v.clone().T, (x * w).clone().T, v.sum()"),
}


@pytest.mark.parametrize(("mode", "body"), PROGRAMS_ON_PARTS.values(), ids=PROGRAMS_ON_PARTS)
def test_so_they_are_for_arguments_that_are_parts_of_larger_tensors(mode, body):
    check(Program(0, f"def program(x, y, at, w): {body}", "parts of larger tensors", torch.float32, mode))


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))])
def test_a_random_program_of_views_and_writes_is_as_in_eager(seed):
    check(draw(seed))


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(draw(seed))
        except AssertionError as error:
            print(f"WRONG {seed} {error}", flush=True)
        except Exception as error:
            print(f"FAILED {draw(seed)}\n{type(error).__name__}: {str(error)[:400]}", flush=True)


def test_kernels_read_the_values_of_nz_tensors_and_only_casts_have_that_format():
    cast, format_of = torch.ops.npu.npu_format_cast, torch.ops.npu.get_npu_format

    def function(x, weight):
        inner = cast(x * weight, 29)
        return cast(x, 29), inner.sum(0) * x, cast(x + 1, 29) + 1

    x, weight = torch.randn(2, 20, 24, device="npu")
    weight = cast(weight, 29)
    results = torch.compile(function, fullgraph=True)(x, weight)
    torch.testing.assert_close(results, function(x, weight))
    assert [format_of(result) for result in results] == [29, 2, 2]
    add_format = torch.compile(lambda tensor: tensor + format_of(tensor), backend="eager")
    assert torch.equal(add_format(x), x + 2) and torch.equal(add_format(weight), weight + 29)
