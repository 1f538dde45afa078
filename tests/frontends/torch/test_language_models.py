"""Models of `transformers` as people pass them: with caches, on the meta device, and sharded by name."""

import numpy as np
import pytest
import torch
import transformers
from frontends.torch.torch_models import arrays, assert_close, names
from ops.harness import FULL_SWEEP
from torch.export import Dim

import workbench as wb

PROMPT = torch.tensor([[5, 9, 2, 7]])
GROWING = {"input_ids": {1: Dim("n")}, "cache": {2: Dim("past")}}
TENSOR_PARALLEL = {"*.[qkv]_proj.weight": "S[0]", "*.gate_proj.weight": "S[0]", "*.up_proj.weight": "S[0]"}


def tiny(family="llama", layers=1, **options):
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_attention_heads": 6, "num_key_value_heads": 3}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=50, num_hidden_layers=layers, initializer_range=0.3, **sizes, **options
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config)


def greedy(main, prompt, cache, count, **weights):
    ids, tokens = prompt.numpy(), []
    for _ in range(count):
        logits, *cache = main(ids, *cache, **weights)
        ids = np.asarray(logits)[:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def expected_tokens(model, prompt, count):
    tokens = model.generate(prompt, max_new_tokens=count, do_sample=False, eos_token_id=None, pad_token_id=0)
    return tokens[0, prompt.shape[1] :].tolist()


def emptied(module, count):
    types = [param.struct_info for param in module["main"].params[1 : 1 + count]]
    return [np.zeros([size if isinstance(size, int) else 0 for size in x.dims], x.dtype) for x in types]


@pytest.mark.parametrize("name", ["tiny", *["HuggingFaceTB/SmolLM2-135M-Instruct"] * FULL_SWEEP])
def test_greedy_tokens_with_a_cache_also_on_three_devices(name):
    if name == "tiny":
        model, prompt, count = tiny(tie_word_embeddings=True), PROMPT, 2
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        prompt, count = torch.tensor([transformers.AutoTokenizer.from_pretrained(name).encode("Paris is")]), 6
    layers, expected = model.config.num_hidden_layers, expected_tokens(model, prompt, count)
    module = wb.from_torch(
        model, (prompt,), GROWING, kwargs={"cache": model(prompt).cache}, weights="parameters"
    )
    assert names(module)[1] == "cache_layers_0_keys" and "lm_head.weight" not in names(module)
    empty, weights = emptied(module, 2 * layers), wb.torch_weights(model)
    assert greedy(wb.interpret(module)["main"], prompt, empty, count, **weights) == expected

    annotate = wb.transform.AnnotateSharding(wb.DeviceMesh((3,), range(3)), TENSOR_PARALLEL)
    sharded = wb.transform.PropagateSharding()(annotate(module))
    plan = wb.plan(sharded, sizes={"n": 1, "past": 8})
    assert [collective.kind for collective in plan.collectives] == ["all_reduce"] * 2 * layers
    main = wb.compile(sharded)["main"]
    assert greedy(main, prompt, empty, count, **main.place(**weights)) == expected


def static_cache(model, length, device="cpu"):
    cache = transformers.StaticCache(model.config, max_cache_len=length)
    cache.early_initialization(1, 3, 8, torch.float32, device)
    return cache


def check_static_cache():
    model = tiny()
    module = wb.from_torch(
        model, (PROMPT,), {"input_ids": {1: Dim("n", max=12)}}, kwargs={"cache": static_cache(model, 12)}
    )
    assert greedy(wb.interpret(module)["main"], PROMPT, emptied(module, 3), 6) == expected_tokens(
        model, PROMPT, 6
    )


def check_sliding_window():
    model = tiny("mistral", sliding_window=6)
    module = wb.from_torch(model, (PROMPT,), GROWING, kwargs={"cache": model(PROMPT).cache})
    assert greedy(wb.interpret(module)["main"], PROMPT, emptied(module, 3), 9) == expected_tokens(
        model, PROMPT, 9
    )
    (full,) = model(PROMPT.repeat(1, 2)).cache.layers
    with pytest.raises(wb.WorkbenchError, match="the_cache_has_dropped_no_tokens"):
        wb.interpret(module)["main"](*arrays([PROMPT, full.keys, full.values, full.get_seq_length()]))
    with pytest.raises(wb.UnsupportedError, match="dropped tokens"):
        wb.from_torch(model, (PROMPT,), kwargs={"cache": model(PROMPT.repeat(1, 2)).cache})
    with pytest.raises(wb.UnsupportedError, match=r"Python number `cache\.layers\.0"):
        wb.from_torch(model, (PROMPT,), kwargs={"cache": static_cache(model, 12)})


def check_sliding_and_full_layers():
    kinds = ["sliding_attention", "full_attention"]
    model = tiny("gemma2", layers=2, sliding_window=6, head_dim=8, layer_types=kinds)
    shapes = GROWING | {"cache": {2: Dim.DYNAMIC}}
    module = wb.from_torch(model, (PROMPT,), shapes, kwargs={"cache": model(PROMPT).cache})
    main = wb.interpret(module)["main"]
    assert greedy(main, PROMPT, emptied(module, 4), 5) == expected_tokens(model, PROMPT, 5)
    layers = model(PROMPT.repeat(1, 2)).cache.layers
    with pytest.raises(wb.WorkbenchError, match="cache_layers"):
        main(*arrays([PROMPT, *((layer.keys, layer.values) for layer in layers)]))


def check_padded_batch():
    model, axes = tiny(), {0: Dim("batch"), 1: Dim("n")}
    ids, mask = PROMPT.repeat(3, 2), torch.arange(8) < torch.tensor([[8], [3], [6]])
    example = transformers.BatchEncoding({"input_ids": ids[:1, :3], "attention_mask": mask[:1, :3].long()})
    main = wb.interpret(wb.from_torch(model, kwargs=example, dynamic_shapes=axes))["main"]
    for rows, length in (3, 8), (1, 1):
        inputs = ids[:rows, :length], mask[:rows, :length].long()
        result = model(*inputs)
        layer = result.cache.layers[0]
        assert_close(main(*(x.numpy() for x in inputs)), (result.logits, layer.keys, layer.values), 1e-4)


def check_meta_device():
    with torch.device("meta"):
        empty = tiny(attn_implementation="eager")
    module, model = wb.from_torch(empty, (PROMPT.to("meta"),), kwargs={"use_cache": False}), tiny()
    assert names(module) == ["input_ids", *model.state_dict()]
    assert_close(
        wb.interpret(module)["main"](PROMPT.numpy(), **wb.torch_weights(model)), model(PROMPT).logits, 1e-4
    )


def check_meta_cache():
    with torch.device("meta"):
        empty = tiny()
    module = wb.from_torch(empty, (PROMPT,), kwargs={"cache": static_cache(empty, 12, "meta")})
    calls = (binding.value for binding in module["main"].body.bindings)
    (attention,) = (call for call in calls if "attention" in getattr(getattr(call, "op", None), "name", ""))
    assert [x.struct_info.dims[2] for x in attention.args[:3]] == [6, 3, 3]  # the cache is not repeated
    _, *cache = module["main"].params[:4]
    zeros = [np.zeros(x.struct_info.dims, x.struct_info.dtype) for x in cache]
    logits, *_ = wb.interpret(module)["main"](PROMPT.numpy(), *zeros, **wb.torch_weights(model := tiny()))
    assert_close(logits, model(PROMPT).logits, 1e-4)


def check_training_mode():
    with pytest.raises(wb.UnsupportedError, match=r"eval\(\)"):
        wb.from_torch(tiny(attention_dropout=0.5), (PROMPT,))


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize(
    "check",
    [
        check_static_cache,
        check_sliding_window,
        check_sliding_and_full_layers,
        check_padded_batch,
        check_meta_device,
        check_meta_cache,
        check_training_mode,
    ],
)
def test_other_ways_to_pass_a_model(check):
    check()
