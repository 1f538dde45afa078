"""The `main` of a training step: what comes before the loop over microbatches, and the updates after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis import uses
from workbench.analysis.donation import DONATE
from workbench.analysis.training import OPTIMIZER, PARAMETER_ROLES, Role
from workbench.builder import FunctionBuilder, Header, Rewriter
from workbench.builder.substitution import Copier, Substitution
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    MatchCast,
    Origin,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.dtypes import widened_dtype
from workbench.ir.relations import defined_symbols
from workbench.ops.gradients import R, cast, cast_like, dims_of, dtype_of, fields_of, scalar
from workbench.ops.microbatches import call_microbatched
from workbench.sharding.reduce_dtypes import REDUCE_DTYPE
from workbench.symbolic import Symbol
from workbench.transform.autodiff.assembly import assembled, needed, with_own_origins
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.training import loss_scaling
from workbench.transform.training.microbatching import BatchDims, Cut, Microbatch
from workbench.transform.training.optimizers import Optimizer
from workbench.transform.training.request import is_float_tensor
from workbench.transform.training.tensors import map_tensors, reshaped, with_dtype
from workbench.transform.training.zero import Zero

_COUNTER = TensorStructInfo((), "int32")


@dataclass(frozen=True, slots=True)
class StepOptions:
    optimizer: Optimizer
    learning_rate: float | None
    """None makes it a parameter."""
    clip_norm: float | None
    reduce_dtype: str | None


@dataclass(frozen=True, slots=True)
class Backpropagation:
    module: IRModule
    """What `function` calls."""
    function: Function
    """It returns the loss, the gradients of `weights`, and the other results that are wanted."""
    weights: Sequence[str]
    """Those that the loss depends on. As in PyTorch, the others do not even decay."""


def step_module(
    given: Function,
    roles: Mapping[str, Role],
    part: Microbatch,
    passes: Backpropagation,
    options: StepOptions,
    zero: Zero | None,
    loss_scale: float | str | None,
) -> IRModule:
    """`given` is the user's function, whose parameters have these `roles`."""
    writer = _MainWriter(part, passes, options, zero)
    writer.add_parameters(given, roles, is_dynamic=loss_scale == "dynamic")
    return writer.finish(given, writer.results(loss_scale))


