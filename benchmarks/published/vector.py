"""The kernels that only move data, or run on vector cores."""

from published.twins import Queue, Twin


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


def gelu_steps(x: str, y: str) -> str:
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
    work = function if in_registers else gelu_steps(_GIVEN, _MADE)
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
