"""Models of any depth, written as a user writes them."""

from collections.abc import Callable
from typing import Any

import workbench as wb
from workbench.ir import as_module
from workbench.script import relax as R
from workbench.script.ir_builder import IRBuilder

BATCH, LENGTH, WIDTH, HEADS = 4, 16, 64, 4
BINDINGS_A_LAYER = 24


def weight(name: str, *shape: int) -> Any:
    return R.arg(name, R.Tensor(shape, "float32"))


def activations(batch: int | str = BATCH) -> Any:
    return R.arg("x", R.Tensor((batch, LENGTH, WIDTH), "float32"))


def attention(x: Any, layer: int) -> Any:
    normed = R.nn.rms_norm(x, weight(f"attention_norm{layer}", WIDTH), axes=[-1])
    heads = []
    for role, axes in ("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]):
        projected = normed @ weight(f"{role}{layer}", WIDTH, WIDTH)
        heads.append(R.permute_dims(R.reshape(projected, (-1, LENGTH, HEADS, WIDTH // HEADS)), axes))
    q, k, v = heads
    scores = R.nn.softmax(q @ k * R.const((WIDTH // HEADS) ** -0.5, "float32"))
    mixed = R.reshape(R.permute_dims(scores @ v, [0, 2, 1, 3]), (-1, LENGTH, WIDTH))
    return x + mixed @ weight(f"out{layer}", WIDTH, WIDTH)


def mlp(x: Any, layer: int) -> Any:
    size = 4 * WIDTH + 8 * (layer // 40)  # so that a deeper model also has more kernels
    normed = R.nn.rms_norm(x, weight(f"mlp_norm{layer}", WIDTH), axes=[-1])
    hidden = R.nn.gelu(normed @ weight(f"up{layer}", WIDTH, size) + weight(f"bias{layer}", size))
    return x + hidden @ weight(f"down{layer}", size, WIDTH)


def transformer_layer(x: Any, layer: int) -> Any:
    """It declares its own nine weights."""
    return mlp(attention(x, layer), layer)


def stack(bindings: int, layer: Callable[[Any, int], Any] = transformer_layer) -> wb.IRModule:
    """`main`, with a layer for each `BINDINGS_A_LAYER`, in one dataflow block."""
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        x = activations()
        with R.dataflow():
            for index in range(bindings // BINDINGS_A_LAYER):
                x = layer(x, index)
            R.output(x)
        R.func_ret_value(x)
    return as_module(builder.get())
