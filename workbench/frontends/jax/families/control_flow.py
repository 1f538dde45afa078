"""Loops and branches, which stay loops and branches."""

from collections.abc import Sequence
from typing import Any

from workbench.frontends.common import loops
from workbench.frontends.common.shapes import along
from workbench.frontends.common.values import dims_of, scalar
from workbench.frontends.jax.converters import Equation, Result, converts
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim


@converts("scan", ignores="unroll ft_out")
def scan(
    *operands: Expr,
    jaxpr: Any,
    length: Dim,
    reverse: bool,
    num_consts: int = 0,
    num_carry: int = 0,
    ft_in: Any = None,
    equation: Equation,
) -> list[Expr]:
    if ft_in is not None:  # later versions of JAX give the operands' tree in place of the counts
        num_consts, num_carry, _ = map(len, ft_in.unpack())
    fixed, carried, sliced = _cut(operands, num_consts, num_carry)

    def step(_: Expr, state: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        results = equation.importer.results_of(jaxpr, [*fixed, *state, *rows])
        return results[:num_carry], results[num_carry:]

    emitter = equation.importer.emitter
    last, stacked = loops.scan(emitter, step, carried, sliced, length=length, reverse=reverse, name="scan")
    return [*last, *stacked]


@converts("while")
def while_loop(
    *operands: Expr,
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
    equation: Equation,
) -> list[Expr]:
    """Under `vmap` the condition is a tensor. Each element then keeps its state once its own is false."""
    importer, is_batched = equation.importer, bool(cond_jaxpr.out_avals[0].shape)
    for_test, for_body, carried = _cut(operands, cond_nconsts, body_nconsts)

    def test(state: list[Expr]) -> Expr:
        return importer.results_of(cond_jaxpr, [*for_test, *state])[0]

    def step(state: list[Expr]) -> list[Expr]:
        results = importer.results_of(body_jaxpr, [*for_body, *state])
        if not is_batched:
            return results
        active = test(state)
        return [
            R.where(along(active, old, len(dims_of(active)) - 1), new, old)
            for new, old in zip(results, state, strict=True)
        ]

    def goes_on(state: list[Expr]) -> Expr:
        return R.max(test(state).astype("uint8")).astype("bool") if is_batched else test(state)

    return loops.while_loop(importer.emitter, goes_on, step, carried, name="while_loop")


@converts("cond", ignores="branches_platforms")
def switch(index: Expr, *operands: Expr, branches: Sequence[Any], equation: Equation) -> list[Expr]:
    """A binary search, so that many branches do not nest deeply. JAX has clamped the index."""
    importer = equation.importer

    def among(first: int, end: int) -> list[Expr]:
        if end - first == 1:
            return importer.results_of(branches[first], operands)
        middle = (first + end) // 2
        is_later = index >= scalar(middle, index)
        return loops.cond(
            importer.emitter, is_later, lambda: among(middle, end), lambda: among(first, middle)
        )

    return among(0, len(branches))


@converts("platform_index")
def platform_index(*, platforms: Sequence[Sequence[str] | None], out: Result) -> Expr:
    """A module is for no one platform, so it takes the default branch, or else that for the CPU."""
    for_cpu = [at for at, names in enumerate(platforms) if names and "cpu" in names]
    return R.const(platforms.index(None) if None in platforms else [*for_cpu, 0][0], out.dtype)


def _cut(operands: Sequence[Expr], first: int, second: int) -> tuple[Sequence[Expr], ...]:
    return operands[:first], operands[first : first + second], operands[first + second :]
