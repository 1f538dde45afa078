"""Recurrent layers. Each direction is one loop, and the input's product is taken for all steps before it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypedDict, Unpack

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.loops import scan
from workbench.frontends.common.shapes import conformed, moved_axis, positions
from workbench.frontends.common.slicing import part, parts_of
from workbench.frontends.common.values import (
    chosen,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.families import activations as named
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim

Activation: TypeAlias = Callable[[Expr], Expr]
Cell: TypeAlias = Callable[["_Direction", Expr, list[Expr]], list[Expr]]
"""From the product of a step's input, and the states, to the next states. The hidden one is first."""


def _affine(x: Expr, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * scalar(alpha, x) + scalar(beta, x)


def _scaled_tanh(x: Expr, *, alpha: float = 1.0, beta: float = 1.0) -> Expr:
    return R.tanh(x * scalar(beta, x)) * scalar(alpha, x)


_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], Sequence[str]]] = {
    "relu": (R.nn.relu, ()),
    "tanh": (R.tanh, ()),
    "sigmoid": (R.sigmoid, ()),
    "softsign": (lambda x: x / (scalar(1, x) + R.abs(x)), ()),
    "softplus": (named.softplus, ()),
    "leakyrelu": (named.leaky_relu, ["alpha"]),
    "thresholdedrelu": (named.thresholded_relu, ["alpha"]),
    "elu": (named.elu, ["alpha"]),
    "affine": (_affine, ["alpha", "beta"]),
    "scaledtanh": (_scaled_tanh, ["alpha", "beta"]),
    "hardsigmoid": (named.hard_sigmoid, ["alpha", "beta"]),
}
"""Each function, and the lists from which it takes the next value."""


class Recurrence(TypedDict, total=False):
    activation_alpha: list[float]
    activation_beta: list[float]
    activations: list[bytes]
    clip: float
    direction: str
    hidden_size: int
    layout: int


@dataclass(frozen=True, slots=True)
class _Direction:
    index: int
    weight: Expr
    """The weight and the bias are those of the hidden state."""
    bias: Expr | None
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, activation: int, x: Expr) -> Expr:
        return self.activations[activation](x if self.clip is None else R.clip(x, -self.clip, self.clip))

    def of_hidden(self, hidden: Expr) -> Expr:
        return R.linear(hidden, self.weight, self.bias)


@converts("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    context: Any,
    **shared: Unpack[Recurrence],
) -> list[Expr]:
    def cell(direction: _Direction, given: Expr, states: list[Expr]) -> list[Expr]:
        return [direction.gate(0, given + direction.of_hidden(states[0]))]

    return _Layer(w, r, b, 1, ["tanh"], shared).run(cell, x, sequence_lens, [initial_h], context)


@converts("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    context: Any,
    **shared: Unpack[Recurrence],
) -> list[Expr]:
    layer = _Layer(w, r, b, 3, ["sigmoid", "tanh"], shared)

    def cell(direction: _Direction, given: Expr, states: list[Expr]) -> list[Expr]:
        (hidden,), size = states, layer.hidden_size

        def product(operand: Expr, start: Dim, end: Dim) -> Expr:
            bias = None if direction.bias is None else part(direction.bias, 0, start, end)
            return R.linear(operand, part(direction.weight, 0, start, end), bias)

        gates = direction.gate(0, part(given, 1, 0, 2 * size) + product(hidden, 0, 2 * size))
        update, reset = parts_of(gates, [size] * 2, 1)
        recalled = product(hidden if linear_before_reset else reset * hidden, 2 * size, 3 * size)
        recalled = reset * recalled if linear_before_reset else recalled
        candidate = direction.gate(1, part(given, 1, 2 * size, 3 * size) + recalled)
        return [(scalar(1, update) - update) * candidate + update * hidden]

    return layer.run(cell, x, sequence_lens, [initial_h], context)


@converts("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    input_forget: int = 0,
    context: Any,
    **shared: Unpack[Recurrence],
) -> list[Expr]:
    layer = _Layer(w, r, b, 4, ["sigmoid", "tanh", "tanh"], shared)
    size = layer.hidden_size
    if p is not None:
        p = conformed(p, [len(layer.reversals), 3 * size], "there are peepholes for three gates")

    def cell(direction: _Direction, given: Expr, states: list[Expr]) -> list[Expr]:
        hidden, memory = states
        *gates, candidate = parts_of(given + direction.of_hidden(hidden), [size] * 4, 1)

        def gate(position: int, seen: Expr) -> Expr:
            if p is None:
                return direction.gate(0, gates[position])
            peephole = part(_row(p, direction.index), 0, position * size, (position + 1) * size)
            return direction.gate(0, gates[position] + peephole * seen)

        admit = gate(0, memory)
        keep = scalar(1, admit) - admit if input_forget else gate(2, memory)
        memory = keep * memory + admit * direction.gate(1, candidate)
        return [gate(1, memory) * direction.activations[2](memory), memory]

    return layer.run(cell, x, sequence_lens, [initial_h, initial_c], context)


