"""The GPT that Megatron-LM trained in 2021 and 2022, as a module that returns its loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import workbench as wb
from workbench.ir import GlobalVar
from workbench.script import ir as I, relax as R
from workbench.script.ir_builder import IRBuilder

DROPOUT = 0.1
MESH = wb.DeviceMesh((1, 1), [0])
_VOCABULARY_MULTIPLE = 128
"""Megatron pads each device's part of the vocabulary to a multiple of this."""


class _Kernels(NamedTuple):
    """What Megatron ran as kernels of their own. They are functions, as nothing fuses across a call."""

    bias_gelu: Any
    dropout: Any
    bias_dropout_add: Any


@dataclass(frozen=True)
class Gpt:
    """`main(tokens, labels, weights...)`, annotated for a mesh of data x tensor devices.

    Layer `i` has the weights `layer<i>_*`, and its result is `hidden<i>`.
    """

    hidden: int
    heads: int
    layers: int
    batch: int
    sequence: int
    vocabulary: int
    dtype: str = "float16"
    tensor: int = 1
    """It decides only the padding of the vocabulary. `wb.search_training` gives the mesh its shape."""
    sequence_parallel: bool = False

    @property
    def _layer_weights(self) -> dict[str, tuple[tuple[int, ...], int | None]]:
        """The shape of each, and the dimension that the tensor axis splits."""
        h = self.hidden
        norms = {f"{norm}_{part}": ((h,), None) for norm in ("norm1", "norm2") for part in ("gain", "bias")}
        return norms | {
            "qkv": ((3 * h, h), 0),
            "qkv_bias": ((3 * h,), 0),
            "out": ((h, h), 1),
            "out_bias": ((h,), None),
            "up": ((4 * h, h), 0),
            "up_bias": ((4 * h,), 0),
            "down": ((h, 4 * h), 1),
            "down_bias": ((h,), None),
        }

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        h, multiple = self.hidden, _VOCABULARY_MULTIPLE * self.tensor
        tables = {"words": (-(-self.vocabulary // multiple) * multiple, h), "positions": (self.sequence, h)}
        layers = {
            f"layer{i}_{name}": shape
            for i in range(self.layers)
            for name, (shape, _) in self._layer_weights.items()
        }
        return tables | layers | {"final_gain": (h,), "final_bias": (h,)}

    def module(self) -> wb.IRModule:
        h, tokens = self.hidden, (self.batch, self.sequence)
        states, scores = (*tokens, h), (self.batch, self.heads, self.sequence, self.sequence)
        with IRBuilder() as builder, I.ir_module():
            I.module_global_infos({"mesh": [MESH]})
            kernels = _Kernels(
                self._declared(_bias_gelu, (*tokens, 4 * h), (4 * h,)),
                self._declared(_dropout, scores),
                self._declared(_bias_dropout_add, states, (h,), states),
            )

            def layer(x: Any, *weights: Any) -> Any:
                return self._layer(x, dict(zip(self._layer_weights, weights, strict=True)), kernels)

            declared = self._declared(layer, states, *(shape for shape, _ in self._layer_weights.values()))
            with R.function():
                R.func_name("main")
                ids = [
                    self._placed(R.arg(name, R.Tensor(tokens, "int64")), 0) for name in ("tokens", "labels")
                ]
                w = {name: R.arg(name, R.Tensor(shape, self.dtype)) for name, shape in self.shapes.items()}
                R.func_ret_value(self._loss(*ids, w, declared))
        return builder.get()

    def _declared(self, body: Callable[..., Any], *shapes: tuple[int, ...]) -> Any:
        with R.function(is_private=True):
            R.func_name(name := body.__name__.strip("_"))
            params = [R.arg(f"x{at}", R.Tensor(shape, self.dtype)) for at, shape in enumerate(shapes)]
            R.func_ret_value(body(*params))
        return GlobalVar(name)

    def _loss(self, tokens: Any, labels: Any, w: dict[str, Any], layer: Any) -> Any:
        words = self._placed(w["words"], None, 0)
        embedded = self._between(R.take(words, tokens, axis=0))
        x = self._between(_dropout(embedded + self._placed(w["positions"])))
        for i in range(self.layers):
            x = IRBuilder.name(
                f"hidden{i}", layer(x, *(w[f"layer{i}_{name}"] for name in self._layer_weights))
            )
        x = self._normed(x, self._placed(w["final_gain"]), self._placed(w["final_bias"]))
        logits = self._placed(R.linear(x, words), 0, 2).astype("float32")
        scores = R.nn.log_softmax(R.reshape(logits, (self.batch * self.sequence, -1)))
        return IRBuilder.name("loss", R.nn.nll_loss(scores, R.reshape(labels, (-1,))))

    def _layer(self, x: Any, weights: dict[str, Any], kernels: _Kernels) -> Any:
        w = {name: self._placed(weights[name], None, dim) for name, (_, dim) in self._layer_weights.items()}
        mixed = self._attention(self._normed(x, w["norm1_gain"], w["norm1_bias"]), w, kernels)
        x = kernels.bias_dropout_add(self._between(R.linear(mixed, w["out"])), w["out_bias"], x)
        wide = self._placed(R.linear(self._normed(x, w["norm2_gain"], w["norm2_bias"]), w["up"]), 0, 2)
        narrow = self._between(R.linear(kernels.bias_gelu(wide, w["up_bias"]), w["down"]))
        return kernels.bias_dropout_add(narrow, w["down_bias"], x)

    def _attention(self, x: Any, w: dict[str, Any], kernels: _Kernels) -> Any:
        """The scores are written out, as they were before FlashAttention."""
        fused = self._placed(R.linear(x, w["qkv"]), 0, 2) + w["qkv_bias"]
        parts = R.split(R.permute_dims(R.reshape(fused, (0, 0, self.heads, -1)), (0, 2, 1, 3)), 3, axis=-1)
        q, k, v = (parts[at] for at in range(3))
        scale = R.const((self.hidden // self.heads) ** -0.5, self.dtype)
        is_seen = R.tril(R.ones((self.sequence, self.sequence), "bool"))
        scores = R.where(is_seen, q @ R.permute_dims(k, (0, 1, 3, 2)) * scale, R.const(-np.inf, self.dtype))
        mixed = kernels.dropout(R.nn.softmax(scores)) @ v
        return self._placed(R.reshape(R.permute_dims(mixed, (0, 2, 1, 3)), (0, 0, self.hidden)), 0, 2)

    def _normed(self, x: Any, gain: Any, bias: Any) -> Any:
        return self._between(R.nn.layer_norm(x, gain, bias, axes=-1))

    def _between(self, x: Any) -> Any:
        """The layout of the activations outside attention and the MLP."""
        return self._placed(x, 0, 1 if self.sequence_parallel else None)

    def _placed(self, x: Any, along_data: int | None = None, along_tensor: int | None = None) -> Any:
        return R.dist.annotate_sharding(x, MESH, wb.Placement([along_data, along_tensor]))


def _dropout(x: Any) -> Any:
    return R.nn.dropout(x, DROPOUT)[0]


def _bias_gelu(x: Any, bias: Any) -> Any:
    return R.nn.gelu_tanh(x + bias)


def _bias_dropout_add(x: Any, bias: Any, residual: Any) -> Any:
    return residual + _dropout(x + bias)
