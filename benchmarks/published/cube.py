"""The kernels that multiply matrices."""

from published.twins import TORCH_DTYPES, Queue, Twin
from published.vector import gelu_steps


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
    step, down = 128 // TORCH_DTYPES[factor].itemsize, -(-m // share[0])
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
                    {outward.take(0)}; {gelu_steps("band.at(0)", "band.at(65536)")}; {inward.free(0)}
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
