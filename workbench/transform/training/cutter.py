"""Rewriting each binding for one microbatch, given the dimensions that `batch_factor` has found.

A value that reduces the batch, such as the loss, becomes one whose *mean* over the microbatches is the
original. A value that is the same in every microbatch is its own mean, so affine arithmetic on the two kinds
needs no change. What needs the whole batch but no weight, such as a count of labels, is computed ahead.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from workbench.analysis import nested_bindings, structural_key, uses
from workbench.analysis.usage import child_scopes
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.builder.substitution import Substitution
from workbench.errors import WorkbenchError
from workbench.ir import (
    BaseFunc,
    Binding,
    Call,
    Constant,
    DeviceMesh,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    Origin,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    Var,
)
from workbench.ir.relations import contradiction, defined_symbols, sizes_of
from workbench.ops import Operator
from workbench.ops.gradients import dims_of, scalar
from workbench.ops.microbatches import INDEX
from workbench.sharding.graph import Instance, ShardingEdge, TensorTree, nodes_in
from workbench.sharding.local_calls import local_call
from workbench.sharding.strategy import Strategy
from workbench.sharding.trees import tensors_in, with_tensors
from workbench.symbolic import Symbol
from workbench.transform.autodiff.activity import Activity
from workbench.transform.autodiff.residuals import operands
from workbench.transform.training.batch_factor import (
    BatchFactor,
    batch_dim,
    is_affine,
    nodes_of,
    operand_labels,
)
from workbench.transform.training.cuts import BatchDims, Cut, Microbatch
from workbench.transform.training.tensors import map_tensors, reshaped, with_dims


class NeedsWholeBatch(Exception):
    def __init__(self, reason: str, *, can_go_ahead: bool = False) -> None:
        self.reason, self.can_go_ahead = reason, can_go_ahead
        self.binding: Binding | None = None
        self.callee: str | None = None
        """A function whose inlining would let the binding be computed ahead."""

    def explained(self, count: int) -> WorkbenchError:
        where = f"`{self.binding.var.name}`" if self.binding else "the result"
        return WorkbenchError(
            f"{where} needs the whole batch, so {count} microbatches would change the result: {self.reason}. "
            "Use microbatches=1. If the batch is another parameter, name it with `batch=`.",
            self.binding.origin.location if self.binding else None,
        )


class Cutter:
    """Writes the microbatch's function, and a copy of each callee for each way that it is cut."""

    def __init__(self, module: IRModule, factor: BatchFactor, cut: Cut) -> None:
        self.original, self.factor, self.cut = module, factor, cut
        self.module, self.activity = ModuleBuilder(module), Activity(module)
        self.mesh = DeviceMesh((cut.count,), range(cut.count))
        self._copies: dict[Hashable, GlobalVar] = {}
        self._names = NameSupply()
        for name in module:
            self._names.take(name)

    def microbatch(self) -> Microbatch:
        root = self.factor.root
        body = _EntryCutter(self, root)
        self.module.functions[root.name] = body.function()
        results = nodes_of(root, root.function.body.body)
        dims = list(map(batch_dim, results))
        is_mean = [node in self.factor.partial for node in results]
        return Microbatch(self.module.finish(), root.function, body.inputs, dims, is_mean, self.cut)

    def add_function(self, name: str, function: BaseFunc) -> GlobalVar:
        return self.module.declare(self._names.take(name), function)

    def callee(self, instance: Instance) -> GlobalVar:
        if (key := self._key(instance)) not in self._copies:
            body, name = _BodyCutter(self, instance), self._names.take(f"{instance.name}_microbatch")
            if self.activity.is_recursive(instance.name):
                self._copies[key] = self.module.declare(name, body.signature())
            try:
                function = body.function()
            except NeedsWholeBatch:
                self._copies.pop(key, None)
                self.module.declared.pop(name, None)
                raise
            if key not in self._copies and function.params[0] not in uses(function.body):
                function = replace(function, params=function.params[1:])
            if structural_key(function) == structural_key(instance.function):  # its sizes are symbols
                name = instance.name
            else:
                self.module.add(name, function)
            self.module.declared.pop(name, None)
            self._copies[key] = self.module.global_var(name)
        return self._copies[key]

    def _key(self, instance: Instance) -> Hashable:
        if self.activity.is_recursive(instance.name):
            return instance
        factor = self.factor
        kinds = tuple((batch_dim(x), x in factor.weighted, x in factor.partial) for x in instance.tensors)
        return instance.name, kinds, tuple(self._key(each) for each in instance.callees.values())


