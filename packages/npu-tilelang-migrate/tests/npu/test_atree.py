"""What kernels of the A tree compute."""

import torch


def test_exact_instructions(check_each):
    a, b, row, column = torch.randn(4, 16), torch.rand(4, 16) + 1, torch.randn(16), torch.randn(4)
    mask = "m = T.alloc_ub((32,), 'uint8'); T.tile.compare(m, a, 0.5, 'GT'); "
    cases = {
        "T.tile.add(c, a, b)": a + b,
        "T.tile.sub(c, a, 1.5)": a - 1.5,
        "T.tile.mul(c, a, row[3])": a * row[3],
        "T.tile.div(c, a, b)": a / b,
        "T.tile.max(c, a, b)": torch.maximum(a, b),
        "T.tile.leaky_relu(c, a, 0.25)": a.where(a >= 0, a * 0.25),
        "T.tile.clamp(c, a, -0.5, 0.5, 64)": a.clamp(-0.5, 0.5),
        "T.tile.fill(c, 3); T.tile.axpy(c, a, 2.0)": a * 2 + 3,
        "T.tile.broadcast(c, row)": row.expand(4, 16),
        "T.tile.broadcast(c, column)": column[:, None].expand(4, 16),
        "T.tile.cast(c, a, 'CAST_FLOOR', 64)": a.floor().int(),
        "T.tile.arith_progression(c, 5, 3, 16)": torch.arange(5, 53, 3, dtype=torch.int32),
        "T.tile.arith_progression(c, 7, 2, 16)": torch.arange(7, 39, 2).to(torch.uint16),
        "T.tile.createvecindex(c, 2**31 - 8)": torch.arange(2**31 - 8, 2**31 + 8).to(torch.uint32),
        "T.reduce_max(a, c, dim=0)": a.amax(0),
        "T.reduce_min(a, c, real_shape=[4, 9])": a[:, :9].amin(1),
        mask + "T.tile.select(c, m, a, b, 'VSEL_TENSOR_TENSOR_MODE')": a.where(a > 0.5, b),
        mask + "T.tile.select(c, m, a, -1.0, 'VSEL_TENSOR_SCALAR_MODE')": a.where(a > 0.5, -1),
        "for i, j in T.Parallel(4, 16): c[i, j] = a[i, j] * row[j]": a * row,
        "T.copy(T.view(a, (64,), 'int32'), c)": a.view(torch.int32).flatten(),
    }
    check_each("atree", cases, a=a, b=b, row=row, column=column)


def test_rows_are_combined_with_blocks_of_32_bytes(check_each, failure):
    x, column, blocks = torch.randn(8, 128), torch.rand(8) + 1, torch.randn(8, 8)
    cases = {
        "T.tile.brcb_experiment(c, column, 1, 1, 8)": column[:, None].expand(8, 8),
        "T.copy(x, c); T.tile.row_expand_sub_experiment(c[:, 64:], x[:, :64], blocks)": torch.cat(
            [x[:, :64], x[:, :64] - blocks.repeat(1, 8)], 1
        ),
        "T.copy(x, c); T.tile.row_expand_div_experiment(c[:, :64], c[:, :64], column, blocks)": torch.cat(
            [x[:, :64] / column[:, None], x[:, 64:]], 1
        ),
    }
    check_each("atree", cases, x=x, column=column, blocks=blocks)
    too_wide = "a = T.alloc_ub((8, 128), 'float32'); T.tile.row_expand_mul_experiment(a, a, a)"
    assert "of 256 bytes each" in failure("atree", too_wide, X=x)[2]


def test_library_functions_are_accurate(check_each):
    x = torch.linspace(0.3, 30, 16)
    names = ("sin", "cos", "sigmoid", "exp", "sqrt")
    check_each("atree", {f"T.tile.{name}(c, x)": getattr(x, name)() for name in names}, tolerance=1e-5, x=x)


def test_sorting_and_gathering(check_each):
    x, places = torch.randperm(32).float(), torch.randint(0, 32, (32,), dtype=torch.int32)
    values, indices = x.sort(descending=True)
    pairs = torch.stack([values, indices.float()], 1).flatten()
    cases = {
        "T.tile.sort(c, x, 32)": pairs,
        "T.tile.topk(c, x, 4, 32)": pairs[:8],
        "T.tile.gather_mask(c, x, 'P1010')": x[1::2],
        "T.tile.gather(c, x, offsets, 0)": x[places],
    }
    check_each("atree", cases, x=x, offsets=places * 4)


def test_a_copy_stops_at_the_edge_and_a_load_pads(run):
    x = torch.randn(6, 20)
    body = """
        tile = T.alloc_ub((4, 16), "float32")
        T.copy(X[cid * 4, vid * 16], tile, pad_value=-1)
        T.copy(tile, Padded[cid * 4, vid * 16])
        T.copy(tile, Same[cid * 4, vid * 16])
    """
    done = run("atree", body, grid="2", X=x, Padded=torch.zeros(8, 32), Same=torch.zeros(6, 20))
    assert torch.equal(done.Padded, torch.nn.functional.pad(x, (0, 12, 0, 2), value=-1))
    assert torch.equal(done.Same, x)


