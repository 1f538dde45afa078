"""Finding the regions of a module in which a merged dimension can be kept as its parts.

A region starts at the reshapes that merge the dimension, and grows forward through each call that can be
written for the parts.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.analysis import nested_bindings, uses
from workbench.analysis.aliasing import overwritable
from workbench.analysis.usage import scopes
from workbench.ir import (
    Binding,
    Call,
    Expr,
    IRModule,
    MatchCast,
    Placement,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.kernel_calls import call_tir
from workbench.ops.placement import annotate_sharding
from workbench.ops.reshaping import flatten, reshape
from workbench.sharding.kernel_factors import factored_call
from workbench.sharding.strategy import typical_elements
from workbench.sharding.unmerging.kernels import unmerged_kernel
from workbench.sharding.unmerging.operators import unmerged_operator, unmerged_reshape
from workbench.sharding.unmerging.shapes import Parts, Shape, UnmergedCall, has_parts, plain, refines
from workbench.symbolic import exact_quotient

Merges: TypeAlias = Mapping[Expr, Set[Parts]]
"""By the variable of a call, the dimensions that it merges."""
_Key: TypeAlias = tuple[Expr, Parts]


@dataclass(eq=False, slots=True)
class Region:
    merges: list[_Key] = field(default_factory=list)
    members: list[_Key] = field(default_factory=list)
    """Each variable whose call has the merged dimension, with the parts of that."""
    entering: int = 0
    """The elements of the tensors that are merged, which a split of a minor part would have to gather."""
    leaving: int = 0
    """Those of the tensors that are needed in their merged shape, and so would be gathered instead."""
    has_guests: bool = False
    """Whether a tensor that was not merged is taken apart for it."""


class Regions:
    """`allowed` names the merges that start a region. By default they all do."""

    def __init__(self, module: IRModule, allowed: Merges | None = None) -> None:
        self._module, self._allowed, self._mutable = module, allowed, overwritable(module)
        self.calls: dict[Var, UnmergedCall] = {}
        self.shapes: dict[Expr, Sequence[Shape]] = {}
        """The shapes of the tensors in each variable that has a merged dimension."""
        self.escaping: set[Var] = set()
        """The variables that are also needed as they were."""
        self._regions: dict[_Key, Region] = {}
        for binding in nested_bindings(module):
            if (unmerged := self._unmerged(binding)) is not None:
                self._add(binding, unmerged)
            elif self.shapes:
                self._escape(uses(binding))
        for scope in scopes(module) if self.shapes else ():
            self._escape(uses(scope.body))

    @property
    def worthwhile(self) -> list[Region]:
        return [each for each in dict.fromkeys(self._regions.values()) if each.leaving < each.entering]

    def shape_of(self, operand: Expr) -> Shape:
        if isinstance(operand, TupleGetItem) and operand.tuple_value in self.shapes:
            return self.shapes[operand.tuple_value][operand.index]
        if isinstance(operand, Var) and operand in self.shapes:
            return self.shapes[operand][0]
        assert isinstance(operand.struct_info, TensorStructInfo)
        return plain(operand.struct_info.dims or ())

    def _unmerged(self, binding: Binding) -> UnmergedCall | None:
        var, value = binding.var, binding.value
        is_start = isinstance(value, Call) and value.op in (reshape, flatten, call_tir)
        operands = list(tensor_operands(value))
        if not is_start and not any(source_of(x) in self.shapes for x in operands):
            return None
        if isinstance(binding, MatchCast) or var.struct_info != value.struct_info or var in self._mutable:
            return None
        results = (
            var.struct_info.fields if isinstance(var.struct_info, TupleStructInfo) else [var.struct_info]
        )
        if not results or not all(map(_is_sized, [*results, *(x.struct_info for x in operands)])):
            return None
        given = list(map(self.shape_of, operands))
        if not isinstance(value, Call):
            return (
                UnmergedCall(given, given, lambda xs, _: xs[0])
                if isinstance(value, Var | TupleGetItem)
                else None
            )
        allowed = None if self._allowed is None else self._allowed.get(var, set())
        if value.op in (reshape, flatten):
            return unmerged_reshape(value, given[0], allowed)
        if value.op is annotate_sharding:
            return _unmerged_annotation(value, given[0])
        if value.op is call_tir:
            found = factored_call(self._module.functions, value)
            return found and unmerged_kernel(found.call, given, allowed)
        is_plain = isinstance(value.op, Operator) and not (value.op.on_host or value.op.per_device)
        return unmerged_operator(value, given) if is_plain else None

    def _add(self, binding: Binding, call: UnmergedCall) -> None:
        var, operands = binding.var, list(tensor_operands(binding.value))
        self.calls[var] = call
        if has_parts(call.results):
            self.shapes[var] = call.results
        for parts in call.merges:
            region = self._region((var, parts))
            region.merges.append((var, parts))
            region.entering += max((_elements(x.struct_info) for x in operands), default=0)
        for operand, wanted in zip(operands, call.operands, strict=True):
            for given, parts in zip(self.shape_of(operand), wanted, strict=True):
                if len(given) > 1 and refines(parts, given):
                    self._join((source_of(operand), given), (var, parts))
                elif len(given) > 1:
                    self._region((source_of(operand), given)).leaving += _elements(operand.struct_info)
                elif len(parts) > 1 and given != (1,):
                    self._region((var, parts)).has_guests = True

    def _escape(self, used: Sequence[object]) -> None:
        for var in used:
            if isinstance(var, Var) and var in self.shapes and var not in self.escaping:
                self.escaping.add(var)
                for parts in {parts for shape in self.shapes[var] for parts in shape if len(parts) > 1}:
                    self._region((var, parts)).leaving += _elements(var.struct_info)

    def _region(self, key: _Key) -> Region:
        if key not in self._regions:
            self._regions[key] = Region(members=[key])
        return self._regions[key]

    def _join(self, *keys: _Key) -> None:
        smaller, larger = sorted(map(self._region, keys), key=lambda region: len(region.members))
        if smaller is not larger:
            larger.merges += smaller.merges
            larger.members += smaller.members
            larger.entering += smaller.entering
            larger.leaving += smaller.leaving
            larger.has_guests |= smaller.has_guests
            self._regions |= dict.fromkeys(smaller.members, larger)


def tensor_operands(value: Expr) -> Iterator[Expr]:
    """The operands of a call that hold tensors, or the value itself if it only names one."""
    if isinstance(value, Call | Tuple):
        for operand in value.args if isinstance(value, Call) else value.fields:
            yield from tensor_operands(operand)
    elif any(map(tensor_of, leaves(value.struct_info))):
        yield value


def source_of(operand: Expr) -> Expr:
    return operand.tuple_value if isinstance(operand, TupleGetItem) else operand


def _is_sized(struct_info: StructInfo) -> bool:
    return isinstance(struct_info, TensorStructInfo) and struct_info.dims is not None


def _elements(struct_info: StructInfo) -> int:
    return sum(typical_elements(x) for x in leaves(struct_info) if isinstance(x, TensorStructInfo))


def _unmerged_annotation(call: Call, shape: Shape) -> UnmergedCall | None:
    """A split of a merged dimension is one of its major part, if that divides evenly."""
    mesh, placement = call.attrs.device_mesh, call.attrs.placement
    for dim, parts in enumerate(shape):
        if (
            len(parts) > 1
            and exact_quotient(parts[0], mesh.count_along(placement.axes_splitting(dim))) is None
        ):
            return None
    moved = Placement([None if dim is None else sum(map(len, shape[:dim])) for dim in placement])
    return UnmergedCall([shape], [shape], lambda xs, _: annotate_sharding.call(xs[0], mesh, moved))