class _BodyCutter(Substitution):
    """One function. A symbol that was the size of the batch becomes that of the microbatch."""

    def __init__(self, cutter: Cutter, instance: Instance) -> None:
        function, self.instance = instance.function, instance
        self._cutter, self._factor = cutter, cutter.factor
        defined = {symbol for param in function.params for symbol in defined_symbols(param.struct_info)}
        symbols = self._cut_symbols(function.params)
        for cast in (each.var for each in nested_bindings(function) if isinstance(each, MatchCast)):
            symbols |= self._cut_symbols([cast]) - defined
            defined.update(defined_symbols(cast.struct_info))
        self._sizes = {symbol: symbol * cutter.cut.count for symbol in symbols}
        super().__init__(self._sizes)
        self.cut = replace(cutter.cut, groups=self.size(cutter.cut.groups))
        header = Header(is_pure=function.is_pure, attrs=function.attrs.without("global_symbol"))
        self.builder = FunctionBuilder(cutter.module, header, strict=False)
        self.index = self.builder.add_param("microbatch_index", INDEX)

    def _cut_symbols(self, variables: Sequence[Var]) -> set[Symbol]:
        nodes = nodes_in(tuple(self.instance.trees[var] for var in variables))
        sizes = (
            (x.global_type.dims or ())[dim]
            for x in nodes
            if (dim := batch_dim(x)) is not None and x.global_type.dims
        )
        return {size for size in sizes if isinstance(size, Symbol)}

    def signature(self) -> FuncStructInfo:
        function, instance = self.instance.function, self.instance
        params = [self.local_type(x.struct_info, _dims(instance.trees[x])) for x in function.params]
        returns = self.local_type(function.ret_struct_info, _dims(instance.signature.result))
        return FuncStructInfo([INDEX, *params], returns, function.is_pure)

    def function(self) -> Function:
        function, builder = self.instance.function, self.builder
        for param, stated in zip(function.params, (self.signature().params or ())[1:], strict=True):
            self.values[param] = builder.adopt_param(builder.new_var(param.name, stated))
        builder.set_result(self._scope(function.body, _dims(self.instance.signature.result)))
        return builder.finish()

    def local_type(self, whole: StructInfo, dims: BatchDims) -> StructInfo:
        def local(tensor: StructInfo, dim: int | None) -> StructInfo:
            sizes = sizes_of(tensor)
            return (
                tensor if dim is None or sizes is None else with_dims(tensor, self.cut.local_dims(sizes, dim))
            )

        whole = self.struct_info(whole)
        return with_tensors(whole, map(local, tensors_in(whole), dims))

    # Operands

    def _conformed(self, value: Expr, given: BatchDims, wanted: BatchDims) -> Expr:
        """`value`, whose tensors are cut along `given`, with them cut along `wanted`."""
        if list(given) == list(wanted):
            return value
        pairs = zip(given, wanted, strict=False)

        def conform(tensor: Expr) -> Expr:
            has, wants = next(pairs)
            if has == wants:
                return tensor
            if has is not None or wants is None:
                raise NeedsWholeBatch("it pairs each sample with the others")
            return self._slice(tensor, wants)

        return map_tensors(self.builder.atom(value), conform)

    def _operand(self, expr: Expr, wanted: BatchDims) -> Expr:
        given = list(map(batch_dim, nodes_of(self.instance, expr)))
        return self._conformed(self.expr(expr), given, wanted)

    def _slice(self, whole: Expr, dim: int) -> Expr:
        if not isinstance(self.cut.groups, int) and self.instance is not self._factor.root:
            raise NeedsWholeBatch("it depends on a sample's position in the batch", can_go_ahead=True)
        dims = dims_of(whole)
        stacked = self.cut.stacked_dims(dims, dim)
        if isinstance(whole, Constant):
            parts = whole.data.reshape(stacked)
            first = parts.take([0], dim + 1)
            if (parts == first).all():
                return Constant.of(first.reshape(self.cut.local_dims(dims, dim)))
        return self.cut.picked(reshaped(whole, stacked), self.index, dims, dim)

    # Bindings

    def _scope(self, scope: SeqExpr, wanted: BatchDims) -> Expr:
        for binding in scope.bindings:
            self._binding(binding)
        return self._operand(scope.body, wanted)

    def _binding(self, binding: Binding) -> None:
        builder, var = self.builder, binding.var
        wanted = _dims(self.instance.trees[var])
        builder.origin = Origin.helping("training_step", binding.origin)
        try:
            value = builder.normalize(self._value(binding, wanted))
        except NeedsWholeBatch as problem:
            problem.binding = problem.binding or binding
            raise
        is_stated = isinstance(binding, MatchCast) or var.struct_info != binding.value.struct_info
        stated = self.local_type(var.struct_info, wanted) if is_stated else value.struct_info
        self.values[var] = builder.append(
            replace(binding, var=builder.new_var(var.name, stated), value=value)
        )

    def _value(self, binding: Binding, wanted: BatchDims) -> Expr:
        value, instance = binding.value, self.instance
        if isinstance(value, If):
            if self._is_partial(value.cond):
                raise NeedsWholeBatch("its condition reduces the batch")
            return If(self.expr(value.cond), *(self._branch(arm, wanted) for arm in child_scopes(value)))
        if isinstance(value, Function):
            raise NeedsWholeBatch("it is a local function that calls itself")
        if not isinstance(value, Call):
            return self._operand(value, wanted)
        if callee := instance.callees.get(binding):
            target, signature = self._cutter.callee(callee), callee.signature
            args = list(map(self._operand, value.args, map(_dims, signature.params)))
            takes_index = len(getattr(target.struct_info, "params", ())) > len(args)
            call = Call(target, (self.index, *args) if takes_index else tuple(args))
            return self._conformed(call, _dims(signature.result), wanted)
        if edge := instance.edges.get(binding):
            return self._operator_call(value, edge, wanted)
        if wanted:  # a mark or an annotation
            return replace(value, args=(self._operand(value.args[0], wanted),))
        if not any(batch_dim(node) is not None for node in nodes_of(instance, Tuple(value.args))):
            return self.expr(value)
        if isinstance(shape := value.struct_info, ShapeStructInfo) and shape.values is not None:
            return self.expr(ShapeExpr(shape.values))
        raise NeedsWholeBatch("it reads the shape of the batch", can_go_ahead=True)

    def _branch(self, arm: SeqExpr, wanted: BatchDims) -> SeqExpr:
        origin = self.builder.origin
        self.builder.begin_branch()
        try:
            result = self._scope(arm, wanted)
        except NeedsWholeBatch:
            self.builder.end_branch(Tuple(()))
            raise
        self.builder.origin = origin
        return self.builder.end_branch(result)

    def _is_partial(self, expr: Expr) -> bool:
        return not self._factor.partial.isdisjoint(nodes_of(self.instance, expr))

    def _operator_call(self, call: Call, edge: ShardingEdge, wanted: BatchDims) -> Expr:
        factors, factor = edge.factors, self._factor_of(call, edge)
        if factor is None:
            return self._conformed(self.expr(call), [None] * len(wanted), wanted)

        def cut_dims(labels: Sequence[Sequence[Hashable]]) -> list[int | None]:
            return [list(each).index(factor) if factor in each else None for each in labels]

        args, computed = (
            self._operand(Tuple(call.args), cut_dims(factors.operands)),
            cut_dims(factors.results),
        )
        assert isinstance(args, Tuple)
        stated, cutter = self.local_type(call.struct_info, computed), self._cutter
        strategy = Strategy(cutter.mesh, factors, {factor: (0,)})
        local: Expr = local_call(
            cutter.original, cutter.add_function, self._on_whole_batch(call), args, strategy, stated
        )
        # `squeeze` also drops a microbatch of one sample.
        if contradiction(stated, self.builder.normalize(local).struct_info):
            local = reshaped(local, sizes_of(stated) or ())
        if factors.is_reduced(factor) and factors.reduction == "sum":
            local = map_tensors(local, lambda part: part * scalar(self.cut.count, part))
        return self._conformed(local, computed, wanted)

    def _on_whole_batch(self, call: Call) -> Call:
        """The call in this function's symbols, on stand-ins for its whole operands."""
        stand_ins = {var: Var(var.name, self.struct_info(var.struct_info)) for var in operands(call)}
        whole = Substitution({**self._sizes, **stand_ins}).expr(call)
        assert isinstance(whole, Call)
        return whole

    def _factor_of(self, call: Call, edge: ShardingEdge) -> Hashable:
        """The factor along which the call is cut. None if it is computed whole."""
        factors, labels = edge.factors, operand_labels(edge)
        name = repr(call.op) if isinstance(call.op, Operator) else "a packed function"
        is_weighted = not self._factor.weighted.isdisjoint(edge.operands)

        def is_plain(label: Hashable) -> bool:
            ruled = (*factors.needs_rule, *factors.major_of, *factors.major_of.values())
            return label is not None and label not in ruled

        if self._is_partial(Tuple(call.args)):
            if labels or any(batch_dim(x) is not None for x in edge.results):
                raise NeedsWholeBatch(f"{name} gives each sample a statistic of the batch")
            if not isinstance(call.op, Operator) or not is_affine(call, self._is_partial):
                raise NeedsWholeBatch(f"{name} is not linear in its operand, which reduces the batch")
        if not labels:
            results = zip(edge.results, factors.results, strict=True)
            asked = (each[dim] for x, each in results if (dim := batch_dim(x)) is not None)
            return next((x for x in asked if is_plain(x) and not factors.is_reduced(x)), None)
        if len(labels) > 1 or not is_plain(factor := labels[0]):
            raise NeedsWholeBatch(f"{name} mixes the samples", can_go_ahead=not is_weighted)
        is_gone = not any(factor in each for each in factors.results)
        adds_up = is_weighted and is_gone and factors.reduction in ("sum", "avg")
        if factors.is_reduced(factor) and not adds_up:
            raise NeedsWholeBatch(f"{name} reduces the batch", can_go_ahead=not is_weighted)
        return factor


