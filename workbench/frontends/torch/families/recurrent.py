"""`nn.RNN`, `nn.GRU` and `nn.LSTM`, with one loop for each layer and direction.

PyTorch unrolls them even to find their shapes, which fixes the length. So they are traced as an operator of
our own, which has only a rule for its shapes and a converter.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from workbench.frontends.common.loops import scan
from workbench.frontends.common.slicing import parts_of
from workbench.frontends.common.values import dims_of
from workbench.frontends.torch.converters import Context, converts
from workbench.ir import Expr
from workbench.script import relax as R

LAYERS = (torch.rnn_tanh, torch.rnn_relu, torch.gru, torch.lstm)

_OPERATOR = "relax_workbench::recurrent"
torch.library.define(
    _OPERATOR,
    "(Tensor x, Tensor[] states, Tensor[] weights, str cell, bool has_biases, int directions) -> Tensor[]",
)


@torch.library.register_fake(_OPERATOR)  # type: ignore[untyped-decorator]
def _shapes(x: Any, states: Sequence[Any], weights: Any, cell: str, has_biases: bool, directions: int) -> Any:
    outputs = x.new_empty(*x.shape[:2], directions * states[0].shape[2])
    return [outputs, *(state.new_empty(state.shape) for state in states)]


def traced_whole(function: Callable[..., Any], x: torch.Tensor, states: Any, *others: Any) -> Any:
    """Stands for a call of one of `LAYERS`."""
    weights, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = others
    if is_training and dropout and layers > 1:
        raise NotImplementedError("dropout between recurrent layers is not supported.")
    outputs, *finals = torch.ops.relax_workbench.recurrent(
        x.transpose(0, 1) if is_batch_first else x,
        [states] if isinstance(states, torch.Tensor) else list(states),
        weights,
        function.__name__,
        has_biases,
        2 if is_bidirectional else 1,
    )
    return outputs.transpose(0, 1) if is_batch_first else outputs, *finals


def _gates(x: Expr, count: int) -> Sequence[Expr]:
    return parts_of(x, [dims_of(x)[1] // count] * count, 1)


def _gru(given: Expr, recalled: Expr, states: list[Expr]) -> list[Expr]:
    of_input, of_hidden = _gates(given, 3), _gates(recalled, 3)
    reset, update = (R.sigmoid(of_input[gate] + of_hidden[gate]) for gate in range(2))
    candidate = R.tanh(of_input[2] + reset * of_hidden[2])
    return [candidate + update * (states[0] - candidate)]


def _lstm(given: Expr, recalled: Expr, states: list[Expr]) -> list[Expr]:
    admit, keep, candidate, show = _gates(given + recalled, 4)
    memory = R.sigmoid(keep) * states[1] + R.sigmoid(admit) * R.tanh(candidate)
    return [R.sigmoid(show) * R.tanh(memory), memory]


_CELLS: Mapping[str, Callable[[Expr, Expr, list[Expr]], list[Expr]]] = {
    "rnn_tanh": lambda given, recalled, _: [R.tanh(given + recalled)],
    "rnn_relu": lambda given, recalled, _: [R.nn.relu(given + recalled)],
    "gru": _gru,
    "lstm": _lstm,
}
"""From the products of a step's input and of the hidden state, and the states, to the next states."""


class _Weights(NamedTuple):
    of_input: Expr
    of_hidden: Expr
    input_bias: Expr | None = None
    hidden_bias: Expr | None = None
    projection: Expr | None = None


def _step(
    cell: str, weights: _Weights, _: Expr, states: list[Expr], slices: list[Expr]
) -> tuple[list[Expr], list[Expr]]:
    recalled = R.linear(states[0], weights.of_hidden, weights.hidden_bias)
    hidden, *others = _CELLS[cell](slices[0], recalled, states)
    hidden = hidden if weights.projection is None else R.linear(hidden, weights.projection)
    return [hidden, *others], [hidden]


@converts(_OPERATOR)
def recurrent(
    x: Expr,
    states: list[Expr],
    weights: list[Any],
    cell: str,
    has_biases: bool,
    directions: int,
    *,
    context: Context,
) -> list[Expr]:
    """`states` have a row, and `weights` a group, for each layer and direction."""
    count = dims_of(states[0])[0]
    assert isinstance(count, int)
    size, rows = len(weights) // count, [parts_of(state, [1] * count, 0) for state in states]
    finals, outputs = [], []
    for at in range(count):
        group = weights[at * size : (at + 1) * size]
        own = _Weights(*(group if has_biases else [*group[:2], None, None, *group[2:]]))
        last, every = scan(
            context.emitter,
            partial(_step, cell, own),
            [R.squeeze(each[at], 0) for each in rows],
            [R.linear(x, own.of_input, own.input_bias)],
            reverse=at % directions == 1,
            name=cell,
        )
        finals.append(last)
        outputs += every
        if len(outputs) == directions:
            x, outputs = outputs[0] if directions == 1 else R.concat(outputs, 2), []
    return [x, *(R.stack(list(each), 0) for each in zip(*finals, strict=True))]
