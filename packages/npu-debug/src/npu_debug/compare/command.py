"""`npu compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def compare(
    actual: Annotated[Path, typer.Argument(metavar="A", help="The result: a .pt, .npy or .safetensors file.")],
    expected: Annotated[Path, typer.Argument(metavar="B", help="What it should be.")],
    rtol: Annotated[float | None, typer.Option(min=0, help="Relative tolerance. By default torch.testing's.")] = None,
    atol: Annotated[float | None, typer.Option(min=0, help="Absolute tolerance. By default torch.testing's.")] = None,
    equal_nan: Annotated[bool, typer.Option("--equal-nan", help="Let NaN match NaN.")] = False,
) -> None:
    """Find where two results part. Exits with 1 if they differ.

    No code in the files is run. Examples:

    * `npu compare npu.pt cpu.pt`
    * `npu compare out.npy golden.npy --rtol 1e-3 --atol 1e-5`
    """
    from npu_debug.compare import comparison

    result = comparison.compare(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan)
    print(result)
    raise typer.Exit(0 if result.ok else 1)
