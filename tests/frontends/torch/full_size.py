"""Real architectures at their real widths, on the meta device, with the layouts that people give them."""

from fnmatch import fnmatchcase

import torch
import transformers

import workbench as wb

LAYERS = 4
MESH = wb.DeviceMesh((4,), range(4))
_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": LAYERS,
}


def _empty(kind, config, dtype):
    with torch.device("meta"):
        return kind(config).to(getattr(torch, dtype)).eval()


def _reading(model, batch, length, **options):
    return wb.from_torch(
        model, kwargs={"input_ids": torch.zeros(batch, length, dtype=torch.int64), **options}
    )


def _seeing(model, batch, dtype):
    pixels = torch.zeros(batch, 3, 224, 224, dtype=getattr(torch, dtype), device="meta")
    return wb.from_torch(model, kwargs={"pixel_values": pixels})


def llama_prefill(dtype):
    model = _empty(transformers.LlamaForCausalLM, transformers.LlamaConfig(**_LLAMA), dtype)
    return _reading(model, 4, 4096, logits_to_keep=1)


def llama_decode(dtype):
    model = _empty(transformers.LlamaForCausalLM, transformers.LlamaConfig(**_LLAMA), dtype)
    cache = transformers.StaticCache(model.config, max_cache_len=4096)
    cache.early_initialization(32, 8, 128, getattr(torch, dtype), "meta")
    return _reading(model, 32, 1, cache=cache)


def mixtral(dtype):
    model = _empty(transformers.MixtralForCausalLM, transformers.MixtralConfig(num_hidden_layers=2), dtype)
    return _reading(model, 4, 512, use_cache=False)


def gpt2(dtype):
    model = _empty(transformers.GPT2LMHeadModel, transformers.GPT2Config(n_layer=LAYERS), dtype)
    return _reading(model, 8, 1024, use_cache=False)


def bert(dtype):
    model = _empty(transformers.BertModel, transformers.BertConfig(num_hidden_layers=LAYERS), dtype)
    return _reading(model, 32, 512)


def vit(dtype):
    config = transformers.ViTConfig(num_hidden_layers=LAYERS)
    return _seeing(_empty(transformers.ViTForImageClassification, config, dtype), 64, dtype)


def resnet(dtype):
    config = transformers.ResNetConfig()
    return _seeing(_empty(transformers.ResNetForImageClassification, config, dtype), 64, dtype)


MODELS = {each.__name__: each for each in (llama_prefill, llama_decode, mixtral, gpt2, bert, vit, resnet)}
LAYOUTS = ("whole", "data", "tensor", "fully_sharded")
_COLUMNS = (
    "*.[qkv]_proj.weight *.gate_proj.weight *.up_proj.weight *.query.weight *.key.weight *.value.weight "
)
_COLUMNS += "*.intermediate.dense.weight *.fc1.weight lm_head.weight *.mlp.c_proj.weight *.experts.*"
_ROWS = "*.o_proj.weight *.down_proj.weight *.output.dense.weight *.fc2.weight *.c_fc.weight cache_*"


def laid_out(module, layout):
    """Tensor parallelism splits a ResNet's output channels, and a mixture's experts."""
    function = module["main"]
    tensors = [x for x in function.params if x.struct_info.ndim > 1]
    inputs = [x for x in function.params[: function.attrs["num_input"]] if x in tensors]
    if layout == "whole":
        return module
    if layout == "tensor":
        wanted = {**dict.fromkeys(_COLUMNS.split(), "S[0]"), **dict.fromkeys(_ROWS.split(), "S[1]")}
        wanted["*.convolution.weight"] = "S[0]"
        placements = {
            x.name: placement
            for x in tensors
            for pattern, placement in wanted.items()
            if fnmatchcase(x.name, pattern)
        }
    else:
        placements = {x.name: "S[0]" if x in inputs or layout == "fully_sharded" else "R" for x in tensors}
    return wb.transform.AnnotateSharding(MESH, placements)(module)


def donated(module):
    return [x.name for x in module["main"].params if x.name.startswith("cache_")]
