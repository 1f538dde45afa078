"""Llama 3 from `transformers` on H100s, laid out by hand and by the search: `python -m benchmarks.llamas`."""

from collections.abc import Mapping
from itertools import product

import torch
import transformers

import workbench as wb
from workbench.planning.text import in_bytes, in_seconds

SHAPES = {
    "8B": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_hidden_layers": 32,
    },
    "70B": {
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_attention_heads": 64,
        "num_hidden_layers": 80,
    },
}
KV_HEADS, HEAD_SIZE, VOCABULARY, CONTEXT = 8, 128, 128_256, 131_072
DECODED_BATCH, DECODED_CONTEXT = 64, 8192
HARDWARE, NODE, DEVICES = wb.Hardware.named("h100"), 8, (8, 16, 64, 256)

WITHIN_A_NODE = {
    "*.[qkv]_proj.weight": "R, S[0]",
    "*.gate_proj.weight": "R, S[0]",
    "*.up_proj.weight": "R, S[0]",
    "*.o_proj.weight": "R, S[1]",
    "*.down_proj.weight": "R, S[1]",
    "model.embed_tokens.weight": "R, S[0]",
    "lm_head.weight": "R, S[0]",
}
"""Megatron's tensor parallelism."""
ACROSS_NODES = {
    "prefill": {"input_ids": "S[1], R"},
    "decode": {"input_ids": "S[0], R", "cache_*_keys": "S[0], S[1]", "cache_*_values": "S[0], S[1]"},
}
"""Context parallelism for a prompt, and data parallelism for decoding."""
DONATED = {"prefill": None, "decode": ["cache_*"]}


def imported(size: str, work: str, layers: int | None = None) -> wb.IRModule:
    """Prefill reads one prompt. Decoding adds a token to each sequence of a batch, in a static cache."""
    shapes: Mapping[str, int] = SHAPES[size] | ({"num_hidden_layers": layers} if layers else {})
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_key_value_heads=KV_HEADS, max_position_embeddings=CONTEXT, **shapes
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    if work == "prefill":
        return wb.from_torch(
            model, (torch.zeros(1, CONTEXT, dtype=torch.int64),), kwargs={"logits_to_keep": 1}
        )
    cache = transformers.StaticCache(config, max_cache_len=DECODED_CONTEXT)
    cache.early_initialization(DECODED_BATCH, KV_HEADS, HEAD_SIZE, torch.bfloat16, "meta")
    return wb.from_torch(model, (torch.zeros(DECODED_BATCH, 1, dtype=torch.int64),), kwargs={"cache": cache})


def by_hand(module: wb.IRModule, work: str, devices: int) -> wb.Plan:
    annotate = wb.transform.AnnotateSharding(_mesh(devices), WITHIN_A_NODE | ACROSS_NODES[work])
    return wb.plan(annotate(module), HARDWARE, donate=DONATED[work])


def searched(module: wb.IRModule, work: str, devices: int) -> wb.Plan:
    """On the same mesh, so that the search does not win by the mesh alone."""
    found = wb.auto_shard(module, _mesh(devices), hardware=HARDWARE, donate=DONATED[work], time_limit=600)
    return wb.plan(found, HARDWARE, donate=DONATED[work])


def _mesh(devices: int) -> wb.DeviceMesh:
    return wb.DeviceMesh((devices // NODE, NODE), range(devices))


def main() -> None:
    print("| Model | Work | Devices | By hand | Memory | Searched | Memory |\n" + "|---" * 7 + "|")
    for size, work in product(SHAPES, ACROSS_NODES):
        module = imported(size, work)
        for devices in DEVICES:
            plans = by_hand(module, work, devices), searched(module, work, devices)
            costs = [text for each in plans for text in (in_seconds(each.seconds), in_bytes(each.peak_bytes))]
            print(f"| {' | '.join([size, work, str(devices), *costs])} |", flush=True)


if __name__ == "__main__":
    main()
