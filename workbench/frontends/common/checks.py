"""What a node demands of its sizes, checked at import if that can tell, and otherwise when the model runs.

Relax's operators check their own operands. These are for the rest: the foreign operator is stricter than
those that it becomes, or it leaves no call at all. A check is a cast of a shape, such as

    bias_fits_channels = R.match_cast(R.shape([m]), R.Shape([n]))

No pass removes one, and as it touches no tensor, it has no effect on sharding. Its name shows in the error.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from workbench.builder import FunctionBuilder
from workbench.errors import WorkbenchError
from workbench.frontends.common.values import Value, dims_of, shape_of
from workbench.ir import Expr, ShapeStructInfo, StructInfo, Var
from workbench.ops.rules import larger
from workbench.symbolic import Dim, at_most, combine, product, same_size, select, simplify


class _GraphChecks(NamedTuple):
    builder: FunctionBuilder
    checked: set[str]


_scope: ContextVar[_GraphChecks] = ContextVar("scope")


@contextmanager
def checking(builder: FunctionBuilder) -> Iterator[None]:
    """For one graph. What a branch has checked says nothing of what comes after it."""
    token = _scope.set(_GraphChecks(builder, set()))
    try:
        yield
    finally:
        _scope.reset(token)


def in_dataflow() -> FunctionBuilder:
    """The builder, with a dataflow block open, for a binding that must not be folded."""
    builder = _scope.get().builder
    if not builder.scope.in_dataflow:
        builder.begin_dataflow()
    return builder


def checked_cast(value: Expr, struct_info: StructInfo, name: str = "") -> Var:
    return in_dataflow().match_cast(value, struct_info, name)


def require_equal(found: Dim, wanted: Dim, rule: str) -> None:
    """`rule` says what must hold, in a few words."""
    found, wanted = simplify(found), simplify(wanted)
    if (is_same := same_size(found, wanted)) is False:
        raise WorkbenchError(f"it is valid only if {rule}, and here a size is {found} that must be {wanted}")
    checked = _scope.get().checked
    if not is_same and (key := f"{found} == {wanted}") not in checked:
        checked.add(key)
        checked_cast(shape_of([found]), ShapeStructInfo([wanted]), rule.replace(" ", "_"))


def require_at_most(low: Dim, high: Dim, rule: str) -> None:
    if (holds := at_most(low, high)) is False:
        raise WorkbenchError(f"it is valid only if {rule}, and here {low} is more than {high}")
    if holds:
        return
    if at_most(0, high):
        require_equal(high, larger(low, high), rule)
    else:  # a shape cannot hold a negative number
        require_equal(larger(simplify(low - high), 0), 0, rule)


def require_shape(x: Value, dims: Sequence[Dim], rule: str) -> None:
    if len(dims_of(x)) != len(dims):
        raise WorkbenchError(f"it is valid only if {rule}, and here {dims_of(x)} must be {tuple(dims)}")
    for found, wanted in zip(dims_of(x), dims, strict=True):
        require_equal(found, wanted, rule)


def require_one_element(x: Value, name: str) -> None:
    require_equal(product(dims_of(x)), 1, f"{name} has one element")


def require_one_or(found: Dim, wanted: Dim, rule: str) -> None:
    if isinstance(found, int) or same_size(found, wanted):
        require_equal(wanted if found == 1 else found, wanted, rule)
    else:
        require_equal(unless_one(found, wanted), wanted, rule)


def require_broadcasts_to(x: Value, dims: Sequence[Dim], rule: str) -> None:
    """One way only, where Relax's operators would also let `x` widen the result."""
    if len(dims_of(x)) > len(dims):
        raise WorkbenchError(
            f"it is valid only if {rule}, and {dims_of(x)} does not broadcast to {tuple(dims)}"
        )
    for found, wanted in zip(dims_of(x)[::-1], dims[::-1], strict=False):
        require_one_or(found, wanted, rule)


def unless_one(size: Dim, otherwise: Dim) -> Dim:
    return select(combine("eq", size, 1), otherwise, size)
