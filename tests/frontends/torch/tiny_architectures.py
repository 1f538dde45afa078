"""Tiny, randomly initialised models of `transformers`, made by shrinking each default configuration."""

import inspect

import torch
import transformers
from frontends.torch.aten_oracle import as_array, assert_matches

import workbench as wb
from workbench.frontends.torch.trees import leaves

BATCH, TOKENS, VOCABULARY, PIXELS = 2, 7, 99, 32

_SMALL = {
    32: "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim word_embed_proj_dim projection_dim "
    "pooler_hidden_size vision_embed_dim attention_hidden_size output_hidden_size lru_width image_size",
    48: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner d_inner dff "
    "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers "
    "num_encoder_layers num_key_value_heads num_experts_per_tok depth",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads "
    "attention_heads num_local_experts num_experts n_routed_experts sliding_window rotary_dim",
    8: "head_dim d_kv d_head patch_size state_size chunk_size",
    64: "max_position_embeddings n_positions",
    VOCABULARY: "vocab_size decoder_vocab_size",
}
SMALL = {name: size for size, names in _SMALL.items() for name in names.split()}

_LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "n_group": 2, "topk_group": 1}
_WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 8), "num_conv_pos_embeddings": 8}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_PLAIN = (
    "gpt2 gpt_neox gptj opt bloom falcon mpt phi3 gemma2 gemma3_text qwen3 cohere "  # decoders
    "mixtral qwen2_moe gpt_oss llama4_text mamba rwkv "  # mixtures of experts, and recurrent models
    "roberta albert electra mpnet mobilebert deberta-v2 modernbert convbert bart "  # text encoders
    "beit dinov2 clip siglip"  # images, and images with text
)
ARCHITECTURES = {kind: {} for kind in _PLAIN.split()} | {
    "deepseek_v3": {**_LATENT, "first_k_dense_replace": 1, "qk_rope_head_dim": 8, "num_experts_per_tok": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "xlnet": {"d_head": 8},
    "swin": {"depths": [2, 1], "num_heads": [2, 4], "window_size": 2, "patch_size": 4},
    "convnext": {**_STAGES, "num_stages": 2, "patch_size": 4},
    "segformer": {"depths": [1] * 4},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "llava": {"vision_config": {"image_size": PIXELS // 2}},
    "wav2vec2": _WAVES,
    "wavlm": _WAVES,
    "whisper": {"max_source_positions": 12},
    "resnet": _STAGES,
}
"""What each needs beyond `SMALL`."""


def shrunk(config, overrides):
    """The arguments of a small configuration like this one."""
    found = {}
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            found[name] = type(value)(**shrunk(value, overrides.get(name, {})))
        elif name in overrides:
            continue
        elif name in SMALL and type(value) is int:
            found[name] = SMALL[name]
        elif name.endswith(("token_id", "token_index")) and type(value) is int and value >= VOCABULARY:
            found[name] = VOCABULARY - 1
    return overrides | found


def tiny_model(kind, **overrides):
    torch.manual_seed(0)
    default = transformers.AutoConfig.for_model(kind)
    model = transformers.AutoModel.from_config(type(default)(**shrunk(default, overrides))).eval()
    with torch.no_grad():  # the usual weights are so small, or zero, that a wrong layer would go unnoticed
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * min(0.1, weight[0].numel() ** -0.5 if weight.ndim else 1))
    return model


def example_inputs(model, batch=BATCH, tokens=TOKENS):
    config, accepted = model.config, inspect.signature(model.forward).parameters
    main, inputs = model.main_input_name, {}
    if main == "input_ids":
        inputs["input_ids"] = torch.randint(3, VOCABULARY - 9, (batch, tokens))
        if "attention_mask" in accepted:
            inputs["attention_mask"] = (torch.arange(tokens) < tokens - torch.arange(batch)[:, None]).long()
    if main == "pixel_values" or hasattr(model, "logit_scale"):
        size = getattr(getattr(config, "vision_config", config), "image_size", 2 * PIXELS)
        inputs["pixel_values"] = torch.randn(batch, 3, size, size)
    if config.model_type == "llava":
        inputs["input_ids"][:, 1:5] = config.image_token_id
        inputs["pixel_values"] = torch.randn(batch, 3, PIXELS // 2, PIXELS // 2)
    if main == "input_values":
        inputs["input_values"] = torch.randn(batch, 100 * tokens)
    if main == "input_features":
        inputs["input_features"] = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = torch.randint(3, VOCABULARY - 9, (batch, tokens - 2))
    return inputs


def assert_runs_alike(model, module, inputs, tolerance=3e-4, executor=wb.interpret):
    with torch.no_grad():
        expected = [leaf.value for leaf in leaves(model(**inputs)) if isinstance(leaf.value, torch.Tensor)]
    found = executor(module)["main"](*map(as_array, inputs.values()))
    for pair in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        assert_matches(*pair, tolerance)
