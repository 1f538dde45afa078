"""Choosing the next token on the host: penalties on the logits, and top-p and multinomial sampling."""

import numpy as np

from workbench.ops import sampling
from workbench.ops.backend import Backend
from workbench.ops.numerics import holds_floats, widened
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    Destination,
    HostArray,
    NDArray,
    builtin,
    require,
    require_shape,
    store,
)

_GREEDY_BELOW = 1e-6
"""A lower temperature takes the likeliest token."""


def _one_row(scores: NDArray) -> NDArray:
    require(holds_floats(scores), f"the scores must be floats, not {scores.dtype}")
    is_row = scores.ndim and scores.size and scores.size == scores.shape[-1]
    require(is_row, f"The leading dimensions of logits must be 1, but the shape is {scores.shape}")
    row: NDArray = widened(scores.ravel())
    return row


def _softmax(logits: NDArray, temperature: float) -> NDArray:
    weights: NDArray = np.exp((logits - logits.max()) / temperature)
    weights /= weights.sum()
    return weights


def _from_nucleus(probabilities: NDArray, top_p: float, uniform_sample: float) -> int:
    """Draws among the fewest tokens whose probabilities, likeliest first, add up to `top_p`."""
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities >= 0)]
    require(order.size, "The output probabilities are all NaNs or negative, can not sample from it")
    totals = np.cumsum(probabilities[order])
    totals = totals[: np.count_nonzero(totals[:-1] < np.float64(top_p)) + 1]
    return int(order[np.count_nonzero(totals[:-1] / totals[-1] <= np.float64(uniform_sample))])


@builtin("vm.builtin.sample_top_p_from_logits")
def _top_p_from_logits(logits: HostArray, temperature: float, top_p: float, uniform_sample: float) -> int:
    row = _one_row(logits)
    if temperature < _GREEDY_BELOW:
        return int(row.argmax())
    return _from_nucleus(_softmax(row, temperature), top_p, uniform_sample)


@builtin("vm.builtin.sample_top_p_from_prob")
def _top_p_from_prob(prob: HostArray, top_p: float, uniform_sample: float) -> int:
    row = _one_row(prob)
    # TVM gives the likeliest token its share of `top_p`, which is more than its share of the nucleus.
    is_likeliest = (row > np.float64(uniform_sample * top_p)).any()
    return int(np.nanargmax(row)) if is_likeliest else _from_nucleus(row, top_p, uniform_sample)


@builtin("vm.builtin.multinomial_from_uniform")
def _multinomial_from_uniform(prob: HostArray, uniform_sample: HostArray, *, xp: Backend) -> NDArray:
    require(
        prob.ndim == 2 and prob.shape[1],
        f"`prob` must have a row for each sample, not the shape {prob.shape}",
    )
    require(uniform_sample.size == len(prob), f"{len(prob)} rows cannot take {uniform_sample.size} samples")
    samples, rows = uniform_sample.reshape(-1, 1), np.arange(len(prob))[:, None]
    drawn: NDArray = sampling.multinomial_from_uniform.implementation(xp, prob, samples, rows)
    return drawn


def _logits_and_tokens(xp: Backend, logits: StorageView, token_ids: NDArray) -> tuple[NDArray, NDArray]:
    require(holds_floats(logits), f"the logits must be floats, not {logits.dtype}")
    require(token_ids.dtype.kind in "iu", f"the token ids must be integers, not {token_ids.dtype}")
    require(((token_ids >= 0) & (token_ids < logits.size)).all(), f"a token id is not in [0, {logits.size})")
    return np.array(logits.read(xp)).ravel(), token_ids.ravel()


@builtin("vm.builtin.apply_repetition_penalty")
def _repetition_penalty(logits: Destination, token_ids: HostArray, penalty: float, *, xp: Backend) -> None:
    row, tokens = _logits_and_tokens(xp, logits, token_ids)
    for token in tokens:  # one that is listed twice is penalised twice
        row[token] = row[token] * np.float64(penalty) if row[token] <= 0 else row[token] / np.float64(penalty)
    store(logits, row.reshape(logits.shape), "logits")


@builtin("vm.builtin.apply_presence_and_frequency_penalty")
def _presence_and_frequency_penalty(
    logits: Destination,
    token_ids: HostArray,
    token_freqs: HostArray,
    presence_penalty: float,
    frequency_penalty: float,
    *,
    xp: Backend,
) -> None:
    row, tokens = _logits_and_tokens(xp, logits, token_ids)
    require_shape(token_freqs, token_ids.shape, "token_freqs")
    np.subtract.at(row, tokens, token_freqs.ravel() * frequency_penalty + presence_penalty)
    store(logits, row.reshape(logits.shape), "logits")


@builtin("vm.builtin.apply_softmax_with_temperature")
def _softmax_with_temperature(logits: Destination, temperature: float, *, xp: Backend) -> None:
    """As in TVM, only the first row changes."""
    require(logits.shape and logits.size, f"the logits cannot have the shape {logits.shape}")
    rows = np.array(logits.read(xp)).reshape(-1, logits.shape[-1])
    rows[0] = _softmax(_one_row(rows[0]), temperature)
    store(logits, rows.reshape(logits.shape), "logits")
