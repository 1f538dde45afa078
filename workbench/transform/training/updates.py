"""The end of a training step: unscaling and clipping the gradients, and updating each weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from workbench.analysis.training import OPTIMIZER
from workbench.builder import FunctionBuilder, Header, ModuleBuilder, Rewriter
from workbench.ir import (
    Attrs,
    Call,
    Constant,
    Expr,
    Function,
    Origin,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
)
from workbench.ops.gradients import R, cast, cast_like, dtype_of, fields_of, scalar
from workbench.transform.autodiff.assembly import assembled, with_own_origins
from workbench.transform.training import loss_scaling
from workbench.transform.training.optimizers import Optimizer
from workbench.transform.training.zero import Zero

STEP_COUNT = "step_count"


@dataclass(frozen=True, slots=True)
class StepOptions:
    optimizer: Optimizer
    learning_rate: float | None
    """None makes it a parameter."""
    clip_norm: float | None
    reduce_dtype: str | None
    loss_scale: float | Literal["dynamic"] | None = None
    zero: Zero | None = None


class Updater:
    """Adds the optimizer's parameters to a step's `builder`, and later the bindings of their new values."""

    def __init__(
        self, builder: FunctionBuilder, functions: Rewriter, weights: Sequence[Var], options: StepOptions
    ) -> None:
        self._builder, self._functions, self._options = builder, functions, options
        self._dtype = "float64" if any(dtype_of(x) == "float64" for x in weights) else "float32"
        self._updates: dict[tuple[StructInfo, StructInfo], Expr] = {}
        optimizer, self._is_dynamic = options.optimizer, options.loss_scale == "dynamic"
        self._slots = {
            x.name: [builder.add_param(f"{x.name}_{slot}", x.struct_info) for slot in optimizer.slots]
            for x in weights
        }
        counters = *[STEP_COUNT] * optimizer.counts_steps, *loss_scaling.STATE * self._is_dynamic
        self._counters = {name: builder.add_param(name, TensorStructInfo((), "int32")) for name in counters}
        self.state = [*(x for slots in self._slots.values() for x in slots), *self._counters.values()]
        if (rate := options.learning_rate) is None:
            self._rate = cast(
                builder.add_param("learning_rate", TensorStructInfo((), "float32")), self._dtype
            )
        else:
            self._rate = self._number(rate)
        if options.loss_scale == "dynamic":
            self.loss_scale = loss_scaling.scale_of(self._counters[loss_scaling.STATE[0]], self._dtype)
        else:
            self.loss_scale = self._number(options.loss_scale or 1)

    def _number(self, value: float) -> Constant:
        return Constant.of(np.array(value, self._dtype))

    def updated(self, weights: Mapping[str, Expr], sums: Mapping[str, Expr], count: int) -> list[Expr]:
        """The new weights, and then the new `state`, from the gradients' `sums` over `count` microbatches."""
        builder, counters = self._builder, self._counters
        scalars = self._gradient_scalars(list(sums.values()), count)
        new: dict[str, Expr] = {}
        steps = None
        if STEP_COUNT in counters:
            new[STEP_COUNT] = steps = counters[STEP_COUNT] + scalar(1, counters[STEP_COUNT])
        if self._is_dynamic:
            is_finite, state = scalars["is_finite"], (counters[name] for name in loss_scaling.STATE)
            new = {name: R.where(is_finite, value, counters[name]) for name, value in new.items()}
            new |= zip(loss_scaling.STATE, loss_scaling.next_state(is_finite, *state), strict=True)
        scalars |= self._options.optimizer.scalars(self._rate, steps)
        scalars = {name: builder.atom(value) for name, value in scalars.items()}
        results = [
            self._update(name, weight, sums[name], scalars) if name in sums else [weight, *self._slots[name]]
            for name, weight in weights.items()
        ]
        slots = (x for each in results for x in each[1:])
        return [*(each[0] for each in results), *slots, *(builder.emit(new[x], f"new_{x}") for x in counters)]

    def _gradient_scalars(self, sums: Sequence[Expr], count: int) -> dict[str, Expr]:
        """The `factor` that makes gradients of the sums, unless it is one, and whether they are finite."""
        clip_norm, scale, found = self._options.clip_norm, self.loss_scale, dict[str, Expr]()
        if isinstance(scale, Constant):
            factor: Expr = self._number(1 / (count * float(scale.data)))
        else:
            factor = self._number(1 / count) / scale
        if clip_norm or self._is_dynamic:
            norm = self._builder.emit(self._norm(sums, factor), "norm_of_gradients")
            found |= {"is_finite": R.isfinite(norm)} if self._is_dynamic else {}
            if clip_norm:
                factor *= R.minimum(self._number(clip_norm) / (norm + self._number(1e-6)), self._number(1))
        return found if isinstance(factor, Constant) and factor.data == 1 else found | {"factor": factor}

    def _norm(self, sums: Sequence[Expr], factor: Expr) -> Expr:
        """Of all the gradients as one vector."""
        gradients = (cast_like(each, factor) * factor for each in sums)
        squares = (R.sum(gradient * gradient) for gradient in gradients)
        return R.sqrt(reduce(lambda total, term: self._builder.atom(total + term), squares))

    def _update(self, name: str, weight: Expr, gradient: Expr, scalars: Mapping[str, Expr]) -> list[Expr]:
        builder, zero, optimizer = self._builder, self._options.zero, self._options.optimizer
        if (types := (weight.struct_info, gradient.struct_info)) not in self._updates:
            function = _update_function(self._functions.module, optimizer, *types, scalars)
            self._updates[types] = self._functions.add_function(f"{optimizer.name}_update", function)
        given: list[Expr] = [weight, gradient, *self._slots[name]]
        if zero:  # In stage 1 a split that came first would reach into the loop, as it does in stage 2.
            given[1] = zero.as_used(gradient, name) if zero.stage == 1 else gradient
            given = [zero.as_state(each, name) for each in given]
        given += [value for value in scalars.values() if not isinstance(value, Constant)]
        results = fields_of(builder.emit(Call(self._updates[types], tuple(given)), f"update_{name}"))
        if zero:
            results[0] = zero.as_stored(results[0], name)
        names = name, *(slot.name for slot in self._slots[name])
        return [builder.emit(value, f"new_{each}") for each, value in zip(names, results, strict=True)]


def _update_function(
    module: ModuleBuilder,
    optimizer: Optimizer,
    like: StructInfo,
    sum_type: StructInfo,
    scalars: Mapping[str, Expr],
) -> Function:
    """It takes a weight, its gradient, its state, and those of the `scalars` that are not constants."""
    builder = FunctionBuilder(module, Header(attrs=Attrs({OPTIMIZER: optimizer.name})), strict=False)
    builder.origin = Origin(pass_name="training_step")
    weight = builder.add_param("weight", like)
    grad = cast_like(builder.add_param("grad", sum_type), weight)
    state = [builder.add_param(slot, like) for slot in optimizer.slots]
    known: dict[str, Expr] = {
        name: value if isinstance(value, Constant) else builder.add_param(name, value.struct_info)
        for name, value in scalars.items()
    }
    is_finite = known.pop("is_finite", None)
    known = {name: cast_like(value, weight) for name, value in known.items()}
    results = optimizer.update(weight, grad * known["factor"] if "factor" in known else grad, state, known)
    if is_finite is not None:
        results = [R.where(is_finite, new, old) for new, old in zip(results, (weight, *state), strict=True)]
    result = builder.atom(Tuple(tuple(results)))
    bindings = with_own_origins(binding for binding, _ in builder.scope.entries)
    return assembled(module, builder.header, builder.params, bindings, result)
