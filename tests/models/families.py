"""Small models of transformers with random weights, and an input for each."""

import torch
import transformers as tf

VOCABULARY = 64
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 1}
TEXT = {**LAYERS, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
EXPERTS = {**DECODER, "num_experts_per_tok": 2}
PATCHES = {**LAYERS, "image_size": 16, "patch_size": 8}
TOKENS = {name: TEXT[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")}
TWO_STACKS = {
    **TOKENS,
    **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in
       {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()},
    "d_model": 32,
    "decoder_start_token_id": 1,
    "use_cache": False,
}  # fmt: skip


def tokens():
    return torch.randint(3, VOCABULARY, (2, 8))


def text():
    """The first row is padded."""
    return {"input_ids": tokens(), "attention_mask": (torch.arange(8) < torch.tensor([[5], [8]])).long()}


def translation():
    return {**text(), "decoder_input_ids": tokens()}


def images():
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def captioned_images():
    return {**text(), **images()}


def spectrograms():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens()}


def waves():
    return {"input_values": torch.randn(2, 200)}


# The class of the model, the arguments of its configuration, and its input.
FAMILIES = {
    "gpt2": ("GPT2LMHeadModel", {**TOKENS, "n_embd": 32, "n_head": 4, "n_layer": 1, "use_cache": False}, text),
    "llama": ("LlamaForCausalLM", DECODER, text),
    "qwen3": ("Qwen3ForCausalLM", DECODER, text),
    "gemma2": ("Gemma2ForCausalLM", {**DECODER, "sliding_window": 4}, text),
    "bloom": ("BloomForCausalLM", {**TOKENS, "hidden_size": 32, "n_head": 4, "n_layer": 1, "use_cache": False}, text),
    "mamba": (
        "MambaForCausalLM",
        {**TOKENS, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4, "use_cache": False},
        text,
    ),
    "mixtral": ("MixtralForCausalLM", {**EXPERTS, "num_local_experts": 4}, text),
    "qwen3_moe": ("Qwen3MoeForCausalLM", {**EXPERTS, "num_experts": 4, "moe_intermediate_size": 16}, text),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        {
            **TEXT,
            "use_cache": False,
            "num_key_value_heads": 4,
            "first_k_dense_replace": 0,
            "n_routed_experts": 8,
            "num_experts_per_tok": 2,
            "n_group": 2,
            "topk_group": 1,
            "moe_intermediate_size": 16,
            "q_lora_rank": 16,
            "kv_lora_rank": 16,
            "qk_rope_head_dim": 4,
            "qk_nope_head_dim": 8,
            "v_head_dim": 8,
        },
        text,
    ),
    "gpt_oss": ("GptOssForCausalLM", {**EXPERTS, "num_local_experts": 4, "sliding_window": 4}, text),
    "bert": ("BertForMaskedLM", TEXT, text),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": VOCABULARY,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 48,
            "num_layers": 1,
            "num_heads": 4,
            "use_cache": False,
        },
        translation,
    ),
    "bart": ("BartForConditionalGeneration", TWO_STACKS, translation),
    "vit": ("ViTForImageClassification", PATCHES, images),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
        images,
    ),
    "convnext": (
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        images,
    ),
    "resnet": ("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}, images),
    "clip": ("CLIPModel", {"text_config": TEXT, "vision_config": PATCHES, "projection_dim": 16}, captioned_images),
    "whisper": (
        "WhisperForConditionalGeneration",
        {**TWO_STACKS, "num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 8},
        spectrograms,
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        {
            **TEXT,
            "conv_dim": [8, 8],
            "conv_stride": [5, 2],
            "conv_kernel": [10, 3],
            "num_conv_pos_embeddings": 4,
            "num_conv_pos_embedding_groups": 2,
        },
        waves,
    ),
}


def build(family):
    """A model on the CPU with no dropout, and its input. Both are the same at every call."""
    name, options, make_input = FAMILIES[family]
    torch.manual_seed(0)
    model_class = getattr(tf, name)
    return model_class(model_class.config_class(**options)).eval(), make_input()
