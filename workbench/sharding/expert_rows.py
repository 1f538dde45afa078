"""Keeping each token on the device of its expert, from an expert's first product to its last.

Where experts are split, a product gives a partial sum in which each row is whole on one device, and zero on
the others. A call that works row by row, as an activation does, can be made on those rows where they are. So
can the next product with the same choice of experts. Only the layer's result is then reduced, and not the far
wider tensors inside it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from workbench.analysis import uses
from workbench.ir import Binding, Call, Expr, IRModule, Tuple, TupleGetItem, Var, tensor_of
from workbench.ops import Operator
from workbench.ops.experts import expert_matmul
from workbench.ops.factors import Factors, Labels
from workbench.ops.gradients import R, dims_of
from workbench.ops.indexing import take
from workbench.ops.local_indices import local_indices, where_own
from workbench.ops.placement import redistribute
from workbench.ops.reshaping import flatten as flatten_op, reshape
from workbench.sharding.call_partitioner import CallPartitioner
from workbench.sharding.expert_products import chooses_matrices
from workbench.sharding.local_calls import factors_of
from workbench.sharding.partition_rules import in_dtypes_of
from workbench.sharding.resharding import Sharding, sharding_of
from workbench.sharding.shards import Cause, LocalTensor, LocalTree
from workbench.sharding.strategy import ShardedType, Strategy, sharded_types, typical_elements
from workbench.sharding.trees import flatten, map_tree
from workbench.symbolic import Dim, product, same_size


class _Routing(NamedTuple):
    """Which expert each row of a tensor belongs to. Its leading dimensions have one row for each index."""

    indices: Expr
    experts: int

    def row_dims(self, dims: Sequence[Dim]) -> int | None:
        """How many of these dimensions count the rows."""
        rows = product(dims_of(self.indices))
        return next((n for n in range(len(dims) + 1) if same_size(product(dims[:n]), rows)), None)


def _is_lookup(call: Call) -> bool:
    """Whether its last two operands are a table, and the indices of the rows that it reads."""
    if call.op is take and call.attrs.mode == "fast" and not call.attrs.axis:
        return tensor_of(call.args[1].struct_info) is not None
    return call.op is expert_matmul


def _reads_experts(value: Expr) -> bool:
    """Whether it reads matrices of a table that is split along its first dimension."""
    if not isinstance(value, Call) or not (value.op is expert_matmul or chooses_matrices(value)):
        return False
    return bool(sharding_of(value.args[-2].struct_info)[0])


class _Chains:
    """Finds the bindings that are worth computing on the experts' devices, from the types alone."""

    def __init__(self, module: IRModule, bindings: Sequence[Binding]) -> None:
        self._module, self._sources = module, dict[Expr, Expr]()
        self.routings: dict[Expr, _Routing] = {}
        self.bindings: set[Binding] = set()
        self.row_shardings: dict[_Routing, Sharding] = {}
        """For each choice of experts: how its indices are split when the experts read them."""
        if not any(_reads_experts(binding.value) for binding in bindings):
            return
        users = defaultdict[object, list[Binding]](list)
        for binding in bindings:
            if routing := self._routing(binding):
                self.routings[binding.var] = routing
                if _reads_experts(binding.value):
                    self.row_shardings[routing] = sharding_of(cast(Call, binding.value).args[-1].struct_info)
            for use in uses(binding):
                users[use].append(binding)
        for binding in reversed(bindings):
            if self.routings.get(binding.var) in self.row_shardings:
                is_needed = any(x in self.bindings or _sums_up(x) for x in users[binding.var])
                if is_needed or self._spares_a_reduction(binding):
                    self.bindings.add(binding)

    def _routing(self, binding: Binding) -> _Routing | None:
        value = binding.value
        if isinstance(value, Var | TupleGetItem):
            return self.routings.get(value if isinstance(value, Var) else value.tuple_value)
        if not isinstance(value, Call) or not isinstance(value.op, Operator):
            return None
        if value.op is redistribute:
            self._sources[binding.var] = self._sources.get(value.args[0], value.args[0])
            return self.routings.get(value.args[0])
        if _is_lookup(value):
            table, indices = value.args[-2:]
            count = dims_of(table)[0]
            return _Routing(self._sources.get(indices, indices), count) if isinstance(count, int) else None
        routings = {self.routings[x] for x in _tensors(value) if x in self.routings}
        factors = factors_of(self._module, value, binding.var.struct_info) if len(routings) == 1 else None
        return routings.pop() if factors and self._is_row_by_row(value, factors, *routings) else None

    def _is_row_by_row(self, call: Call, factors: Factors, routing: _Routing) -> bool:
        results = sharded_types(call.struct_info)
        if any(routing.row_dims(x.dims) is None for x in results):
            return False
        if call.op in (reshape, flatten_op):
            return True
        if len(operands := _tensors(call)) != len(factors.operands):
            return False

        def row_labels(dims: Sequence[Dim], labels: Labels) -> tuple[Hashable, ...]:
            rows = zip(dims[: routing.row_dims(dims)], labels, strict=False)
            return tuple(label for size, label in rows if size != 1)

        labelled = dict(zip(operands, factors.operands, strict=True))
        routed = [x for x in operands if x in self.routings]
        rows, *others = (
            *(row_labels(dims_of(x), labelled[x]) for x in routed),
            *(row_labels(x.dims, labels) for x, labels in zip(results, factors.results, strict=True)),
        )
        if any(each != rows for each in others) or {None, *factors.needs_rule}.intersection(rows):
            return False
        # Any other operand is then needed in full, so it must be small: the gates, but no shared weights.
        contracts = any(label is not None and factors.is_reduced(label) for label in labelled[routed[0]])
        return all(
            _elements(x) < _elements(routed[0]) and (not contracts or not set(rows).isdisjoint(labels))
            for x, labels in labelled.items()
            if x not in routed
        )

    def _spares_a_reduction(self, binding: Binding) -> bool:
        """Whether it reads rows that would otherwise be reduced, and is a product or gives fewer elements."""
        if not isinstance(call := binding.value, Call):
            return False
        if call.op is expert_matmul:
            return self.reads_own_rows(binding)
        routed = [] if _is_lookup(call) else [x for x in _tensors(call) if x in self.routings]
        return any(_elements(binding.var) < _elements(x) for x in routed)

    def reads_own_rows(self, product_binding: Binding) -> bool:
        """Whether the rows of an `expert_matmul` have been routed as it routes them."""
        call = cast(Call, product_binding.value)
        x, picks = call.args[0], dims_of(call.args[2])
        is_aligned = all(map(same_size, dims_of(x), picks))
        return is_aligned and self.routings.get(x) == self.routings[product_binding.var]


