"""Where lanes meet, and where an option may change a result, a port is right or is refused at the user's line."""

import textwrap

import pytest
import torch

from npu_core.errors import NpuError

KERNEL = """\
import tilelang
import tilelang.language as T


@tilelang.jit({options})
def kernel(n=32):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Ids: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32) as b:
{body}

    return main
"""
X = torch.arange(32.0) % 7 - 2
IDS = (torch.arange(32) * 5 % 6).int()
COPY = "for i in T.Parallel(n):\n    Y[i] = X[i]"
SHARED = 's = T.alloc_shared((n,), "float32")\nT.copy(X, s)\ntx = T.get_thread_binding()\n{}\nT.copy(s, Y)'
REDUCER = 'r = T.alloc_reducer(n, "float32", "{}", replication="all")\n{}\nT.finalize_reducer(r)\nT.copy(r, Y)'


def text_of(body, options=""):
    return KERNEL.format(options=options, body=textwrap.indent(body, " " * 12))


def result_of(module):
    module.kernel()(X.npu(), IDS.npu(), y := torch.zeros(32).npu())
    return y.cpu()


def buckets(how):
    return torch.zeros(32).scatter_reduce(0, (torch.arange(32) // 8).clamp(max=2), X, how)


def reducer(op, update):
    loop = f"T.clear(r)\nfor i in T.Parallel(n):\n    k = T.min(2, i // 8)\n    r[k] = {update}"
    return REDUCER.format(op, loop)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


RIGHT = {
    "a sum reducer": (reducer("sum", "r[k] + X[i]"), buckets("sum")),
    "a max reducer": slow(reducer("max", "T.max(r[k], X[i])"), buckets("amax")),
    "a min reducer": slow(reducer("min", "T.min(X[i], r[k])"), buckets("amin")),
    "an update at an index from a tensor": slow(
        "for i in T.Parallel(n):\n    Y[Ids[i]] += X[i]",
        torch.zeros(32).index_add(0, IDS, X),
    ),
    "a lane that does not store undoes no other's": slow(
        SHARED.format("if X[tx] > 3:\n    s[Ids[tx]] = 9"),
        X.index_fill(0, IDS[X > 3].long(), 9),
    ),
    "threads that read before a barrier": slow(
        SHARED.format("v = s[Ids[tx]]\nT.sync_threads()\ns[Ids[tx]] = v + 1"),
        X + (torch.arange(32) < 6),
    ),
    "a tree of sums in T.Parallel": slow(
        SHARED.format("for i in T.Parallel(n):\n    if i < 16:\n        s[i] += s[i + 16]"),
        torch.cat([X[:16] + X[16:], X[16:]]),
    ),
    "a step of a scan, whose idle threads point past the end": slow(
        SHARED.format("w = Ids[1]\nif (tx + 1) * w <= n:\n    s[(tx + 1) * w - 1] += s[tx * w]"),
        X.index_add(0, torch.arange(4, 32, 5), X[:30:5]),
    ),
    "a reducer that rounds after each update": slow(
        reducer("sum", "r[k] + X[i]").replace("float32", "int32"),
        buckets("sum"),
    ),
    "turns that mark the same element stay on one core": slow(
        "for i in T.Parallel(1024):\n    Y[Ids[i % n]] = 1",
        (torch.arange(32) < 6).float(),
    ),
    "an atomic that the threads share": slow("T.atomic_add(Y, 1.0)", torch.ones(32)),
    "an atomic that each thread makes": slow(
        'own = T.alloc_local((n,), "float32")\nT.fill(own, 1)\nT.atomic_add(Y, own)',
        torch.full((32,), 32.0),
    ),
    "T.Parallel over a thread's own buffer": slow(
        'own = T.alloc_local((1,), "float32")\nown[0] = 0\nfor i in T.Parallel(3):\n    own[0] = own[0] * 2 + X[i]\n'
        "Y[T.get_thread_binding()] = own[0]",
        torch.full((32,), float(X[0] * 4 + X[1] * 2 + X[2])),
    ),
    "a scope that makes a buffer shared": slow(
        SHARED.format("v = s[n - 1 - tx]\ns[tx] = v")
        .replace("alloc_shared", "alloc_local")
        .replace('")', '", "shared")'),
        X.flip(0),
    ),
    "the tiles that T.Persistent gives one block": slow(
        "for i, j in T.Persistent([4, 5], 3, b, group_size=2):\n    Y[i * 5 + j] = 1",
        torch.zeros(32).index_fill(0, torch.tensor([0, 6, 15, 3, 12, 18, 9]), 1),
    ),
}


@pytest.mark.parametrize(("body", "expected"), RIGHT.values(), ids=RIGHT)
def test_the_original_and_its_port_give_the_gpus_result(body, expected, port, load):
    ported = port(text := text_of(body))
    assert ported.kernels[0].refusal is None
    assert result_of(load(text)).tolist() == expected.tolist()
    assert result_of(load(ported.text)).tolist() == expected.tolist()


def assert_refused(found, text, words):
    assert words in found.message and found.hint
    assert text.splitlines()[found.location.line - 1].endswith("# here")


NOT_PORTED = {
    "reads an element of `s` that another writes": SHARED.format(
        "for i in T.Parallel(n - 1):\n    s[i + 1] += s[i]  # here"
    ),
    "reads an element of `Y` that another writes": "for i in T.Parallel(n):\n    Y[i // 2] += X[i]  # here",
    "race on the GPU": "for i in T.Parallel(n):\n    Y[0] += 1  # here",
    "one block reads": "for i in T.Parallel(n):\n    Y[i] += X[b]  # here",
    "one thread reads": SHARED.format("if tx >= 1:\n    s[tx] += s[tx - 1]  # here"),
    "several threads": "tx = T.get_thread_binding()\nif tx < 16:\n    Y[0] = X[tx]  # here",
    "only the turns": (
        'own = T.alloc_local((4,), "float32")\nx = T.alloc_fragment((n,), "float32")\nT.copy(X, x)\nT.clear(own)\n'
        "for i in T.Parallel(n):  # here\n    own[i % 4] += x[i]\nT.atomic_add(Y[0], own[0])"
    ),
    "differs between threads": "for i in T.Parallel(n):  # here\n    T.atomic_add(Y[T.get_thread_binding()], X[i])",
    "cannot follow": f"layouts = {{X: lambda i: [i ^ 1]}}\nT.annotate_layout(layouts)  # here\n{COPY}",
    "may overlap": f"T.annotate_restrict_buffers(X, Y)  # here\n{COPY}",
}
NOT_RUN = {
    "outside `T.Parallel`": REDUCER.format("sum", "T.clear(r)\nr[0] += X[T.get_thread_binding()]  # here"),
    "does not start from zero": REDUCER.format("sum", "T.fill(r, 1)  # here"),
    "other than its own `max`": reducer("max", "r[k] + X[i]  # here"),
    "before `T.finalize_reducer`": reducer("sum", "r[k] + X[i]\nT.copy(r, Y)  # here"),
    "annotation `nan_propagate`": 'T.copy(X, Y, annotations={"nan_propagate": True})  # here',
    "keyword `step`": "for i in T.Parallel(n, step=2):  # here\n    Y[i] = X[i]",
    "'pad_value'": "T.copy(X, Y, pad_value=1)  # here",
    "'saturate'": "T.atomic_add(Y[0], 1.0, saturate=True)  # here",
    "attribute `tl.local_var_init`": f'T.block_attr({{"tl.local_var_init": 1}})  # here\n{COPY}',
    "scope `shared.tmem`": f's = T.alloc_shared((n,), "float32", scope="shared.tmem")  # here\n{COPY}',
}


@pytest.mark.parametrize("words", [*NOT_PORTED, *NOT_RUN])
def test_what_has_no_sure_port_is_refused(words, port):
    text = text_of((NOT_PORTED | NOT_RUN)[words]).replace("Kernel(1", "Kernel(2" if "block" in words else "Kernel(1")
    assert_refused(port(text).kernels[0].refusal, text, words)


@pytest.mark.parametrize("words", NOT_RUN)
def test_the_simulator_refuses_what_it_cannot_give_the_gpus_meaning(words, load):
    with pytest.raises(NpuError, match=words) as caught:
        load(text := text_of(NOT_RUN[words])).kernel()
    assert text.splitlines()[caught.value.diagnostic.location.line - 1].endswith("# here")


def test_the_simulator_follows_the_layout_of_a_tensor(load):
    text = text_of("T.annotate_layout({Y: T.Layout((n,), lambda i: [i % 4, i // 4])})\nT.copy(X, Y)")
    assert result_of(load(text)).tolist() == X.view(8, 4).T.flatten().tolist()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ('pass_configs={"tl.flush_to_zero": True}', "`tl.flush_to_zero`"),
        ("pass_configs={tilelang.PassConfigKey.TIR_ADD_LOWER_PASS: []}", "`TIR_ADD_LOWER_PASS`"),
        ("pass_configs=tilelang.settings()", "cannot be worked out"),
        ('compile_flags=["-O3", "-Dexpf=logf"]', "`-Dexpf=logf`"),
        ('pass_configs={"tl.device_compile_flags": "--ftz=true"}', "`--ftz=true`"),
    ],
)
def test_an_option_of_the_compiler_that_may_change_a_result_is_refused(options, words, port):
    refusal = port(text_of(COPY, options)).kernels[0].refusal
    assert (words in refusal.message, refusal.location.line) == (True, 5)


