"""`npu softsign`."""

from typing import Annotated

import typer

KERNEL = """
@logical(version=1)
def softsign_of(x: pointer(f32), y: pointer(f32), n: i64):
    X = tensor(x, f32, [n], [1])
    Y = tensor(y, f32, [n], [1])
    for start in range(0, n, 256):
        count = min(256, n - start)
        for i in parallel((count, 256)):
            value: f32 = X[start + i]
            Y[start + i] = value / (abs(value) + 1.0)
"""


def softsign(
    values: Annotated[list[float], typer.Argument(help="The inputs. Put `--` before a negative one.")],
    show: Annotated[bool, typer.Option("--show", help="Print the kernel as the passes leave it.")] = False,
) -> None:
    """Work softsign out on the simulator."""
    import torch

    from npu_core import device, ir, pipeline

    kernel = pipeline.build(ir.parse(KERNEL), pipeline.Options(target="sim"))
    if show:
        print(ir.to_text(kernel.artifact.kernel, locations=False))
    results = torch.empty(len(values))
    kernel.launch(torch.tensor(values), results, len(values))
    device.synchronize()
    print(*(f"{result:g}" for result in results.tolist()))
