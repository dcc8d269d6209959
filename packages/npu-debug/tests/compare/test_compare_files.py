"""`npu compare` on files."""

import itertools
import os

import numpy as np
import pytest
import torch
import typer
from safetensors.torch import save_file
from typer.testing import CliRunner

from npu_debug.compare import CompareError, command, compare

SUFFIXES = (".pt", ".npy", ".safetensors")


def save(tensor, path):
    match path.suffix:
        case ".pt":
            torch.save(tensor, path)
        case ".npy":
            np.save(path, tensor.numpy())
        case _:
            save_file({"out": tensor}, path)
    return path


def npu_compare(*arguments):
    app = typer.Typer()
    app.command()(command.compare)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SUFFIXES, repeat=2)))
def test_any_two_formats_compare(tmp_path, first, second):
    x = torch.arange(6.0).reshape(2, 3)
    a, b = save(x, tmp_path / f"a{first}"), save(x.clamp(max=4), tmp_path / f"b{second}")
    result = npu_compare(a, b)
    assert result.exit_code == 1
    assert "at [1, 2]: 5, expected 4" in result.output
    assert npu_compare(a, b, "--atol", 1).exit_code == npu_compare(a, b, "--rtol", 0.25).exit_code == 0


def test_nan_matches_nan_only_on_request(tmp_path):
    a = save(torch.tensor([torch.nan]), tmp_path / "a.pt")
    assert (npu_compare(a, a).exit_code, npu_compare(a, a, "--equal-nan").exit_code) == (1, 0)


@pytest.mark.parametrize("suffix", [".pt", ".npy"])
def test_code_in_a_file_is_not_run(tmp_path, suffix):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / f"a{suffix}"
    if suffix == ".pt":
        torch.save(MakesFolder(), path)
    else:
        np.save(path, np.array([MakesFolder()], dtype=object))
    with pytest.raises(CompareError, match="holds Python objects"):
        compare(path, path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 200])
def test_a_file_that_is_cut_off_is_named(tmp_path, suffix, kept):
    path = save(torch.ones(100), tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(CompareError, match=f"a{suffix} cannot be read"):
        compare(path, torch.ones(100))


@pytest.mark.parametrize(("name", "words"), [("a.pt", "does not exist"), ("a.bin", "no known format")])
def test_a_wrong_path_is_named(tmp_path, name, words):
    with pytest.raises(CompareError, match=words):
        compare(tmp_path / name, torch.ones(1))