class _MainWriter:
    def __init__(
        self, part: Microbatch, passes: Backpropagation, options: StepOptions, zero: Zero | None
    ) -> None:
        self._part, self._passes, self._options, self._zero = part, passes, options, zero
        self._functions = Rewriter(passes.module)
        self._builder = FunctionBuilder(self._functions.module, Header(is_pure=False), strict=False)
        loss = part.whole.body.bindings[-1].origin
        self._builder.origin = Origin(loss.location, "training_step")
        self._roles: dict[Var, Role] = {}
        self._params: dict[str, Var] = {}
        """Those of the user's function."""
        self._state: dict[str, list[Var]] = {}
        """For each trainable weight."""
        self._counters: dict[str, Var] = {}
        self._updates: dict[object, Expr] = {}

    # The signature

    def add_parameters(self, given: Function, roles: Mapping[str, Role], *, is_dynamic: bool) -> None:
        for param in given.params:
            is_weight, stated = roles[param.name] == "weights", param.struct_info
            master = with_dtype(stated, widened_dtype(dtype_of(param))) if is_weight else stated
            self._params[param.name] = self._add(param.name, master, roles[param.name])
        weights = [self._params[name] for name in roles if roles[name] == "weights"]
        self._dtype = "float64" if any(dtype_of(x) == "float64" for x in weights) else "float32"
        optimizer = self._options.optimizer
        for weight in weights:
            names = (f"{weight.name}_{slot}" for slot in optimizer.slots)
            self._state[weight.name] = [self._add(name, weight.struct_info, "state") for name in names]
        for name in (*["step_count"] * optimizer.counts_steps, *loss_scaling.STATE * is_dynamic):
            self._counters[name] = self._add(name, _COUNTER, "state")
        if (rate := self._options.learning_rate) is None:
            self._rate = cast(
                self._add("learning_rate", TensorStructInfo((), "float32"), "frozen"), self._dtype
            )
        else:
            self._rate = self._number(rate)

    def _add(self, name: str, struct_info: StructInfo, role: Role) -> Var:
        param = self._builder.add_param(name, struct_info)
        self._roles[param] = role
        return param

    def _number(self, value: float) -> Expr:
        return scalar(value, Var("", TensorStructInfo((), self._dtype)))

    def finish(self, given: Function, results: Sequence[Expr]) -> IRModule:
        builder, roles = self._builder, self._roles
        result = builder.atom(Tuple(tuple(results)))
        builder.settle_names()
        attrs = given.attrs.without("num_input").updated(
            {
                "global_symbol": "main",
                PARAMETER_ROLES: {
                    role: [at for at, each in enumerate(roles.values()) if each == role]
                    for role in roles.values()
                },
                DONATE: [param.name for param in roles if roles[param] in ("weights", "state")],
            }
        )
        if self._options.reduce_dtype:
            attrs = attrs.updated({REDUCE_DTYPE: self._options.reduce_dtype})
        bindings = with_own_origins(binding for binding, _ in builder.scope.entries)
        module, header = self._functions.module, Header(is_pure=given.is_pure, attrs=attrs)
        module.functions["main"] = assembled(module, header, builder.params, bindings, result)
        return without_unreachable(module.finish(), ["main"])

    # Before the loop

    def _stored(self, name: str) -> Expr:
        """A parameter in the layout that it comes in."""
        param, zero = self._params[name], self._zero
        role = self._roles[param]
        if zero is None or name not in zero.stored or (role == "frozen" and not self._is_split(name)):
            return param
        layouts = zero.stored if role == "batch" or self._is_split(name) else zero.used
        return self._builder.emit(zero.annotated(param, layouts[name]), f"stored_{name}")

    def _is_split(self, name: str) -> bool:
        """Whether ZeRO keeps this weight split between steps. A master weight is optimizer state."""
        param, stage = self._params[name], self._zero.stage if self._zero else 0
        if stage == 3:
            return is_float_tensor(param)
        return stage > 0 and self._roles[param] == "weights" and dtype_of(param) != self._model_dtypes[name]

    def _arguments(self) -> list[Expr]:
        builder, part, zero = self._builder, self._part, self._zero
        self._model_dtypes = {x.name: dtype_of(x) for x in part.whole.params if x.name in self._state}
        self._values = {name: self._stored(name) for name in self._params}
        copier = Copier(builder, {})
        for param in part.whole.params:
            value, name = self._values[param.name], param.name
            if name in self._state and dtype_of(value) != dtype_of(param):
                value = builder.emit(cast_like(value, param), f"cast_{name}")
                if zero and zero.stage in (1, 2):  # gathered once, and in 16 bits
                    value = builder.emit(zero.annotated(value, zero.used[name]), f"gathered_{name}")
            copier.values[param] = value
        for binding in self._computed_ahead():
            copier.binding(binding)
        cut, sizes = self._cut_by_its_size()
        return [self._stacked(copier.values[var], var.name, dims, cut, sizes) for var, dims in part.inputs]

    def _computed_ahead(self) -> list[Binding]:
        whole = self._part.whole
        wanted = Tuple(tuple(var for var, _ in self._part.inputs))
        given = {symbol for param in whole.params for symbol in defined_symbols(param.struct_info)}
        casts: set[Binding] = set()
        while True:  # a cast is needed if it defines a size that is
            found = needed(whole.body.bindings, wanted, casts.__contains__)
            symbols = {use for binding in found for use in uses(binding) if isinstance(use, Symbol)} - given
            if not symbols:
                return found
            for binding in whole.body.bindings:
                if isinstance(binding, MatchCast) and (
                    new := symbols & {*defined_symbols(binding.var.struct_info)}
                ):
                    casts.add(binding)
                    symbols -= new
                    given |= new
            given |= symbols

    def _cut_by_its_size(self) -> tuple[Cut, Substitution]:
        """A symbolic batch is restated as a multiple of the count, which a call then checks."""
        cut = self._part.cut
        if not isinstance(batch := cut.groups, Symbol):
            return cut, Substitution({})
        size = Symbol(f"{batch.name}_per_microbatch", batch.dtype)
        self._builder.match_cast(ShapeExpr([batch // cut.count]), ShapeStructInfo([size]), "microbatch_size")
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

    # The loop, and after it

    def results(self, loss_scale: float | str | None) -> list[Expr]:
        builder, passes, count = self._builder, self._passes, self._part.cut.count
        args = self._arguments()
        if loss_scale == "dynamic":
            scale = builder.atom(loss_scaling.scale_of(self._counters[loss_scaling.STATE[0]], self._dtype))
        else:
            scale = self._number(float(loss_scale or 1))
        args += [] if loss_scale is None else [cast_like(scale, passes.function.params[-1])]
        first_other = 1 + len(passes.weights)
        others = range(first_other, len(fields_of(passes.function.body.body)))
        function = self._functions.add_function("microbatch", passes.function)
        totals = builder.emit(call_microbatched.call(function, Tuple(tuple(args)), count, others), "totals")
        loss = TupleGetItem(totals, 0)
        mean = builder.emit(loss if count == 1 else loss / scalar(count, loss), "mean_loss")
        gradients = {name: self._gradient(totals, at, name) for at, name in enumerate(passes.weights, 1)}
        if isinstance(scale, Constant):
            unscale = self._number(1 / (count * float(loss_scale or 1)))
        else:
            unscale = builder.atom(self._number(1 / count) / scale)
        updated = self._updated(gradients, unscale, is_dynamic=loss_scale == "dynamic")
        return [
            mean,
            *updated,
            *(self._other(TupleGetItem(totals, at), at - len(passes.weights)) for at in others),
        ]

    def _gradient(self, totals: Var, position: int, name: str) -> Expr:
        total: Expr = TupleGetItem(totals, position)
        if self._zero and self._zero.stage == 1:  # or the split would reach into the loop, as in stage 2
            total = self._zero.annotated(total, self._zero.used[name])
        return self._builder.emit(self._as_state(total, name), f"gradient_{name}")

    def _as_state(self, value: Expr, name: str) -> Expr:
        zero = self._zero
        return (
            value if zero is None else zero.annotated(value, (zero.stored if zero.stage else zero.used)[name])
        )

    def _other(self, stack: Expr, position: int) -> Expr:
        """A further result, from its values for all of the microbatches."""
        part = self._part
        if (dim := part.result_dims[position]) is not None:
            return part.cut.joined(stack, dims_of(fields_of(part.whole.body.body)[position]), dim)
        return (
            R.mean(stack, [0])
            if part.is_mean[position]
            else R.take(stack, scalar(0, Var("", _COUNTER)), axis=0)
        )

    def _updated(self, gradients: Mapping[str, Expr], factor: Expr, *, is_dynamic: bool) -> list[Expr]:
        """The new weights and the new state. The gradients have yet to be multiplied by `factor`."""
        builder, options, counters = self._builder, self._options, self._counters
        scalars: dict[str, Expr] = {}
        new_counters: dict[str, Expr] = {}
        if is_dynamic or options.clip_norm:
            norm = builder.emit(self._norm(list(gradients.values()), factor), "norm_of_gradients")
        if options.clip_norm:
            shrunk = self._number(options.clip_norm) / (norm + self._number(1e-6))
            factor = factor * R.minimum(shrunk, self._number(1))
        if is_dynamic:
            scalars["is_finite"] = is_finite = builder.emit(R.isfinite(norm), "is_finite")
            state = loss_scaling.next_state(*(counters[name] for name in loss_scaling.STATE), is_finite)
            new_counters |= zip(loss_scaling.STATE, state, strict=True)
        steps = None
        if (taken := counters.get("step_count")) is not None:
            steps = builder.atom(taken + scalar(1, taken))
            new_counters["step_count"] = R.where(is_finite, steps, taken) if is_dynamic else steps
        if not isinstance(factor, Constant) or factor.data != 1:
            scalars["factor"] = factor
        scalars |= options.optimizer.scalars(self._rate, steps)
        scalars = {name: builder.atom(value) for name, value in scalars.items()}
        results = [
            self._update(name, gradients[name], scalars)
            if name in gradients
            else [self._values[name], *state]
            for name, state in self._state.items()
        ]
        weights, state = [each[0] for each in results], [x for each in results for x in each[1:]]
        return [*weights, *state, *(builder.emit(new_counters[name], f"new_{name}") for name in counters)]

    def _norm(self, gradients: Sequence[Expr], factor: Expr) -> Expr:
        """Of all the gradients as one vector."""
        total: Expr | None = None
        for gradient in gradients:
            unscaled = cast_like(gradient, factor) * factor
            squares = R.sum(unscaled * unscaled)
            total = self._builder.atom(squares if total is None else total + squares)
        return R.sqrt(total)

    def _update(self, name: str, gradient: Expr, scalars: Mapping[str, Expr]) -> list[Expr]:
        builder, zero = self._builder, self._zero
        weight, state = self._values[name], self._state[name]
        is_sliced = zero is not None and zero.stage > 0 and not self._is_split(name)
        given = [self._as_state(weight, name) if is_sliced else weight, gradient]
        given += [self._as_state(each, name) for each in state]
        given += [value for value in scalars.values() if not isinstance(value, Constant)]
        if (key := (weight.struct_info, gradient.struct_info)) not in self._updates:
            update = _update_function(self._functions, self._options.optimizer, weight, gradient, scalars)
            self._updates[key] = self._functions.add_function(
                f"{self._options.optimizer.name}_update", update
            )
        new_weight, *new_state = fields_of(
            builder.emit(Call(self._updates[key], tuple(given)), f"update_{name}")
        )
        if zero and is_sliced:
            new_weight = zero.annotated(new_weight, zero.used[name])
        olds = (self._params[name], *state)
        return [
            builder.emit(new, f"new_{old.name}")
            for old, new in zip(olds, (new_weight, *new_state), strict=True)
        ]


def _update_function(
    functions: Rewriter, optimizer: Optimizer, like: Expr, gradient: Expr, scalars: Mapping[str, Expr]
) -> Function:
    """It takes a weight, its gradient, its state, and those of the `scalars` that are not constants."""
    builder = FunctionBuilder(
        functions.module, Header(attrs=Attrs({OPTIMIZER: optimizer.name})), strict=False
    )
    builder.origin = Origin(pass_name="training_step")
    weight, grad = (
        builder.add_param("weight", like.struct_info),
        builder.add_param("grad", gradient.struct_info),
    )
    state = [builder.add_param(slot, like.struct_info) for slot in optimizer.slots]
    known = {
        k: x if isinstance(x, Constant) else builder.add_param(k, x.struct_info) for k, x in scalars.items()
    }
    is_finite = known.pop("is_finite", None)
    known = {name: cast_like(value, weight) for name, value in known.items()}
    unscaled = cast_like(grad, weight) * known["factor"] if "factor" in known else cast_like(grad, weight)
    results = optimizer.update(weight, unscaled, state, known)
    if is_finite is not None:
        results = [R.where(is_finite, new, old) for new, old in zip(results, (weight, *state), strict=True)]
    result = builder.atom(Tuple(tuple(results)))
    bindings = with_own_origins(binding for binding, _ in builder.scope.entries)
    return assembled(functions.module, builder.header, builder.params, bindings, result)