def test_a_tile_that_is_larger_than_its_tensor_is_a_warning(build):
    x, y = torch.arange(8.0).npu(), torch.ones(16).npu()
    kernel = build("atree", "tile = T.alloc_ub((16,), 'float32')\nT.copy(X[0], tile)\nT.copy(tile, Y)", X=x, Y=y)
    kernel(x, y)
    assert [warning.kind for warning in kernel.program.warnings] == ["GM_OUT_OF_BOUNDS"]
    assert y.tolist() == [*range(8), *[0] * 8]


def test_the_cores_are_split_and_ordered_automatically(run):
    a, picks = torch.randint(-3, 3, (32, 32)).half(), torch.tensor([5, -1] * 16, dtype=torch.int32)
    body = """
        picks, row = T.alloc_ub((32,), "int32"), T.alloc_ub((32,), "float16")
        left, right = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
        product, half = T.alloc_fragment((32, 32), "float32"), T.alloc_shared((16, 32), "float32")
        T.copy(Picks, picks)
        for i in T.serial(vid * 16, vid * 16 + 16):
            if picks[i] >= 0:
                T.copy(A[picks[i], :], row)
            else:
                T.tile.fill(row, 1)
            T.copy(row, workspace_1[i, :])
        T.copy(workspace_1, left)
        T.copy(A, right)
        T.gemm_v0(left, right, product, transpose_B=True, init=True)
        T.copy(product, workspace_2)
        T.copy(workspace_2[vid * 16, 0], half)
        T.tile.abs(half, half)
        T.copy(half, C[vid * 16, 0])
    """
    workspaces = {"workspace_1": torch.zeros_like(a), "workspace_2": torch.zeros(32, 32)}
    done = run("atree", body, A=a, Picks=picks, C=torch.zeros(32, 32), **workspaces)
    assert torch.equal(done.C, (torch.stack([a[5], torch.ones(32)] * 16).float() @ a.float().T).abs())


def test_automatic_events_pair_each_write_with_its_read_whatever_their_order(run, failure):
    a, eye = torch.randint(-3, 3, (3, 16, 16)).half(), torch.eye(16).half()
    body = """
        left, right = T.alloc_L1((16, 16), "float16"), T.alloc_L1((16, 16), "float16")
        product, half = T.alloc_L0C((16, 16), "float32"), T.alloc_ub((8, 16), "float16")
        T.copy(Eye, right)
        for k in T.serial(3):
            T.copy(workspace_in, left)
            T.gemm_v0(left, right, product, init=True)
            T.copy(product, workspace_out)
        for k in T.serial(3):
            for i in T.serial(8):
                T.copy(A[k, vid * 8 + i, :], half[i, :])
                T.copy(half[i, :], workspace_in[vid * 8 + i, :])
            T.copy(workspace_out[vid * 8, 0], half)
            T.copy(half, C[k, vid * 8, 0])
    """
    tensors = {"A": a, "Eye": eye, "C": a * 0, "workspace_in": eye * 0, "workspace_out": eye * 0}
    assert torch.equal(run("atree", body, **tensors).C, a)
    one_loop = body.replace("for k in T.serial(3):\n            for i", "    for i")
    assert one_loop != body and torch.equal(run("atree", one_loop, **tensors).C, a)
    unanswered = "T.copy(half, workspace_in[0, 0])"
    assert failure("atree", f"{body}    {unanswered}", **tensors)[:2] == ("NOT_IN_DIALECT", unanswered)


def test_buffers_share_memory_only_with_memory_planning(run, failure):
    body = """
        first = T.alloc_ub((32768,), "float32")
        second = T.alloc_ub((32768,), "float32")
        T.copy(X[vid, :], first)
        T.copy(first, Y[vid, :])
        T.tile.fill(second, 2)
        T.copy(second, X[vid, :])
    """
    tensors = {"X": torch.ones(2, 32768), "Y": torch.zeros(2, 32768)}
    done = run("atree", body, **tensors)
    assert (done.X.unique().tolist(), done.Y.unique().tolist()) == ([2], [1])
    found = failure("atree", body, configs={"tl.ascend_auto_sync": True}, **tensors)
    assert found[:2] == ("MEMORY_OVERFLOW", 'second = T.alloc_ub((32768,), "float32")')


def test_a_wait_for_an_event_that_never_comes_is_a_deadlock(failure):
    body = "with T.Scope('V'):\n    T.wait_cross_flag(3)"
    assert failure("atree", body, configs={}, X=torch.zeros(1))[:2] == ("DEADLOCK", "T.wait_cross_flag(3)")


def test_variables_while_loops_and_printf(run, capfd):
    body = """
        n = T.alloc_var("int32", init=100)
        while n > 10:
            n = n // 3
        if vid == 1:
            T.printf("%s %d %.1f\\n", "core", n, 2.5)
    """
    run("atree", body, X=torch.zeros(1))
    assert capfd.readouterr().out == "core 3 2.5\n"
