"""Whole npuir kernels: copies, grids, loops, scalars and the cube unit."""

import pytest
import torch


def test_the_three_forms_of_a_copy(run):
    x = torch.randn(10, 24)
    body = """
        tile = T.alloc_ub((4, 8), "float32")
        row, col = down * 4, across * 8
        rows = T.min(4, 10 - row)
        T.copy(X[row, col], tile, size=[rows, 8])
        T.copy(tile, Sized[row, col], size=[rows, 8])
        T.copy(X[row : row + rows, col : col + 8], tile)
        T.copy(tile, Sliced[row : row + rows, col : col + 8])
        if down < 2:
            T.copy(X[row, col], tile)
            T.copy(tile, Whole[row, col])
    """
    zeros = {name: torch.zeros(10, 24) for name in ("Sized", "Sliced", "Whole")}
    done = run("Expert", body, grid="3, 3", names="(across, down, _)", X=x, **zeros)
    assert torch.equal(done.Sized, x) and torch.equal(done.Sliced, x)
    assert torch.equal(done.Whole, torch.cat([x[:8], torch.zeros(2, 24)]))


@pytest.mark.parametrize("line", ["T.copy(X[cid * 64], tile)", "T.copy(tile, X[cid * 64 : cid * 64 + 64])"])
def test_a_tail_that_is_not_clamped_faults(failure, line):
    body = f"tile = T.alloc_ub((64,), 'float32')\nT.clear(tile)\n{line}"
    kind, text, message = failure("Developer", body, grid="2", X=torch.zeros(100))
    assert (kind, text) == ("GM_OUT_OF_BOUNDS", line)
    assert "indices 64 to 127 leave axis 0 of `X`, which has 100 elements" in message


def test_atomics_add_up_over_blocks_and_a_pipelined_loop(run):
    x = torch.randint(-9, 9, (15, 40)).float()
    body = """
        row = T.alloc_shared((40,), "float32")
        for k in T.Pipelined(5, num_stages=2):
            T.copy(X[cid * 5 + k, :], row)
            T.vmul(row, row, row)
            T.atomic_add(Sum[0], row, [40])
    """
    assert torch.equal(run("Developer", body, grid="3", X=x, Sum=torch.ones(40)).Sum, 1 + (x * x).sum(0))


def test_parallel_loops(check_each):
    a, row, index = torch.randn(4, 8), torch.randn(8), torch.randint(0, 8, (8,), dtype=torch.int32)
    loop = "for i, j in T.Parallel(4, 8): c[i, j] = "
    cases = {
        loop + "T.if_then_else(a[i, j] > 0, a[i, j], row[j] * 2)": a.where(a > 0, row * 2),
        loop + "T.abs(a[i, j]) - a[i, 0]": a.abs() - a[:, :1],
        loop + "a[i, index[j]]": a[:, index],
        loop + "i * 8 + j": torch.arange(32, dtype=torch.int32).reshape(4, 8),
        "for i, j in T.Parallel(8, 4): c[i, j] = a[j, i]": a.T,
    }
    check_each("Developer", cases, a=a, row=row, index=index)


def test_a_vectorised_cast_rounds_where_a_scalar_one_truncates(check_each):
    a = torch.tensor([-2.5, -1.5, -0.7, 0.5, 0.7, 1.5, 2.5, 3.2])
    cases = {
        "for i in T.Parallel(8): c[i] = T.cast(a[i], 'int32')": a.round().int(),
        "for i in T.Parallel(8): c[i] = a[i]": a.round().int(),
        "for i in T.serial(8): c[i] = T.cast(a[i], 'int32')": a.int(),
        "for i in T.Parallel(8): value = a[i] * 1.0; c[i] = T.cast(value, 'int32')": a.int(),
    }
    check_each("Developer", cases, a=a)


@pytest.mark.parametrize("dialect", ["Developer", "atree"])
def test_division_rounds_towards_zero(check_each, dialect):
    a = torch.tensor([-7, -4, -1, 0, 1, 4, 7, 9], dtype=torch.int32)
    cases = {
        "for i in T.serial(8): c[i] = a[i] // 4": [-1, -1, 0, 0, 0, 1, 1, 2],
        "for i in T.Parallel(8): c[i] = a[i] % 4": [-3, 0, -1, 0, 1, 0, 3, 1],
        "for i in T.serial(8): c[i] = T.ceildiv(a[i], 2)": [-3, -1, 0, 0, 1, 2, 4, 5],
        "for i in T.serial(8): c[i] = (i - 3) // 2": [-1, -1, 0, 0, 0, 1, 1, 2],
        "for i in T.serial(8): c[i] = (i - 1) % 3": [2, 0, 1, 2, 0, 1, 2, 0],
    }
    check_each(dialect, {text: torch.tensor(values, dtype=torch.int32) for text, values in cases.items()}, a=a)


