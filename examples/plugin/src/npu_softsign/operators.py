"""A torch operator, and its lowering to the instruction under `torch.compile`."""

import torch


@torch.library.custom_op("npu_softsign::softsign", mutates_args=())
def softsign(x: torch.Tensor) -> torch.Tensor:
    return x / (x.abs() + 1)


softsign.register_fake(torch.empty_like)


def lower_softsign(x: torch.Tensor) -> torch.Tensor:
    from npu_inductor import instruction

    return instruction("softsign", x)
