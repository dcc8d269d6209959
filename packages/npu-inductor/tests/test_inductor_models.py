"""Models of transformers, compiled, against eager CPU."""

import copy

import pytest
import torch
import transformers

import npu_inductor

VOCABULARY = 211
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 48, "num_attention_heads": 4, "num_hidden_layers": 1}
ATTENTION = {
    "aten._scaled_dot_product_flash_attention_for_cpu.default",
    "aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
}


def gpt2(**options):
    config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0, use_cache=False, **options)
    return transformers.GPT2LMHeadModel(config)


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, intermediate_size=80))


def llama():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=80, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaForCausalLM(config)


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10)
    return transformers.ResNetForImageClassification(config)


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(VOCABULARY, (batch, length)), "attention_mask": mask}


def on_npu(inputs):
    return {name: tensor.npu() for name, tensor in inputs.items()}


def fallbacks(statistics):
    return {operator.name for operator in statistics.fallbacks}


def compare_without_recompiling(model, batches):
    compiled = torch.compile(copy.deepcopy(model.eval()).npu(), dynamic=True, fullgraph=True)
    with torch.no_grad(), npu_inductor.recording() as statistics:
        for number, inputs in enumerate(batches):
            with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
                logits = compiled(**on_npu(inputs)).logits
            torch.testing.assert_close(logits.cpu(), model(**inputs).logits)
    return statistics


@pytest.mark.parametrize("make", [gpt2, *(pytest.param(make, marks=pytest.mark.slow) for make in (bert, llama))])
def test_a_transformer_serves_every_batch_and_length(make):
    statistics = compare_without_recompiling(make(), [text(3, 7), text(2, 150), text(9, 2)])
    assert fallbacks(statistics) <= ATTENTION


@pytest.mark.slow
def test_a_resnet_serves_every_batch():
    model = resnet()
    model(torch.randn(4, 3, 32, 32))  # Gives the batch norms statistics of their own.
    statistics = compare_without_recompiling(model, [{"pixel_values": torch.randn(n, 3, 32, 32)} for n in (2, 5)])
    assert fallbacks(statistics) == {"aten.convolution.default"}


@pytest.mark.slow
def test_twenty_training_steps_follow_the_cpus_loss():
    def losses(model, inputs):
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for _ in range(20):
            loss = model(**inputs, labels=inputs["input_ids"]).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    model, inputs = gpt2(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0), text(4, 24)
    with npu_inductor.recording() as statistics:
        found = list(losses(torch.compile(copy.deepcopy(model).npu()), on_npu(inputs)))
    expected = list(losses(model, inputs))
    assert expected[-1] < 0.7 * expected[0]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    assert statistics.kernels and fallbacks(statistics) <= ATTENTION


@pytest.mark.slow
@pytest.mark.pretrained
def test_pretrained_distilgpt2_generates_the_cpus_greedy_tokens():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A compiler is a program that", return_tensors="pt")
    options = {"max_new_tokens": 20, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    expected = model.generate(**prompt, **options)
    model.npu().forward = torch.compile(model.forward, dynamic=True)
    with npu_inductor.recording() as statistics:
        found = model.generate(**on_npu(prompt), **options)
    assert found.tolist() == expected.tolist()
    assert statistics.kernels and fallbacks(statistics) <= ATTENTION
