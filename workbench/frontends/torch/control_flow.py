"""PyTorch's higher-order operators. Numbers go in and out of their subgraphs as tensors of rank 0."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import GraphModule

from workbench.frontends.common import loops
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.values import in_dtype
from workbench.frontends.torch.sizes import as_tensor
from workbench.ir import Expr

Values: TypeAlias = Sequence[Any]
Import: TypeAlias = Callable[[GraphModule, Values], Values]


class RefusedInside(Exception):
    """A subgraph has no results, for a reason that has been noted."""


def _tensors(values: Values) -> list[Expr]:
    return list(map(as_tensor, values))


def _cond(
    emitter: Emitter,
    run: Import,
    predicate: Any,
    if_true: GraphModule,
    if_false: GraphModule,
    operands: Values,
) -> list[Expr]:
    return loops.cond(
        emitter,
        in_dtype(as_tensor(predicate), "bool"),
        lambda: _tensors(run(if_true, operands)),
        lambda: _tensors(run(if_false, operands)),
    )


def _while_loop(
    emitter: Emitter, run: Import, test: GraphModule, body: GraphModule, carried: Values, others: Values
) -> list[Expr]:
    return loops.while_loop(
        emitter,
        lambda state: as_tensor(run(test, [*state, *others])[0]),
        lambda state: _tensors(run(body, [*state, *others])),
        _tensors(carried),
    )


def _scan(
    emitter: Emitter,
    run: Import,
    body: GraphModule,
    carried: Values,
    sliced: Values,
    additional_inputs: Values,
) -> list[Expr]:
    def step(_: Expr, state: list[Expr], slices: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        results = _tensors(run(body, [*state, *slices, *additional_inputs]))
        return results[: len(state)], results[len(state) :]

    finals, stacked = loops.scan(emitter, step, _tensors(carried), sliced)
    return [*finals, *stacked]


def _map(emitter: Emitter, run: Import, body: GraphModule, sliced: Values, others: Values) -> list[Expr]:
    return _scan(emitter, run, body, [], sliced, others)


CONTROL_FLOW: Mapping[Any, Callable[..., list[Expr]]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
    torch.ops.higher_order.scan: _scan,
    torch.ops.higher_order.map_impl: _map,
}