def _tensors(call: Call) -> list[Expr]:
    fields = (field for arg in call.args for field in (arg.fields if isinstance(arg, Tuple) else [arg]))
    return [field for field in fields if tensor_of(field.struct_info)]


def _elements(x: Expr) -> int:
    return sum(typical_elements(each.tensor) for each in sharded_types(x.struct_info))


def _sums_up(binding: Binding) -> bool:
    """Whether it adds up the experts of each token, which a partial sum passes through."""
    call = binding.value
    is_linear = isinstance(call, Call) and getattr(call.op, "linear", None) == "jointly"
    return is_linear and _elements(binding.var) < _elements(cast(Call, call).args[0])


class ExpertRows:
    """Partitions the calls of those chains. Each result is an ordinary partial sum, for any other reader."""

    def __init__(self, module: IRModule, bindings: Sequence[Binding], calls: CallPartitioner) -> None:
        self._module, self._calls, self._chains = module, calls, _Chains(module, bindings)
        self._local_indices: dict[LocalTensor, Expr] = {}
        """For each tensor whose rows are whole on their experts' devices: the local index of each expert."""

    def takes(self, binding: Binding) -> bool:
        return binding in self._chains.bindings and isinstance(binding.value, Call)

    def partition(self, binding: Binding, operands: tuple[LocalTree, ...]) -> "LocalTree | None":
        """None if the shardings do not allow it, and the call must be partitioned as any other."""
        call = cast(Call, binding.value)
        if _is_lookup(call):
            return self._lookup(binding, cast(tuple[LocalTensor, ...], operands))
        owned = [x for x in flatten(operands, LocalTensor) if x in self._local_indices]
        if not owned or len({x.type.partial for x in owned}) > 1:
            return None
        return operands[0] if call.op is redistribute else self._row_by_row(binding, operands, owned)

    def _lookup(self, binding: Binding, operands: tuple[LocalTensor, ...]) -> LocalTensor:
        x, (table, indices), calls, strategy = operands[0], operands[-2:], self._calls, None
        axes, call = table.type.sharding[0], cast(Call, binding.value)
        if call.op is take and not any(table.type.sharding):  # a small one, such as the experts' biases
            factors = cast(Factors, factors_of(self._module, call, call.struct_info))
            rows = self._chains.row_shardings[self._chains.routings[binding.var]]
            pairs = zip(factors.operands[1], rows, strict=True)
            strategy = Strategy(calls.mesh, factors, {label: each for label, each in pairs if each})
        if x is not table and x in self._local_indices and x.type.partial == axes:
            operands = (_as_whole(x), *operands[1:]) if self._chains.reads_own_rows(binding) else operands
        result = cast(LocalTensor, calls.partition(binding, operands, strategy))
        if axes and result.type.partial == axes:
            picks = result.type.sharding[: len(indices.type.sharding)]
            shard = calls.emitter.reshard(indices, picks, Cause(binding, "the experts stay where they are"))
            self._local_indices[result] = local_indices.call(shard, table.type.dims[0], calls.mesh, axes)
        return result

    def _row_by_row(
        self, binding: Binding, operands: tuple[LocalTree, ...], owned: Sequence[LocalTensor]
    ) -> "LocalTree | None":
        first, tensors, stated = owned[0], list(flatten(operands, LocalTensor)), binding.var.struct_info
        factors = factors_of(self._module, cast(Call, binding.value), stated)
        if factors is None or factors.reduction not in (None, "sum"):
            return None
        labelled = dict(zip(tensors, factors.operands, strict=True))
        pairs = zip(labelled[first], first.type.sharding, strict=True)
        strategy = Strategy(self._calls.mesh, factors, {label: axes for label, axes in pairs if axes})
        if None in strategy.factor_axes or any(
            x.type.sharding != strategy.sharding(labelled[x]) for x in owned
        ):
            return None
        if strategy.needs_rule or not strategy.is_valid([*(x.type for x in tensors), *sharded_types(stated)]):
            return None
        whole = map_tree(operands, LocalTensor, lambda x: _as_whole(x) if x in owned else x)
        computed = self._calls.partition(binding, whole, strategy)
        row_dims = iter(self._row_dims(binding))
        return cast(
            LocalTree, map_tree(computed, LocalTensor, lambda x: self._own_rows(x, first, next(row_dims)))
        )

    def _row_dims(self, binding: Binding) -> Iterator[int]:
        routing = self._chains.routings[binding.var]
        return (routing.row_dims(x.dims) or 0 for x in sharded_types(binding.var.struct_info))

    def _own_rows(self, x: LocalTensor, like: LocalTensor, row_dims: int) -> LocalTensor:
        """`x` as a partial sum, with zeros for the rows that this device does not have of `like`."""
        dims, indices = dims_of(x.shard), self._local_indices[like]
        shard = where_own(x.shard, [R.reshape(indices, dims[:row_dims])], len(dims) - row_dims)
        if x.type.partial:  # and so its rows are no longer whole
            partial = replace(x.type, partial=tuple(sorted((*x.type.partial, *like.type.partial))))
        else:
            partial = x.type.disjoint_along(like.type.partial)
        shard = self._calls.builder.emit(in_dtypes_of(partial.widened, shard), f"{x.name}_partial")
        result = LocalTensor(x.name, partial, shard, like.reduction_cause)
        if not x.type.partial:
            self._local_indices[result] = indices
        return result


def _as_whole(x: LocalTensor) -> LocalTensor:
    whole = ShardedType(x.type.tensor, x.type.sharding)
    return LocalTensor(x.name, whole, in_dtypes_of(whole.tensor, x.shard))