def test_functions_of_float16_scalars(check_each):
    a = torch.tensor([1.0, 2.0, 4.0, 8.0], dtype=torch.float16)
    loop = "for i in T.serial(4): c[i] = "
    check_each("Developer", {loop + "T.exp2(a[i])": a.exp2(), loop + "T.log2(a[i])": a.log2()}, a=a)


def test_expert_mode_passes_a_product_from_the_cube_core_to_both_vector_cores(run):
    a, b = torch.randint(-4, 4, (32, 48)).half(), torch.randint(-4, 4, (16, 48)).half()
    body = """
        with T.Scope("Cube"):
            a, b = T.alloc_L1((32, 48), "float16"), T.alloc_L1((16, 48), "float16")
            product = T.alloc_L0C((32, 16), "float32")
            T.load_nd2nz(A, a)
            T.load_nd2nz(B, b)
            T.gemm(a, b, product, initC=True, b_transpose=True)
            T.gemm(a, b, product, b_transpose=True)
            with T.rs("PIPE_FIX"):
                T.store_fixpipe(product, C, enable_nz2nd=True, pre_relu_mode="relu")
                T.sync_block_set(0)
        with T.Scope("Vector"):
            half = T.alloc_ub((16, 16), "float32")
            with T.rs("PIPE_MTE2"):
                T.sync_block_wait(0)
                T.copy(C[vid * 16, 0], half)
            T.vadd(half, 1.0, half)
            T.copy(half, C[vid * 16, 0])
    """
    done = run("Expert", body, A=a, B=b, C=torch.zeros(32, 16))
    assert torch.equal(done.C, (2 * a.float() @ b.float().T).relu() + 1)


def test_developer_mode_moves_tiles_between_the_cores_itself(run):
    a = torch.randint(-2, 3, (32, 32)).half()
    body = """
        a, squared = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
        first, second = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
        T.copy(A, a)
        T.gemm(a, a, first, initC=True)
        T.vrelu(first, first)
        T.vcast(first, squared)
        T.clear(second)
        T.gemm(squared, a, second, a_transpose=True)
        T.copy(second, C)
    """
    done = run("Developer", body, A=a, C=torch.zeros(32, 32))
    assert torch.equal(done.C, (a.float() @ a.float()).relu().T @ a.float())


def test_print_shows_scalars_and_buffers(run, capfd):
    body = """
        tile = T.alloc_ub((2, 2), "int32")
        T.copy(X, tile)
        T.print(cid + 255, "block", hex=True)
        T.print(tile)
    """
    run("Expert", body, X=torch.tensor([[1, 2], [3, 4]], dtype=torch.int32))
    assert capfd.readouterr().out.split() == ["block:", "0xff", "tile", "(int32):", "1", "2", "3", "4"]


def test_ub_holds_what_the_chosen_chip_holds(run, failure, monkeypatch):
    body = "a = T.alloc_ub((50_000,), 'float32')\nT.copy(X, a)\nT.copy(a, Y)"
    tensors = {"X": torch.arange(50_000.0), "Y": torch.zeros(50_000)}
    kind, _, message = failure("Expert", body, **tensors)
    assert (kind, message) == ("MEMORY_OVERFLOW", "the kernel needs 200000 bytes of UB, and the Ascend910B1 has 196608")
    monkeypatch.setenv("NPU_SOC", "Ascend950")
    assert torch.equal(run("Expert", body, **tensors).Y, tensors["X"])


def test_a_float16_accumulator_is_a_warning(build):
    body = """
        a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float16")
        T.copy(X, a)
        T.gemm(a, a, c, initC=True)
        T.copy(c, X)
    """
    kernel = build("Expert", body, X=torch.zeros(16, 16).half())
    assert [warning.kind for warning in kernel.program.warnings] == ["NARROW_ACCUMULATOR"]
