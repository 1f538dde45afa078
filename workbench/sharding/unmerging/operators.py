"""One call of an operator, rewritten for operands that have a dimension for each part of a merged one.

No operator has a rule for this. A few spellings of the call are tried, and one is accepted if it has the
factors of the original, with a factor for each part in place of the merged one.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from string import ascii_letters
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, Call, Expr, PrimValue, ShapeExpr, Tuple, Var, as_expr, leaves, tensor_of
from workbench.ops import Operator
from workbench.ops.einsum import einsum, mixed_einsum
from workbench.ops.factors import Factors, Labels
from workbench.ops.linear_algebra import matmul
from workbench.ops.rearranging import permute_dims
from workbench.sharding.trees import tensors_in
from workbench.sharding.unmerging.shapes import (
    Parts,
    Shape,
    UnmergedCall,
    has_parts,
    is_contraction_with_weight,
    merged_dims,
    refused_merges,
    regrouped,
    reshaped,
    unmerged_dims,
    unmerged_type,
)
from workbench.symbolic import Dim, Imm

_AXIS_PARAMETERS = ("axis", "axes")
_Part = tuple[Hashable, int]
"""A factor of the original call, and which of its parts is meant."""


def unmerged_reshape(call: Call, given: Shape, allowed: Collection[Parts] | None) -> UnmergedCall | None:
    """`allowed` has the dimensions that may stay apart where this call merges them."""
    dims = _dims_of(call)[0]
    if (shape := regrouped(unmerged_dims(given), dims)) is None:
        return None
    merges = {parts for parts in shape if len(parts) > 1 and parts not in given}
    refused = refused_merges(merges, allowed)
    shape = tuple((size,) if parts in refused else parts for size, parts in zip(dims, shape, strict=True))
    if not has_parts([given, shape]):
        return None
    return UnmergedCall(
        [given], [shape], lambda xs, _: reshaped(xs[0], unmerged_dims(shape)), merges - refused
    )


def unmerged_operator(call: Call, given: Sequence[Shape]) -> UnmergedCall | None:
    """The call with all the merged dimensions of its operands apart, or failing that with one of them."""
    assert isinstance(call.op, Operator)
    if not has_parts(given) or (factors := call.op.factors(call, call.struct_info)) is None:
        return None
    found = _parts_by_factor(factors, given)
    choices = [found, *({label: parts} for label, parts in found.items() if len(found) > 1)]
    for parts in filter(None, choices):
        expansion = _Expansion(call, factors, [merged_dims(shape) for shape in given], parts)
        if (unmerged := expansion.verified()) is not None:
            return unmerged
    return None


def _parts_by_factor(factors: Factors, given: Sequence[Shape]) -> dict[Hashable, Parts]:
    """Where two operands disagree, the one with more parts wins."""
    owns = [
        {label: parts for label, parts in zip(labels, shape, strict=True) if len(parts) > 1}
        for labels, shape in zip(factors.operands, given, strict=True)
    ]
    pairs = sorted((pair for own in owns for pair in own.items()), key=lambda pair: len(pair[1]))
    return {
        label: parts
        for label, parts in pairs
        if label is not None
        and label not in factors.sizes
        and not is_contraction_with_weight(factors, label, [label in own for own in owns])
    }


def _dims_of(value: Expr) -> list[Sequence[Dim]]:
    return [x.dims or () for x in map(tensor_of, leaves(value.struct_info)) if x]


class _Expansion:
    """The tensors of a call, with some of its factors replaced by their parts."""

    def __init__(
        self, call: Call, factors: Factors, dims: Sequence[Sequence[Dim]], parts: Mapping[Hashable, Parts]
    ) -> None:
        self._call, self._factors, self._parts = call, factors, parts
        self._results = list(map(self._shape, _dims_of(call), factors.results))
        self._operands = list(map(self._broadcastable, map(self._shape, dims, factors.operands)))

    def _shape(self, dims: Sequence[Dim], labels: Labels) -> Shape:
        return tuple(self._parts.get(label, (size,)) for size, label in zip(dims, labels, strict=True))

    def _broadcastable(self, shape: Shape) -> Shape:
        """A size of one, between others, that is broadcast along a merged dimension becomes several."""
        result, leading = self._results[0], next((at for at, x in enumerate(shape) if x != (1,)), len(shape))
        return tuple(
            (1,) * len(result[at - len(shape)])
            if parts == (1,) and at > leading and len(shape) - at <= len(result)
            else parts
            for at, parts in enumerate(shape)
        )

    def verified(self) -> UnmergedCall | None:
        types = tensors_in(Tuple(self._call.args).struct_info)
        stand_ins = [
            Var("operand", unmerged_type(x, shape)) for x, shape in zip(types, self._operands, strict=True)
        ]
        for spelling in self._spellings():
            try:
                if self._has_same_factors(spelling, spelling.call(stand_ins)):
                    return UnmergedCall(self._operands, self._results, partial(self._value, spelling))
            except WorkbenchError:  # the operator does not take these operands
                continue
        return None

    def _value(self, spelling: "_Spelling", operands: Sequence[Expr], _: object) -> Expr:
        value: Expr = spelling.call(operands)
        if tensor_of(value.struct_info) is None:
            return value
        order = spelling.order(self._results[0])
        if order != sorted(order):
            value = permute_dims.call(value, [order.index(at) for at in range(len(order))])
        return reshaped(value, unmerged_dims(self._results[0]))

    def _has_same_factors(self, spelling: "_Spelling", call: Call) -> bool:
        """Sizes of one are left out, since a reduction that keeps its dimensions now keeps more."""
        assert isinstance(call.op, Operator)
        old, new = self._factors, call.op.factors(call, call.struct_info)
        stated, computed = ([*map(tensor_of, leaves(x.struct_info))] for x in (self._call, call))
        if new is None or [x and x.dtype for x in stated] != [x and x.dtype for x in computed]:
            return False
        if any(x is None or x.dims is None for x in computed):
            return False
        shapes, dims = [*self._operands, *self._results], [*_dims_of(Tuple(call.args)), *_dims_of(call)]
        pairs: set[tuple[_Part | None, Hashable]] = set()
        for shape, before, sizes, after in zip(
            shapes, (*old.operands, *old.results), dims, (*new.operands, *new.results), strict=True
        ):
            named = list(zip(unmerged_dims(shape), _part_labels(shape, before), strict=True))
            wanted = [named[at] for at in spelling.order(shape) if named[at][0] != 1]
            found = [(size, label) for size, label in zip(sizes, after, strict=True) if size != 1]
            if [size for size, _ in wanted] != [size for size, _ in found]:
                return False
            pairs.update((part, label) for (_, part), (_, label) in zip(wanted, found, strict=True))
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
        are_same_shapes = len(computed) == 1 or _lists(dims[-len(computed) :]) == self._unmerged_results
        return is_one_to_one and are_same_shapes and all(_is_alike(old, *pair, new) for pair in pairs)

    @property
    def _unmerged_results(self) -> list[list[Dim]]:
        return list(map(unmerged_dims, self._results))

    # Spellings

    def _spellings(self) -> Iterator["_Spelling"]:
        if self._call.op is permute_dims:
            yield _Spelling(self._permutation)
            return
        # An axis counts the dimensions of the operand or, where the call adds one, of the result.
        yield _Spelling(partial(self._renumbered, self._operands[0]))
        yield _Spelling(partial(self._renumbered, self._results[0]))
        if self._call.op in (matmul, einsum, mixed_einsum):
            yield _Spelling(self._einsum)
        elif len(self._results) == 1:
            yield _Spelling(self._with_minor_parts_last, minor_parts_last=True)

    def _renumbered(self, counted: Shape, operands: Sequence[Expr]) -> Call:
        call, op = self._call, self._call.op
        assert isinstance(op, Operator)
        args, remaining = [], iter(operands)
        for parameter, arg in op.by_parameter(call.args):
            if parameter.name == op.result_shape:
                arg = ShapeExpr(self._unmerged_results[0])  # type: ignore[arg-type]
            elif parameter.name in _AXIS_PARAMETERS and (axes := _integers_in(arg)) is not None:
                arg = as_expr(_new_axes(counted, axes))
            args.append(_with_operands(arg, remaining))
        attrs = {k: _new_axes(counted, x) if k in _AXIS_PARAMETERS else x for k, x in call.attrs.items()}
        return replace(call, args=tuple(args), attrs=Attrs(attrs))

    def _with_minor_parts_last(self, operands: Sequence[Expr]) -> Call:
        """For an operator that takes further batch dimensions at the end, as a loss does."""
        orders = map(_minor_parts_last, self._operands)
        moved = (
            x if order == sorted(order) else permute_dims.call(x, order)
            for x, order in zip(operands, orders, strict=True)
        )
        return replace(self._call, args=tuple(_with_operands(arg, moved) for arg in self._call.args))

    def _permutation(self, operands: Sequence[Expr]) -> Call:
        before, after = self._labels
        return permute_dims.call(operands[0], [before.index(part) for part in after])

    def _einsum(self, operands: Sequence[Expr]) -> Call:
        *given, result = labels = self._labels
        letters = dict(zip(dict.fromkeys(part for x in labels for part in x), ascii_letters, strict=False))
        *terms, output = ("".join(letters.get(part, "?") for part in x) for x in (*given, result))
        arguments = Tuple(tuple(operands)), f"{','.join(terms)}->{output}"
        dtype = self._call.attrs.get("out_dtype")
        return einsum.call(*arguments) if dtype is None else mixed_einsum.call(*arguments, dtype)

    @property
    def _labels(self) -> list[list[_Part | None]]:
        factors = self._factors
        return list(
            map(_part_labels, (*self._operands, *self._results), (*factors.operands, *factors.results))
        )


@dataclass(frozen=True, slots=True)
class _Spelling:
    call: Callable[[Sequence[Expr]], Call]
    minor_parts_last: bool = False

    def order(self, shape: Shape) -> list[int]:
        """The order in which the call has the parts of one of its tensors."""
        return _minor_parts_last(shape) if self.minor_parts_last else list(range(sum(map(len, shape))))


def _is_alike(old: Factors, part: _Part | None, label: Hashable, new: Factors) -> bool:
    """Whether a factor of the new call can be split as the one that it comes from can."""
    if part is None or label is None:
        return part is None and label is None
    was = part[0]
    return (
        old.sizes.get(was) == new.sizes.get(label)
        and (was in old.needs_rule) == (label in new.needs_rule)
        and (not old.is_reduced(was) or old.reduction == new.reduction)
    )


def _lists(shapes: Sequence[Sequence[Dim]]) -> list[list[Dim]]:
    return list(map(list, shapes))


def _part_labels(shape: Shape, labels: Labels) -> list[_Part | None]:
    pairs = zip(shape, labels, strict=True)
    return [None if label is None else (label, at) for parts, label in pairs for at in range(len(parts))]


def _positions(shape: Shape) -> list[range]:
    """For each dimension, where its parts are among those of the whole shape."""
    return [
        range(end - len(parts), end) for parts, end in zip(shape, accumulate(map(len, shape)), strict=True)
    ]


def _minor_parts_last(shape: Shape) -> list[int]:
    return [*(each[0] for each in _positions(shape)), *(at for each in _positions(shape) for at in each[1:])]


def _new_axes(shape: Shape, axes: Any) -> Any:
    """A list of axes gets all the parts of a merged one. What is no axis of `shape` stays as it is."""
    positions = dict(enumerate(_positions(shape) * 2, -len(shape)))
    if isinstance(axes, tuple):
        return tuple(at for axis in axes for at in positions.get(axis, [axis]))
    return positions.get(axes, [axes])[0]


def _integers_in(arg: Expr) -> tuple[int, ...] | None:
    fields = arg.fields if isinstance(arg, Tuple) else ()
    values = [x.value.value for x in fields if isinstance(x, PrimValue) and isinstance(x.value, Imm)]
    return tuple(map(int, values)) if fields and len(values) == len(fields) else None


def _with_operands(arg: Expr, operands: Iterator[Expr]) -> Expr:
    if isinstance(arg, Tuple):
        return Tuple(tuple(_with_operands(field, operands) for field in arg.fields))
    return next(operands) if tensor_of(arg.struct_info) else arg
