"""The real models that the rows run: MiniLM and ResNet-50 as ONNX files, and distilgpt2 built in frames."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from huggingface_hub import hf_hub_download

import workbench as wb
from workbench.script import ir as I, relax as R

Array: TypeAlias = np.ndarray[Any, Any]

GPT2_LAYERS, GPT2_HEADS, GPT2_WIDTH, GPT2_VOCABULARY = 6, 12, 768, 50257


def minilm_path() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs(batch: int, length: int = 128) -> list[Array]:
    """The token ids, the mask and the token types of a batch whose later sentences are padded."""
    rng = np.random.default_rng(0)
    mask = (np.arange(length) < np.linspace(length, length // 2, batch)[:, None]).astype("int64")
    return [rng.integers(30522, size=mask.shape) * mask, mask, rng.integers(2, size=mask.shape)]


@contextmanager
def resnet50_file() -> Iterator[Path]:
    """A temporary ONNX file with seeded random weights. The model gives the scores and their softmax."""
    from tests.frontends.onnx.light_models import randomised  # late, so that distilgpt2 loads no ONNX

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet50.onnx")
        path.write_bytes(randomised("resnet50").SerializeToString())
        yield path


def resnet50_inputs() -> list[Array]:
    return [np.random.default_rng(1).standard_normal((1, 3, 224, 224), "float32")]


def distilgpt2_weights(load: Callable[[str], Mapping[str, Array]] = wb.load_weights) -> dict[str, Array]:
    """By the names of `main`'s parameters. The query, key and value projections are cut apart."""
    weights = {}
    checkpoint = load(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    for key in checkpoint:
        name = key.removeprefix("transformer.").replace(".", "_")
        if "c_attn" in name:
            for part, columns in zip("qkv", np.split(checkpoint[key], 3, axis=-1), strict=True):
                weights[name.replace("c_attn", part)] = columns
        elif not name.endswith("_attn_bias"):  # a stored causal mask
            weights[name] = checkpoint[key]
    return weights


def distilgpt2_ids(length: int = 128) -> Array:
    return np.random.default_rng(0).integers(GPT2_VOCABULARY, size=length)


def distilgpt2(weights: Mapping[str, Array], mesh: wb.DeviceMesh | None = None) -> wb.IRModule:
    """The notebook's model: `main(ids, **weights)` gives the logits of `n` tokens.

    With a mesh it has the notebook's annotations, not yet propagated: all of the mesh's axes split the
    attention heads, the MLP's hidden dimension and the embedding's.
    """

    def split(value: Any, dim: int | None) -> Any:
        return R.dist.annotate_sharding(value, mesh, wb.Placement([dim] * len(mesh.shape))) if mesh else value

    def linear(x: Any, name: str) -> Any:
        return x @ params[f"{name}_weight"] + params[f"{name}_bias"]

    def norm(x: Any, name: str) -> Any:
        return R.nn.layer_norm(x, params[f"{name}_weight"], params[f"{name}_bias"], axes=-1)

    def attention(x: Any, name: str) -> Any:
        by_head = (1, "n", GPT2_HEADS, GPT2_WIDTH // GPT2_HEADS)
        q, k, v = (R.reshape(linear(x, f"{name}_{part}"), by_head) for part in "qkv")
        heads = split(R.nn.attention(q, k, v, causal_mask="TopLeft"), 2)
        return linear(R.reshape(heads, ("n", GPT2_WIDTH)), f"{name}_c_proj")

    def mlp(x: Any, name: str) -> Any:
        hidden = split(R.nn.gelu_tanh(linear(x, f"{name}_c_fc")), 1)
        return linear(hidden, f"{name}_c_proj")

    ws = wb.Workspace()
    if mesh:
        with ws:
            I.module_global_infos({"mesh": [mesh]})
    with ws.function("main"):
        ids = R.arg("ids", R.Tensor(("n",), "int64"))
        params = {name: R.arg(name, R.Tensor(array.shape, "float32")) for name, array in weights.items()}
        table = split(params["wte_weight"], 1)
        tokens = split(R.take(table, ids, axis=0), None)
        h = tokens + R.take(params["wpe_weight"], R.arange(0, ids.struct_info.shape[0], 1, "int64"), axis=0)
        for layer in range(GPT2_LAYERS):
            h = h + attention(norm(h, f"h_{layer}_ln_1"), f"h_{layer}_attn")
            h = h + mlp(norm(h, f"h_{layer}_ln_2"), f"h_{layer}_mlp")
        R.func_ret_value(norm(h, "ln_f") @ R.permute_dims(table))
    return ws.module
