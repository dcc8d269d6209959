"""Whole transformers with random weights, beside stock Inductor on the CPU: a prefill, and a step of decoding."""

import argparse
import copy
import statistics
from collections.abc import Callable

import torch
import transformers
from timing import WARM_UP_CALLS, finished, medians

import inductor_npu_ext  # noqa: F401

PREFILL_TOKENS, CACHED_TOKENS = 512, 128
# GPT-2 small, BERT base, and a Llama of 156 million parameters.
LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
MODELS = {
    "gpt2": lambda _decodes: transformers.GPT2LMHeadModel(transformers.GPT2Config()),
    "bert": lambda decodes: (
        transformers.BertLMHeadModel(transformers.BertConfig(is_decoder=True))
        if decodes
        else transformers.BertForMaskedLM(transformers.BertConfig())
    ),
    "llama": lambda _decodes: transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=8, **LLAMA)),
}


def prefill(model: torch.nn.Module, tokens: torch.Tensor, _steps: int) -> Callable[[], torch.Tensor]:
    compiled = torch.compile(model)
    return lambda: compiled(tokens, use_cache=False).logits


def decoding(model: torch.nn.Module, tokens: torch.Tensor, steps: int) -> Callable[[], torch.Tensor]:
    """Each call adds one token to a static cache, as `generate` does under torch.compile."""
    cache = transformers.StaticCache(model.config, max_cache_len=CACHED_TOKENS + steps)
    model(tokens[:, :CACHED_TOKENS], cache=cache)
    compiled, token = torch.compile(model), tokens[:, -1:].contiguous()
    positions = iter(torch.arange(CACHED_TOKENS, CACHED_TOKENS + steps, device=token.device).view(-1, 1, 1))
    return lambda: compiled(token, position_ids=next(positions), cache=cache).logits


PHASES = {"prefill": (prefill, 7), "decoding": (decoding, 41)}


@torch.no_grad()
def measure(name: str, phase: str, batch: int) -> float:
    """Print one row, and return our speed as a multiple of the peer's."""
    torch.manual_seed(0)
    torch.compiler.reset()
    prepare, repeats = PHASES[phase]
    model = MODELS[name](prepare is decoding).eval()
    tokens, steps = torch.randint(model.config.vocab_size, (batch, PREFILL_TOKENS)), 1 + WARM_UP_CALLS + repeats
    ours, theirs = prepare(copy.deepcopy(model).npu(), tokens.npu(), steps), prepare(model, tokens, steps)
    torch.testing.assert_close(ours().cpu(), theirs(), rtol=1e-4, atol=1e-4)
    npu, cpu = medians([finished(ours), theirs], repeats)
    print(f"{name:6} {phase:9} {npu * 1e3:12.1f} {cpu * 1e3:11.1f} {cpu / npu:6.2f}", flush=True)
    return cpu / npu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--phases", nargs="+", choices=PHASES, default=list(PHASES))
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    print(f"{'float32':16} {'simulator ms':>12} {'Inductor ms':>11} {'speed':>6}")
    ratios = [measure(name, phase, options.batch) for name in options.models for phase in options.phases]
    print(f"{'geometric mean':41} {statistics.geometric_mean(ratios):6.2f}")


if __name__ == "__main__":
    main()
