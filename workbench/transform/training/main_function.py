"""The `main` of a training step: its signature, and all up to the end of the loop over microbatches."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.analysis import uses
from workbench.analysis.donation import DONATE
from workbench.analysis.training import PARAMETER_ROLES, Role, roles_attribute
from workbench.builder import FunctionBuilder, Header, Rewriter
from workbench.builder.substitution import Copier, Substitution
from workbench.ir import (
    Binding,
    Constant,
    Expr,
    Function,
    IRModule,
    MatchCast,
    Origin,
    ShapeExpr,
    ShapeStructInfo,
    Tuple,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import widened_dtype
from workbench.ir.relations import defined_symbols, mentioned
from workbench.ir.struct_info import as_dims
from workbench.ops.gradients import R, cast_like, dims_of, dtype_of, fields_of, scalar
from workbench.ops.microbatches import call_microbatched
from workbench.sharding.reduce_dtypes import REDUCE_DTYPE
from workbench.symbolic import Symbol
from workbench.transform.autodiff.assembly import assembled, with_own_origins
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.training.backpropagation import Backpropagation
from workbench.transform.training.cuts import BatchDims, Cut, Microbatch
from workbench.transform.training.tensors import map_tensors, reshaped, with_dtype
from workbench.transform.training.updates import StepOptions, Updater


class MainWriter:
    def __init__(self, part: Microbatch, passes: Backpropagation, options: StepOptions) -> None:
        self._part, self._passes, self._options = part, passes, options
        self._functions = Rewriter(passes.module)
        self._builder = FunctionBuilder(self._functions.module, Header(is_pure=False), strict=False)
        at_loss = next((each.origin.location for each in reversed(part.whole.body.bindings)), None)
        self._builder.origin = Origin(at_loss, "training_step")

    def module(self, given: Function, roles: Mapping[str, Role]) -> IRModule:
        """`given` is the user's function, whose parameters have these `roles`."""
        builder, count = self._builder, self._part.cut.count
        params = {x.name: self._add_parameter(x, roles[x.name]) for x in given.params}
        weights = [param for name, param in params.items() if roles[name] == "weights"]
        updater = Updater(builder, self._functions, weights, self._options)
        stored = {name: self._stored(param) for name, param in params.items()}
        args = self._arguments(stored)
        if self._options.loss_scale is not None:
            args.append(cast_like(updater.loss_scale, self._passes.function.params[-1]))
        loss, sums, others = self._loop(args)
        mean = builder.emit(loss if count == 1 else loss / scalar(count, loss), "mean_loss")
        updated = updater.updated({x.name: stored[x.name] for x in weights}, sums, count)
        result = builder.atom(Tuple((mean, *updated, *others)))

        builder.settle_names()
        of_state: list[Role] = ["state"] * len(updater.state)
        attrs = {
            "global_symbol": "main",
            PARAMETER_ROLES: roles_attribute([*roles.values(), *of_state]),
            DONATE: [param.name for param in (*weights, *updater.state)],
            **({REDUCE_DTYPE: dtype} if (dtype := self._options.reduce_dtype) else {}),
        }
        header = Header(is_pure=given.is_pure, attrs=given.attrs.without("num_input").updated(attrs))
        module, bindings = self._functions.module, with_own_origins(x for x, _ in builder.scope.entries)
        module.functions["main"] = assembled(module, header, builder.params, bindings, result)
        return without_unreachable(module.finish(), ["main"])

    def _add_parameter(self, param: Var, role: Role) -> Var:
        """A weight of fewer than 32 bits becomes a master weight."""
        stated = param.struct_info
        stated = with_dtype(stated, widened_dtype(dtype_of(param))) if role == "weights" else stated
        return self._builder.add_param(param.name, stated)

    def _stored(self, param: Var) -> Expr:
        zero, name = self._options.zero, param.name
        if zero is None or not (name in zero.weights or name in zero.stored_split):
            return param
        return self._builder.emit(zero.as_stored(param, name), f"stored_{name}")

    def _arguments(self, stored: Mapping[str, Expr]) -> list[Expr]:
        builder, part, zero = self._builder, self._part, self._options.zero
        copier = Copier(builder, {})
        for param in part.whole.params:
            value, name = stored[param.name], param.name
            if tensor_of(param.struct_info) and value.struct_info.dtype != param.struct_info.dtype:
                value = builder.emit(cast_like(value, param), f"cast_{name}")
                if zero and zero.stage in (1, 2):  # gathered once, and in 16 bits
                    value = builder.emit(zero.as_used(value, name), f"gathered_{name}")
            copier.values[param] = value
        for binding in _computed_ahead(part):
            copier.binding(binding)
        cut, sizes = self._cut_by_its_size()
        return [self._stacked(copier.values[var], var.name, dims, cut, sizes) for var, dims in part.inputs]

    def _cut_by_its_size(self) -> tuple[Cut, Substitution]:
        """A symbolic batch is restated as a multiple of the count, which a call then checks."""
        cut = self._part.cut
        if not isinstance(batch := cut.groups, Symbol):
            return cut, Substitution({})
        size = Symbol(f"{batch.name}_per_microbatch", batch.dtype)
        shape = ShapeExpr(as_dims([batch // cut.count]))
        self._builder.match_cast(shape, ShapeStructInfo([size]), "microbatch_size")
        sizes = Substitution({batch: size * cut.count})
        return Cut(cut.count, sizes.size(batch)), sizes

    def _stacked(self, value: Expr, name: str, dims: BatchDims, cut: Cut, sizes: Substitution) -> Expr:
        if all(dim is None for dim in dims):
            return value
        if (stated := sizes.struct_info(value.struct_info)) != value.struct_info:
            value = self._builder.match_cast(value, stated, f"divisible_{name}")
        remaining = iter(dims)

        def stacked(x: Expr) -> Expr:
            dim = next(remaining)
            return x if dim is None else reshaped(x, cut.stacked_dims(dims_of(x), dim))

        return self._builder.emit(map_tensors(value, stacked), f"stacked_{name}")

    def _loop(self, args: Sequence[Expr]) -> tuple[Expr, dict[str, Expr], list[Expr]]:
        """The sum of the losses, that of each weight's gradients, and the other results."""
        passes, builder = self._passes, self._builder
        stacked = range(1 + len(passes.weights), len(fields_of(passes.function.body.body)))
        function = self._functions.add_function("microbatch", passes.function)
        loop = call_microbatched.call(function, Tuple(tuple(args)), self._part.cut.count, stacked)
        loss, *fields = fields_of(builder.emit(loop, "totals"))
        sums: dict[str, Expr] = {
            x: builder.emit(fields[at], f"gradient_{x}") for at, x in enumerate(passes.weights)
        }
        return loss, sums, [self._whole(stack, at) for at, stack in enumerate(fields[len(sums) :], 1)]

    def _whole(self, stack: Expr, position: int) -> Expr:
        """A result, from its values for all of the microbatches."""
        part = self._part
        if (dim := part.result_dims[position]) is not None:
            return part.cut.joined(stack, dims_of(fields_of(part.whole.body.body)[position]), dim)
        if part.is_mean[position]:
            return R.mean(stack, [0])
        return R.take(stack, Constant.of(np.zeros((), "int32")), axis=0)


def _computed_ahead(part: Microbatch) -> list[Binding]:
    """The bindings that the inputs of a microbatch need, with the casts that define their sizes."""
    whole = part.whole
    wanted: set[object] = {use for var, _ in part.inputs for use in (var, *mentioned(var.struct_info))}
    defined = {symbol for param in whole.params for symbol in defined_symbols(param.struct_info)}
    gives: dict[Binding, set[object]] = {}
    for binding in whole.body.bindings:
        symbols = (
            {*defined_symbols(binding.var.struct_info)} - defined if isinstance(binding, MatchCast) else set()
        )
        gives[binding] = {binding.var, *symbols}
        defined |= symbols
    found = []
    for binding in reversed(whole.body.bindings):
        if not gives[binding].isdisjoint(wanted):
            found.append(binding)
            wanted.update(uses(binding))
    return found[::-1]
