"""One long function, written once for both builders: residual blocks of mixed operators.

Layers differ in their width and their attributes, as a real model's do. About one binding in five is a
repeat, an alias or dead, so that the cleanup passes have work to do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WIDTH = 64
HIDDEN_WIDTHS = range(16, 1040, 16)
BINDINGS_IN_A_LAYER = 20


@dataclass(frozen=True)
class Dialect:
    """What the workbench's frames and TVM's `BlockBuilder` spell differently."""

    op: Any
    emit: Callable[[Any], Any]
    const: Callable[[float, str], Any]


def parameter_shapes(rows: Any) -> dict[str, tuple[Any, ...]]:
    weights = {f"w{hidden}": (WIDTH, hidden) for hidden in HIDDEN_WIDTHS}
    return {"x": (rows, WIDTH), "gain": (WIDTH,), **weights}


def chain(dialect: Dialect, params: dict[str, Any], rows: Any, bindings: int) -> Any:
    op, emit = dialect.op, dialect.emit
    x = params["x"]
    for layer in range(bindings // BINDINGS_IN_A_LAYER):
        hidden = HIDDEN_WIDTHS[layer % len(HIDDEN_WIDTHS)]
        weight = params[f"w{hidden}"]
        normed = emit(op.nn.rms_norm(x, params["gain"], axes=[-1], epsilon=1e-5))
        up = emit(op.matmul(normed, weight))
        again = emit(op.matmul(normed, weight))
        gate = emit((op.sigmoid, op.tanh, op.nn.gelu)[layer % 3](again))
        gated = emit(op.multiply(up, gate))
        emit(op.exp(gated))
        heads = emit(op.reshape(gated, (rows, 4, hidden // 4)))
        scores = emit(op.nn.softmax(heads, axis=-1))
        flat = emit(op.reshape(scores, (rows, hidden)))
        halves = emit(op.split(flat, 2, axis=1))
        left, right = emit(halves[0]), emit(halves[1])
        swapped = emit(op.concat([right, left], axis=1))
        alias = emit(swapped)
        back = emit(op.permute_dims(weight, [1, 0]))
        down = emit(op.matmul(alias, back))
        mean = emit(op.mean(down, axis=[1], keepdims=True))
        centred = emit(op.subtract(down, mean))
        scaled = emit(op.multiply(centred, dialect.const(1 / (layer + 2), "float32")))
        x = emit(op.add(x, scaled))
    return x
