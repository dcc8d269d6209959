"""A port depends on what the author's variables hold and how they are used, never on what they are called."""

import ast
import re

import pytest

from npu_tilelang_migrate.migrate.verify import ported

KERNEL = """\
import tilelang
import tilelang.language as T


@tilelang.jit
def kernel({parameters}):
    @T.prim_func
    def main(X: T.Tensor((64,), dtype), Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=64):
            total = T.alloc_fragment((64,), accum_dtype)
            for i in T.Parallel(64):
                total[i] = X[i] * 3
            for i in T.Parallel(64):
                Y[i] = round_type(total[i]) + 1

    return main


{call}
"""
NAMES = {"dtype": "a", "accum_dtype": "b", "round_type": "c"}


def renamed(text):
    return re.sub(rf"(?<![.\w])({'|'.join(NAMES)})\b", lambda found: NAMES[found[0]], text)


def kernel_of(text):
    return next(ast.unparse(node) for node in ast.parse(text).body if getattr(node, "name", "") == "kernel")


@pytest.mark.parametrize(
    ("parameters", "call"),
    [
        ("dtype=T.float16, accum_dtype=T.float32, round_type=T.float16", ""),
        ("dtype, accum_dtype, round_type", "kernel(T.float32, T.float32, T.bfloat16)"),
        ("dtype, accum_dtype, round_type: T.dtype", ""),
    ],
    ids=["defaults", "a call", "an annotation"],
)
def test_a_factory_ports_the_same_with_its_arguments_renamed(port, parameters, call):
    text = KERNEL.format(parameters=parameters, call=call)
    original, other = port(text), port(renamed(text))
    assert [kernel.refusal for kernel in (*original.kernels, *other.kernels)] == [None, None]
    assert kernel_of(renamed(original.text)) == kernel_of(other.text)


def test_a_float32_that_no_tensor_has_gets_a_variant_of_its_own(port):
    text = KERNEL.format(parameters="dtype=T.float32, accum_dtype=T.float32, round_type=T.float16", call="")
    assert re.findall(r'if (\w+) == "float32"', port(renamed(text)).text) == ["b"]


def test_a_float32_of_a_tensor_gets_a_variant_only_if_the_tiles_need_the_room(port):
    text = """\
import tilelang
import tilelang.language as T

@tilelang.jit
def kernel(a=T.float32):
    @T.prim_func
    def main(X: T.Tensor(({size},), a), Y: T.Tensor(({size},), a)):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared(({size},), a)
            T.copy(X, x)
            for i in T.Parallel({size}):
                Y[i] = x[i] + x[{size} - 1 - i]
    return main
"""
    assert 'a == "float32"' not in port(text.format(size=64)).text
    assert 'if a == "float32"' in port(text.format(size=8192)).text


def test_a_function_is_not_taken_for_a_dtype_because_of_its_name(port):
    text = KERNEL.format(parameters="dtype, accum_dtype, round_type", call="")
    (kernel,) = port(text).kernels
    assert kernel.refusal.message == "what `round_type` does is not known without running the file"


def test_a_narrow_float_is_refused_by_its_own_name(port):
    text = KERNEL.format(parameters="dtype=T.float8_e8m0fnu, accum_dtype=T.float32, round_type=T.float16", call="")
    assert port(text).kernels[0].refusal.message.startswith("npuir has no float8_e8m0fnu")


@pytest.mark.parametrize(
    ("parameter", "shape"), [("a=T.float16", "64, a"), ("a: T.dtype", "64, a"), ("types=1", "(64, types), ")]
)
def test_the_last_argument_of_empty_is_a_dtype_by_what_it_holds(port, parameter, shape):
    name = re.match(r"\w+", parameter)[0]
    text = f"""\
import tilelang
import tilelang.language as T

@tilelang.jit
def kernel(X, {parameter}):
    X: T.Tensor((64,), T.float32)
    Y = T.empty(64, {name})
    with T.Kernel(1):
        for i in T.Parallel(64):
            Y[i{", 0" if name == "types" else ""}] = X[i]
    return Y
"""
    made = port(text)
    assert made.kernels[0].refusal is None
    assert f"Y: T.Tensor({shape}" in made.text


def test_a_function_of_the_language_means_the_same_under_a_name_of_the_kernel(port):
    text = """\
import tilelang.language as T

def kernel(n):
    @T.prim_func
    def main(Y: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            {binding}
            T.fill(Y, {function}(n, 4))
    return main
"""
    aliased = port(text.format(binding="blocks = T.ceildiv", function="blocks"))
    assert kernel_of(aliased.text) == kernel_of(port(text.format(binding="pass", function="T.ceildiv")).text)


def test_every_name_of_the_compiler_gets_the_target(port):
    text = KERNEL.format(parameters="dtype=T.float32, accum_dtype=T.float32, round_type=T.float32", call="{}")
    text = text.replace("@tilelang.jit\n", "").format("from tilelang.jit import compile\ncompile(kernel())")
    assert 'compile(kernel(), target="npuir")' in port(text).text


@pytest.mark.parametrize(("name", "work"), [("matmul", "T.clear(c)"), ("main", "T.gemm(a, a, c, clear_accum=True)")])
def test_only_a_kernel_with_a_product_is_allowed_the_error_of_tf32(port, load, name, work):
    text = f"""\
import tilelang
import tilelang.language as T

@tilelang.jit
def kernel():
    @T.prim_func
    def {name}(X: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(X, a)
            {work}
            T.copy(c, Y)
    return {name}
"""
    assert ported._multiplies(load(port(text).text).kernel()) == ("gemm" in work)
