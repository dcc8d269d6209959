"""Kernels in the tile IR with the tiling, pipelining and instructions of those whose timings on chips are published.

Like those, they place their own tiles and flags. They leave out barriers within V and M, which cost the model nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

_TORCH_DTYPES = {
    "f16": torch.half,
    "f32": torch.float,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "f8e5m2": torch.float8_e5m2,
}


@dataclass(frozen=True)
class Twin:
    body: str
    tensors: dict[str, tuple[str, int, int]]
    """The dtype, rows and columns of each parameter. The last is the output."""
    reference: Callable[..., torch.Tensor] | None = None
    """The output, from the inputs in float32."""
    repeats: int = 1
    """How many times as much work the published kernel has, where all of it would take minutes to simulate."""

    @property
    def text(self) -> str:
        params = ", ".join(f"{name.lower()}: pointer({dtype})" for name, (dtype, _, _) in self.tensors.items())
        views = (
            f"    {name} = tensor({name.lower()}, {dtype}, [{rows}, {cols}], [{cols}, 1])"
            for name, (dtype, rows, cols) in self.tensors.items()
        )
        return "\n".join(["@placed(version=1)", f"def twin({params}):", *views]) + self.body

    def allocate(self) -> list[torch.Tensor]:
        return [torch.empty(rows, cols, dtype=_TORCH_DTYPES[dtype]) for dtype, rows, cols in self.tensors.values()]


@dataclass(frozen=True)
class Queue:
    """The flags by which one pipe hands buffers to another, and gets them back. Its methods give statements."""

    producer: str
    consumer: str
    slots: int = 2
    first_flag: int = 0

    def _flag(self, verb: str, slot: object, is_back: bool) -> str:
        src, dst = (self.consumer, self.producer) if is_back else (self.producer, self.consumer)
        return f"{verb}_flag({self.first_flag} + {slot}, src='{src}', dst='{dst}')"

    def open(self) -> str:
        return "; ".join(map(self.free, range(self.slots)))

    def close(self) -> str:
        return "; ".join(map(self.take, range(self.slots)))

    def take(self, slot: object = "slot") -> str:
        return self._flag("wait", slot, is_back=True)

    def hand_over(self, slot: object = "slot") -> str:
        return f"{self._flag('set', slot, is_back=False)}; {self._flag('wait', slot, is_back=False)}"

    def free(self, slot: object = "slot") -> str:
        return self._flag("set", slot, is_back=True)


def _vector_loop(turns: object, slots: int, load: str, work: str, store: str) -> str:
    """Each `turn` goes through MTE2, V and MTE3, in the buffers of its `slot`."""
    inward, outward = Queue("MTE2", "V", slots), Queue("V", "MTE3", slots)
    return f"""
    {inward.open()}; {outward.open()}
    for turn in range(0, {turns}):
        slot = turn % {slots}
        {inward.take()}; {load}; {inward.hand_over()}; {outward.take()}
        {work}
        {inward.free()}; {outward.hand_over()}; {store}; {outward.free()}
    {inward.close()}; {outward.close()}