class _Layer:
    def __init__(
        self, w: Expr, r: Expr, b: Expr | None, gates: int, defaults: list[str], attributes: Recurrence
    ) -> None:
        ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        self.reversals = chosen(ways, attributes.get("direction", "forward"), "direction")
        self.hidden_size: Dim = attributes.get("hidden_size", dims_of(r)[-1])
        count, self._width = len(self.reversals), gates * self.hidden_size
        self._w = conformed(w, [count, self._width, dims_of(w)[-1]], "W fits the gates")
        self._r = conformed(r, [count, self._width, self.hidden_size], "R fits the gates")
        self._b = None if b is None else conformed(b, [count, 2 * self._width], "B fits the gates")
        self._clip, self._is_batch_first = attributes.get("clip"), bool(attributes.get("layout"))
        names = [name.decode(errors="replace").lower() for name in attributes.get("activations", ())]
        if 0 < len(names) < count * len(defaults):
            raise WorkbenchError(f"it needs {count * len(defaults)} activations, and names {len(names)}")
        functions = list(_activations(names or defaults * count, attributes))
        self._activations = [functions[at * len(defaults) :][: len(defaults)] for at in range(count)]

    def run(
        self, cell: Cell, x: Expr, lengths: Expr | None, initial: Sequence[Expr | None], context: Any
    ) -> list[Expr]:
        """The hidden states of all steps, and then the last of each state."""
        x = moved_axis(x, 1, 0) if self._is_batch_first else x
        steps, batch, features = dims_of(x)
        require_equal(features, dims_of(self._w)[-1], "the input fits W")
        shape = [len(self.reversals), batch, self.hidden_size]
        starts = [
            R.zeros(shape_of(shape), dtype_of(x))
            if state is None
            else conformed(
                moved_axis(state, 1, 0) if self._is_batch_first else state, shape, "the state fits"
            )
            for state in initial
        ]
        masks = []
        if lengths is not None:
            lengths = _checked_lengths(lengths, steps, batch)
            masks = [positions(steps, 0, 3) < lengths]
            # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
            starts = [R.where(lengths > size_tensor(0), state, scalar(0, x)) for state in starts]
        results = [self._one_way(cell, at, x, starts, masks, context) for at in range(len(self.reversals))]
        outputs, *finals = (list(each) for each in zip(*results, strict=True))
        first = int(self._is_batch_first)
        every = R.stack(outputs, 1)
        return [moved_axis(every, 2, 0) if first else every, *(R.stack(each, first) for each in finals)]

    def _one_way(
        self, cell: Cell, index: int, x: Expr, starts: list[Expr], masks: list[Expr], context: Any
    ) -> list[Expr]:
        biases = [None] * 2 if self._b is None else parts_of(_row(self._b, index), [self._width] * 2, 0)
        direction = _Direction(index, _row(self._r, index), biases[1], self._activations[index], self._clip)

        def step(_: Expr, states: list[Expr], slices: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            given, *mask = slices
            new = cell(direction, given, states)
            if not mask:
                return new, new[:1]
            kept = [R.where(mask[0], *pair) for pair in zip(new, states, strict=True)]
            return kept, [R.where(mask[0], new[0], scalar(0, x))]

        products = R.linear(x, _row(self._w, index), biases[0])
        finals, outputs = scan(
            context.graph.emitter,
            step,
            [_row(state, index) for state in starts],
            [products, *masks],
            reverse=self.reversals[index],
            name=context.node.op_type.lower(),
        )
        return [*outputs, *finals]


def _activations(names: Sequence[str], attributes: Recurrence) -> Iterator[Activation]:
    values = {
        "alpha": iter(attributes.get("activation_alpha", ())),
        "beta": iter(attributes.get("activation_beta", ())),
    }
    for name in names:
        function, keywords = chosen(_ACTIVATIONS, name, "activations")
        given = {key: value for key in keywords if (value := next(values[key], None)) is not None}
        yield partial(function, **given)


def _checked_lengths(lengths: Expr, steps: Dim, batch: Dim) -> Expr:
    """As a column. The read fails the run if a length is negative, or more than the steps."""
    column = R.expand_dims(in_dtype(conformed(lengths, [batch], "each sequence has a length"), "int64"), 1)
    return R.take(positions(steps + 1), R.where(column < size_tensor(0), size_tensor(steps + 1), column))


def _row(x: Expr, index: int) -> Expr:
    return R.squeeze(part(x, 0, index, index + 1), 0)
