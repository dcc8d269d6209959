from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Location, Related, Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import Tensor
from npu_tilelang_migrate.lint.analysis.launches import passed
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule

_USUAL = 10
_FUNCTIONS = ("sigmoid", "tanh", "exp", "silu")


class InputRange(Rule):
    """The file tests an activation with inputs far beyond those of a model.

    The chip's functions are accurate over the range that models use, about -10 to 10 for sigmoid, tanh and the
    exponential. A test beyond it can fail though the kernel is right, or pass because every result has saturated.
    `torch.randn` is taken to reach 3.

    ```python
    inputs = torch.randn(M, N) * 100
    ```

    Instead:

    ```python
    inputs = torch.randn(M, N) * 3
    ```
    """

    code = "NPU108"
    severity = Severity.WARNING
    dialects = NPU_DIALECTS

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        names = [step.name.removeprefix("v").removeprefix("tile.") for step in kernel.steps]
        names += [op.op for op in m.find([step.sources for step in kernel.steps], m.Op)]
        function = next((name for name in names if name in _FUNCTIONS), None)
        if function is None:
            return
        for tensor, place, related in _inputs(kernel):
            if (tensor.reach or 0) > _USUAL:
                yield Finding(
                    place,
                    f"this input reaches about {tensor.reach:g}, and the kernel's {function} is meant for ±{_USUAL}",
                    "test with the range that the model gives, such as `torch.randn(...) * 3`",
                    related=related,
                )


def _inputs(kernel: LintKernel) -> Iterator[tuple[Tensor, Location | None, list[Related]]]:
    """What its launches are given. If none can be traced, any tensor that the file scales may be meant for it."""
    twins = kernel.file.builds_of[kernel.node]
    arguments = [argument for twin in twins for argument in passed(twin.build, twin.model)]
    traced = [argument for argument in arguments if isinstance(argument.value, Tensor) and argument.value.reach]
    for argument in traced:
        launch = argument.use.location
        yield argument.value, argument.value.scaled_at or launch, [Related(f"passed as `{argument.param}`", launch)]
    if not traced:
        yield from ((tensor, tensor.scaled_at, []) for tensor in kernel.file.module.scaled)