"""


def add(cores: int, tile: int, slots: int = 1, by_element: bool = False) -> Twin:
    """8192 x 8192 halves. Each core takes whole rows, which lie in one piece."""
    rows = 32 if by_element else 8192
    x, y, z = (f"piece.at((3 * slot + {place}) * {2 * tile}, 1, " + "{})" for place in range(3))
    head = f"""
    piece = tile(ub, f16, [1, {tile}], ND)
    with host:
        block_dim = {cores}
    first = block_idx * {rows} // {cores} * 8192
    stop = (block_idx + 1) * {rows} // {cores} * 8192"""
    load = (
        f"start = first + turn * {tile}; count = min({tile}, stop - start); "
        f"load({x.format('count')}, X[0, start].window(1, count)); "
        f"load({y.format('count')}, Y[0, start].window(1, count))"
    )
    work = f"add({z}, {x}, {y})".format(*["count"] * 3)
    if by_element:
        work = f"""set_flag(0, src='V', dst='S'); wait_flag(0, src='V', dst='S')
        for i in range(0, count):
            u: f16 = run.getval({x}); v: f16 = run.getval({y}); setval({z}, u + v)""".format(*["1, col=i"] * 3)
    store = f"store(Z[0, start].window(1, count), {z.format('count')})"
    body = head + _vector_loop(f"(stop - first + {tile - 1}) // {tile}", slots, load, work, store)
    return Twin(body, dict.fromkeys("XYZ", ("f16", 1, rows * 8192)), repeats=8192 // rows)


def read(space: str, cores: int, tile: tuple[int, int], width: int = 12288, turns: int = 1, strips: int = 1) -> Twin:
    """Only loads, of 12288 rows of halves. Each strip of columns is read `turns` times before the next."""
    (rows, cols), share, strip = tile, 12288 // cores, width // strips
    unit, layout = ("vector", "ND") if space == "ub" else ("cube", "NZ")
    body = f"""
    piece = tile({space}, f16, [{rows}, {cols}], {layout})
    with host:
        block_dim = {cores}
    with {unit}:
        for turn in range(0, {strips * turns}):
            for row in range(block_idx * {share}, (block_idx + 1) * {share}, {rows}):
                for col in range(turn // {turns} * {strip}, (turn // {turns} + 1) * {strip}, {cols}):
                    count = min({cols}, {width} - col)
                    load(piece.at(0, {rows}, count), X[row, col].window({rows}, count))
"""
    return Twin(body, {"X": ("f16", 12288, width)})


_GIVEN, _MADE = "given.at(slot * 32768)", "made.at(65536 + slot * 32768)"


def _rows_of_8192(rows: int, cores: int, slots: int, work: str, before: str = "pass") -> str:
    """From X, by way of the tiles `given` and `made`, to Y."""
    first = f"block_idx * {rows} // {cores}"
    load = f"{before}; load({_GIVEN}, X[{first} + turn, 0].window(1, 8192))"
    store = f"store(Y[{first} + turn, 0].window(1, 8192), {_MADE})"
    return _vector_loop(f"(block_idx + 1) * {rows} // {cores} - {first}", slots, load, work, store)


def _gelu_steps(x: str, y: str) -> str:
    return (
        f"mul({y}, {x}, {x}); mul({y}, {y}, {x}); mul({y}, {y}, 0.044715); add({y}, {x}, {y}); "
        f"mul({y}, {y}, -1.595769); exp({y}, {y}); add({y}, {y}, 1.0); div({y}, {x}, {y})"
    )


def gelu(cores: int, in_registers: bool = False) -> Twin:
    head = f"""
    given = tile(ub, f32, [1, 8192], ND)
    made = tile(ub, f32, [1, 8192], ND)
    u = register(f32)
    v = register(f32)
    lanes = register(mask)
    with host:
        block_dim = {cores}"""
    function = f"""with vector_function:
            for i in range(0, 128):
                vf_mask(lanes, pattern='ALL', size=4)
                vf_load({_GIVEN}, i * 256, u, size=4)
                vf_mul(v, u, u, lanes); vf_mul(v, v, u, lanes); vf_mul(v, v, 0.044715, lanes); vf_add(v, u, v, lanes)
                vf_mul(v, v, -1.595769, lanes); vf_exp(v, v, lanes); vf_add(v, v, 1.0, lanes); vf_div(v, u, v, lanes)
                vf_store({_MADE}, i * 256, v, lanes, size=4)"""
    work = function if in_registers else _gelu_steps(_GIVEN, _MADE)
    return Twin(head + _rows_of_8192(8192, cores, 2, work), dict.fromkeys("XY", ("f32", 8192, 8192)))


def softmax() -> Twin:
    """Two rows in a transfer, and one in an instruction. A row's greatest value and its sum pass the scalar unit."""
    head = """
    given = tile(ub, f32, [2, 2048], ND)
    made = tile(ub, f32, [2, 2048], ND)
    folded = tile(ub, f32, [1, 8], ND)
    with host:
        block_dim = 32"""
    x, y = (f"{tile.removesuffix(')')}, 1, 2048, row=r)" for tile in (_GIVEN, _MADE))
    folded, to_scalar = "folded.at(131072, 1, 1)", "set_flag(0, src='V', dst='S'); wait_flag(0, src='V', dst='S')"
    work = f"""for r in range(0, 2):
            reduce_max({folded}, {x}, axis=1); {to_scalar}; greatest: f32 = run.getval({folded})
            sub({x}, {x}, greatest); exp({y}, {x})
            reduce_sum({folded}, {y}, axis=1); {to_scalar}; total: f32 = run.getval({folded})
            mul({y}, {y}, 1.0 / total)"""
    rows = "[block_idx * 8 + turn * 2, 0].window(2, 2048)"
    body = head + _vector_loop(4, 2, f"load({_GIVEN}, X{rows})", work, f"store(Y{rows}, {_MADE})")
    return Twin(body, dict.fromkeys("XY", ("f32", 256, 2048)), reference=lambda x: x.softmax(1))


def rms_norm(cores: int, slots: int = 1, reloads_gain: bool = False, in_registers: bool = False) -> Twin:
    """4096 rows, with quantisation to int8. On tiles, the root is taken of a whole row of copies."""
    gain, wide, work, total = "wide.at(131072)", "wide.at(163840)", "wide.at(196608)", "folded.at(229376, 1, 1)"
    halves, queue = "given.at(16384)", Queue("MTE2", "V", 1, first_flag=2)
    load_gain = f"{queue.take(0)}; load({halves}, G); {queue.hand_over(0)}; cast({gain}, {halves}); {queue.free(0)}"
    head = f"""
    given = tile(ub, f16, [1, 8192], ND)
    made = tile(ub, i8, [1, 8192], ND)
    wide = tile(ub, f32, [1, 8192], ND)
    folded = tile(ub, f32, [1, 8], ND)
    h = register(f16)
    q = register(i8)
    u = register(f32)
    v = register(f32)
    root = register(f32)
    lanes = register(mask)
    with host:
        block_dim = {cores}
    {queue.open()}; {"pass" if reloads_gain else load_gain}"""
    on_tiles = f"""cast({wide}, {_GIVEN}); mul({work}, {wide}, {wide}); reduce_sum({total}, {work}, axis=1)
        broadcast({work}, {total}.along(1)); mul({work}, {work}, {1 / 8192}); add({work}, {work}, 1e-6)
        sqrt({work}, {work}); div({wide}, {wide}, {work}); mul({work}, {wide}, {gain})
        mul({work}, {work}, 20.0); add({work}, {work}, 1.0); cast({_GIVEN}, {work}); cast({_MADE}, {_GIVEN})"""
    widen = f"vf_mask(lanes, pattern='ALL', size=4); vf_load({_GIVEN}, i * 128, h, how='unpk', size=2)"
    functions = f"""with vector_function:
            vf_fill(root, 0.0)
            for i in range(0, 128):
                {widen}; vf_convert(u, h, lanes); vf_mul(u, u, u, lanes); vf_add(root, root, u, lanes)
            vf_reduce_add(root, root, lanes); vf_mul(root, root, {1 / 8192}, lanes); vf_add(root, root, 1e-6, lanes)
            vf_sqrt(root, root, lanes); vf_store({total}, 0, root, lanes, how='first', size=4)
        with vector_function:
            vf_load({total}, 0, root, how='brc', size=4)
            for i in range(0, 128):
                {widen}; vf_convert(u, h, lanes); vf_load({gain}, i * 256, v, size=4)
                vf_div(u, u, root, lanes); vf_mul(u, u, v, lanes); vf_mul(u, u, 20.0, lanes); vf_add(u, u, 1.0, lanes)
                vf_convert(h, u, lanes); vf_convert(q, h, lanes)
                vf_store({_MADE}, i * 64, q, lanes, how='pack4', size=4)"""
    loop = _rows_of_8192(
        4096, cores, slots, functions if in_registers else on_tiles, load_gain if reloads_gain else "pass"
    )
    tensors = {"X": ("f16", 4096, 8192), "G": ("f16", 1, 8192), "Y": ("i8", 4096, 8192)}
    return Twin(f"{head}{loop}    {queue.close()}\n", tensors)


def gemm(
    shape: tuple[int, int, int],
    share: tuple[int, int],
    rows: int = 128,
    dtypes: tuple[str, str] = ("f16", "f32"),
    with_gelu: bool = False,
    left_layout: str = "NZ",
) -> Twin:
    """m x k x n. A core takes `share` of the result, in tiles of `rows` x 256.

    A step of the depth has 128 bytes, and L1 holds 512. Both are double-buffered, and L0C is not.
    """
    (m, k, n), (factor, result) = shape, dtypes
    step, down = 128 // _TORCH_DTYPES[factor].itemsize, -(-m // share[0])
    matmul = "matmul" if factor == "f16" else "matmul_coded"
    panels, steps, sums = Queue("MTE2", "MTE1"), Queue("MTE1", "M"), Queue("M", "FIX", 1)
    inward, outward = Queue("MTE2", "V", 1), Queue("V", "MTE3", 1)
    left, right = "left.at(slot * 32768)", "right.at(slot * 32768)"
    tiles = f"""for row in range(top, min(top + {share[0]}, {m}), {rows}):
            for col in range(first, min(first + {share[1]}, {n}), 256):"""
    epilogue = f"""
    with vector:
        {inward.open()}; {outward.open()}
        {tiles}
                wait_cross_core(0, pipe='MTE2')
                for mine in range(row + subblock_idx * {rows // 2}, row + (subblock_idx + 1) * {rows // 2}, 64):
                    {inward.take(0)}; load(band.at(0), C[mine, col].window(64, 256)); {inward.hand_over(0)}
                    {outward.take(0)}; {_gelu_steps("band.at(0)", "band.at(65536)")}; {inward.free(0)}
                    {outward.hand_over(0)}; store(C[mine, col].window(64, 256), band.at(65536)); {outward.free(0)}
        {inward.close()}; {outward.close()}"""
    body = f"""
    a_panel = tile(l1, {factor}, [{rows}, {4 * step}], NZ)
    b_panel = tile(l1, {factor}, [256, {4 * step}], NZ)
    b_turned = tile(l1, {factor}, [{4 * step}, 256], ZN)
    left = tile(l0a, {factor}, [{rows}, {step}], {left_layout})
    right = tile(l0b, {factor}, [{step}, 256], ZN)
    sums = tile(l0c, f32, [{rows}, 256], NZ)
    band = tile(ub, f32, [64, 256], ND)
    with host:
        block_dim = {down * -(-n // share[1])}
    top = block_idx % {down} * {share[0]}
    first = block_idx // {down} * {share[1]}
    with cube:
        {panels.open()}; {steps.open()}; {sums.open()}
        {tiles}
                height = min({rows}, {m} - row)
                width = min(256, {n} - col)
                {sums.take(0)}
                for start in range(0, {k}, {4 * step}):
                    panel = start // {4 * step} % 2
                    at = panel * 262144
                    {panels.take("panel")}
                    load(a_panel.at(at, height, {4 * step}), A[row, start].window(height, {4 * step}))
                    load(b_panel.at(at + 131072, width, {4 * step}), B[col, start].window(width, {4 * step}))
                    {panels.hand_over("panel")}
                    for depth in range(0, {4 * step}, {step}):
                        slot = depth // {step} % 2
                        {steps.take()}
                        move({left}, a_panel.at(at, {rows}, {step}, col=depth))
                        move({right}, b_turned.at(at + 131072, {step}, 256, row=depth))
                        {steps.hand_over()}
                        if start + depth == 0:
                            {matmul}(sums.at(0), {left}, {right})
                        else:
                            {matmul}(sums.at(0), {left}, {right}, sums.at(0))
                        {steps.free()}
                    {panels.free("panel")}
                {sums.hand_over(0)}; drain(C[row, col].window(height, width), sums.at(0, height, width))
                {sums.free(0)}; {"set_cross_core(0, pipe='FIX')" if with_gelu else "pass"}
        {panels.close()}; {steps.close()}; {sums.close()}{epilogue if with_gelu else ""}
"""
    tensors = {"A": (factor, m, k), "B": (factor, n, k), "C": (result, m, n)}
    return Twin(body, tensors, reference=None if with_gelu else lambda a, b: a @ b.T)


def attention(n: int) -> Twin:
    """A block takes 128 queries, and 256 keys at a time. The cube core runs four such steps ahead of its vector cores.

    They hand each other scores, weights and products through rings of eight slots in GM.
    """
    steps, scale = n // 256, 128**-0.5
    keys, values = Queue("MTE2", "MTE1"), Queue("MTE2", "MTE1", first_flag=2)
    factors, sums = Queue("MTE1", "M"), Queue("M", "FIX")
    scores, weights, products = Queue("MTE2", "V"), Queue("V", "MTE3"), Queue("MTE2", "V", 1, first_flag=2)
    last = Queue("V", "MTE3", 1, first_flag=2)
    left, right, product = "left.at(slot * 32768)", "right.at(slot * 32768)", "sums.at(result * 65536)"
    part, narrow = "part.at(slot * 32768", "narrow.at(65536 + slot * 16384"
    update, total = "whole.at(98304)", "whole.at(131072)"
    # The addresses of 32 floats: of the band at hand, or running over all steps, or of one slot of the ring.
    local, top, sum_, decay = (
        "163840",
        "164096 + slot * 128",
        "164352 + slot * 128",
        "164608 + u % 8 * 256 + slot * 128",
    )
    body = f"""
    with host:
        scores = workspace(f32, {n * 8 * 256 * 4})
        weights = workspace(f16, {n * 8 * 256 * 2})
        products = workspace(f32, {n * 8 * 128 * 4})
        block_dim = {n // 128}
    S = tensor(scores, f32, [8, 2, {n}, 128], [{n * 256}, {n * 128}, 128, 1])
    P = tensor(weights, f16, [8, 2, {n}, 128], [{n * 256}, {n * 128}, 128, 1])
    O = tensor(products, f32, [8, {n}, 128], [{n * 128}, 128, 1])
    plain = tile(l1, f16, [128, 128], NZ)
    turned = tile(l1, f16, [128, 128], ZN)
    left = tile(l0a, f16, [128, 128], ZZ)
    right = tile(l0b, f16, [128, 128], ZN)
    sums = tile(l0c, f32, [128, 128], NZ)
    part = tile(ub, f32, [32, 256], ND)
    narrow = tile(ub, f16, [32, 256], ND)
    whole = tile(ub, f32, [64, 128], ND)
    line = tile(ub, f32, [1, 32], ND)
    column = tile(ub, f32, [32, 1], DN)
    columns = tile(ub, f32, [64, 1], DN)
    first = block_idx * 128
    with cube:
        {keys.open()}; {values.open()}; {factors.open()}; {sums.open()}
        result = 0
        load(plain.at(0), Q[first, 0].window(128, 128))
        for t in range(0, {steps + 4}):
            for slot in range(0, 2):
                if t < {steps}:
                    at = 32768 + slot * 32768
                    result = 1 - result
                    {keys.take()}; load(plain.at(at), K[t * 256 + slot * 128, 0].window(128, 128)); {keys.hand_over()}
                    {factors.take()}; move({left}, plain.at(0)); move({right}, turned.at(at)); {keys.free()}
                    {factors.hand_over()}; {sums.take("result")}; matmul({product}, {left}, {right}); {factors.free()}
                    {sums.hand_over("result")}; drain(S[t % 8, slot, first, 0].window(128, 128), {product})
                    {sums.free("result")}
            if t < {steps}:
                set_cross_core(0, pipe='FIX')
            if t >= 4:
                wait_cross_core(1, pipe='MTE2')
                result = 1 - result
                {sums.take("result")}
                for slot in range(0, 2):
                    at = 131072 + slot * 65536
                    {values.take()}; load(plain.at(at), V[(t - 4) * 256 + slot * 128, 0].window(128, 128))
                    load(plain.at(at + 32768), P[(t - 4) % 8, slot, first, 0].window(128, 128)); {values.hand_over()}
                    {factors.take()}; move({left}, plain.at(at + 32768)); move({right}, plain.at(at)); {values.free()}
                    {factors.hand_over()}
                    if slot == 0:
                        matmul({product}, {left}, {right})
                    else:
                        matmul({product}, {left}, {right}, {product})
                    {factors.free()}
                {sums.hand_over("result")}; drain(O[(t - 4) % 8, first, 0].window(128, 128), {product})
                {sums.free("result")}; set_cross_core(2, pipe='FIX')
        {keys.close()}; {values.close()}; {factors.close()}; {sums.close()}
    with vector:
        mine = first + subblock_idx * 64
        {scores.open()}; {weights.open()}; {products.open()}
        fill({total}, 0.0)
        for slot in range(0, 2):
            fill(line.at({top}), -1e30); fill(line.at({sum_}), 0.0)
        for u in range(0, {steps + 4}):
            if u < {steps}:
                wait_cross_core(0, pipe='MTE2')
                for slot in range(0, 2):
                    {scores.take()}
                    for half in range(0, 2):
                        load({part}, 32, 128, col=half * 128), S[u % 8, half, mine + slot * 32, 0].window(32, 128))
                    {scores.hand_over()}; {weights.take()}
                    reduce_max(column.at({local}), {part}), axis=1)
                    max(line.at({local}), line.at({local}), line.at({top}))
                    sub(line.at({decay}), line.at({top}), line.at({local})); move(line.at({top}), line.at({local}))
                    mul(line.at({decay}), line.at({decay}), {scale}); exp(line.at({decay}), line.at({decay}))
                    sub({part}), {part}), column.at({top}).along(1)); mul({part}), {part}), {scale})
                    exp({part}), {part})); cast({narrow}), {part})); reduce_sum(column.at({local}), {part}), axis=1)
                    mul(line.at({sum_}), line.at({sum_}), line.at({decay}))
                    add(line.at({sum_}), line.at({sum_}), line.at({local}))
                    {scores.free()}; {weights.hand_over()}
                    for half in range(0, 2):
                        store(P[u % 8, half, mine + slot * 32, 0].window(32, 128), {narrow}, 32, 128, col=half * 128))
                    {weights.free()}
                set_cross_core(1, pipe='MTE3')
            if u >= 4:
                wait_cross_core(2, pipe='MTE2')
                {products.take(0)}; load({update}, O[(u - 4) % 8, mine, 0].window(64, 128)); {products.hand_over(0)}
                mul({total}, {total}, columns.at(164608 + (u - 4) % 8 * 256).along(1))
                add({total}, {total}, {update}); {products.free(0)}
        div({total}, {total}, columns.at(164352).along(1))
        {last.hand_over(0)}; store(Out[mine, 0].window(64, 128), {total})
        {scores.close()}; {weights.close()}; {products.close()}
"""
    tensors = dict.fromkeys("QKV", ("f16", n, 128)) | {"Out": ("f32", n, 128)}
    return Twin(body, tensors, reference=lambda q, k, v: (q @ k.T * scale).softmax(1) @ v)