def test_an_offset_of_a_tensor_is_refused(port):
    text = text_of(COPY).replace('X: T.Tensor((n,), "float32"', 'X: T.Buffer((n,), "float32", elem_offset=4')
    assert "`elem_offset`" in port(text).kernels[0].refusal.message


def test_an_eager_kernel_loses_no_decorator(port):
    launch = textwrap.indent(f"with T.Kernel(1):\n{textwrap.indent(COPY, '    ')}", "    ")
    head = "import tilelang\nimport tilelang.language as T\nfrom mine import scaled\n"
    head += "{}@tilelang.jit\ndef kernel(X, Y):\n"
    declared = '    n = T.const("n")\n    X: T.Tensor((n,), "float32")\n    Y: T.Tensor((n,), "float32")\n'
    assert port(head.format("") + declared + launch).kernels[0].refusal is None
    assert "`scaled`" in port(head.format("@scaled\n") + declared + launch).kernels[0].refusal.message


def test_options_that_only_tune_the_gpu_leave_the_port_as_it_is(port):
    plain = 's = T.alloc_shared((n,), "float32")\nT.copy(X, s)\nfor i in T.Parallel(n):\n    Y[i] = s[i]'
    tuned = plain.replace(
        "T.copy(X, s)",
        "T.annotate_layout({s: tilelang.layout.make_swizzled_layout(s)})\nT.copy(X, s, disable_tma=True)",
    )
    tuned = tuned.replace("Parallel(n)", 'Parallel(n, coalesced_width=4, annotations={"pragma_unroll_factor": 2})')
    options = 'pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True, "tir.disable_vectorize": True}'
    options += ', compile_flags="-O3"'
    assert port(text_of(tuned, options)).text == port(text_of(plain)).text