class _EntryCutter(_BodyCutter):
    """The function itself. It picks its microbatch from each input just before the first use."""

    def __init__(self, cutter: Cutter, instance: Instance) -> None:
        super().__init__(cutter, instance)
        self.inputs: list[tuple[Var, BatchDims]] = []
        self._stacks: dict[Var, Var] = {}

    def function(self) -> Function:
        function, builder = self.instance.function, self.builder
        for param in function.params:
            self._add_input(param)
        for binding in function.body.bindings:
            self._pick(binding.value, binding.origin)
            try:
                self._binding(binding)
            except NeedsWholeBatch as problem:
                read = nodes_of(self.instance, Tuple(tuple(operands(binding.value))))
                if self._factor.weighted.isdisjoint(read):
                    self._add_input(binding.var)
                    continue
                callee = self.instance.callees.get(binding)
                if problem.can_go_ahead and callee and not self._cutter.activity.is_recursive(callee.name):
                    problem.callee = callee.name
                raise
        self._pick(function.body.body, builder.origin)
        builder.set_result(self.expr(function.body.body))
        return builder.finish()

    def _add_input(self, var: Var) -> None:
        dims, whole = _dims(self.instance.trees[var]), self.struct_info(var.struct_info)
        self.inputs.append((var, dims))
        if all(dim is None for dim in dims):
            self.values[var] = self.builder.adopt_param(self.builder.new_var(var.name, whole))
            return
        stacks = (
            x if dim is None else with_dims(x, self.cut.stacked_dims(sizes_of(x) or (), dim))
            for x, dim in zip(tensors_in(whole), dims, strict=True)
        )
        self._stacks[var] = self.builder.add_param(f"stacked_{var.name}", with_tensors(whole, stacks))

    def _pick(self, value: Expr, origin: Origin) -> None:
        self.builder.origin = Origin.helping("training_step", origin)
        for var in operands(value):
            if var in self._stacks:
                self.values[var] = self.builder.emit(self._picked(var, self._stacks.pop(var)), var.name)

    def _picked(self, var: Var, stacks: Var) -> Expr:
        whole = zip(
            tensors_in(self.struct_info(var.struct_info)), _dims(self.instance.trees[var]), strict=True
        )

        def picked(stack: Expr) -> Expr:
            tensor, dim = next(whole)
            return stack if dim is None else self.cut.picked(stack, self.index, sizes_of(tensor) or (), dim)

        return map_tensors(stacks, picked)


def _dims(tree: TensorTree) -> list[int | None]:
    return list(map(batch_dim, nodes_in(tree)))
