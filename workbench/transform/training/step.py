"""`wb.training_step`: from a function that returns a loss to one that also updates its weights.

def main(batch..., weights..., state...):
    stack the batch, and cast the master weights
    totals = R.call_microbatched(cls.microbatch, (...), microbatches=m)   # the loss and the gradients
    for each weight: cls.adam_update(weight, gradient, its state, ...)
    return loss, new weights..., new state...
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from workbench.analysis import FORCE_PURE, nested_bindings
from workbench.analysis.training import NUM_GRADIENTS, PARAMETER_ROLES, Role
from workbench.builder import Header, ModuleBuilder
from workbench.errors import WorkbenchError
from workbench.ir import (
    DeviceMesh,
    Function,
    IRModule,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import widened_dtype
from workbench.ir.struct_info import stated_dtype
from workbench.ops.collectives import REDUCE_DTYPES
from workbench.ops.gradients import R, cast, dtype_of, fields_of
from workbench.ops.placement import annotate_sharding
from workbench.transform.autodiff.activity import part_of
from workbench.transform.autodiff.assembly import assembled
from workbench.transform.autodiff.functions import Differentiator
from workbench.transform.autodiff.gradient import scalar_target
from workbench.transform.autodiff.preparation import prepared
from workbench.transform.autodiff.residuals import Recomputation
from workbench.transform.cleanup.dead_code import without_dead_code, without_unreachable
from workbench.transform.distributed.annotate_sharding import with_mesh
from workbench.transform.functions.arguments import relax_function
from workbench.transform.passes import Pass, PassContext
from workbench.transform.training.autocast import autocast
from workbench.transform.training.main_function import Backpropagation, StepOptions, step_module
from workbench.transform.training.microbatching import Microbatch, as_one_microbatch, microbatched
from workbench.transform.training.optimizers import non_negative, optimizer_named, require_number
from workbench.transform.training.recomputation import recompute_layers, recompute_scores
from workbench.transform.training.request import Names, is_float_tensor, roles_of
from workbench.transform.training.zero import (
    GradientAnnotator,
    WeightGatherer,
    Zero,
    without_annotations,
    zero_layouts,
)

_NARROW_DTYPES = ("bfloat16", "float16")


def training_step(
    mod: IRModule,
    *,
    trainable: Names,
    optimizer: Literal["adam", "adamw", "sgd"] = "adam",
    microbatches: int = 1,
    recompute: Literal["selective", "full"] | None = None,
    learning_rate: float | None = 1e-3,
    momentum: float = 0.0,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    compute_dtype: str | None = None,
    loss_scale: float | Literal["auto", "dynamic"] | None = "auto",
    reduce_dtype: str | None = None,
    zero: int = 0,
    mesh: DeviceMesh | None = None,
    data_axis: int | None = None,
    batch: Names | None = None,
    function: str = "main",
    target_index: int = 0,
    also_return: Sequence[int] = (),
) -> IRModule:
    """Make a module whose `main` takes one step of training on the loss that `function` returns.

    `main` takes the function's parameters, and then the optimizer's state, which starts as zeros. It returns
    the loss, the new `trainable` weights and the new state. `wb.training_state` gives the first arguments.
    """
    _require_choice("recompute", recompute, (None, "selective", "full"))
    _require_choice("zero", zero or 0, (0, 1, 2, 3))
    compute_dtype, reduce_dtype = stated_dtype(compute_dtype), stated_dtype(reduce_dtype)
    _require_choice("compute_dtype", compute_dtype, (None, *_NARROW_DTYPES))
    _require_choice("reduce_dtype", reduce_dtype, (None, *REDUCE_DTYPES))
    count = int(
        require_number("microbatches", microbatches, "a positive integer", lambda x: x >= 1 and x % 1 == 0)
    )
    if loss_scale not in (None, "auto", "dynamic"):
        loss_scale = _positive("loss_scale", loss_scale, 'a positive number, None, "auto" or "dynamic"')
    options = StepOptions(
        optimizer_named(optimizer, momentum, betas, eps, weight_decay),
        None if learning_rate is None else non_negative("learning_rate", learning_rate),
        None if clip_norm is None else _positive("clip_norm", clip_norm, "a positive number"),
        reduce_dtype,
    )

    def build(module: IRModule, context: PassContext) -> IRModule:
        relax_function(module, function)
        model = _with_results(prepared(module, function), function, target_index, also_return)
        given = relax_function(model, function)
        roles = roles_of(given, trainable, batch)
        weights, samples = ([name for name in roles if roles[name] == role] for role in ("weights", "batch"))
        layouts = None
        if zero or mesh is not None:
            layouts = zero_layouts(model, function, zero or 0, mesh, data_axis, samples)
            model = without_annotations(
                with_mesh(model, layouts.mesh), function, _laid_out(given, roles, layouts)
            )
        if compute_dtype:
            model = autocast(model, function, compute_dtype, weights)
        if count > 1 and not samples:
            raise WorkbenchError("no parameter is left to be the batch, so there is nothing to cut")
        if count > 1:  # Of a batch that was guessed only the first is sure. Propagation finds the rest.
            part = microbatched(model, function, count, samples[: 1 if batch is None else None], weights)
        else:
            part = as_one_microbatch(model, function)
        scale = ("dynamic" if _computes_in_float16(model) else None) if loss_scale == "auto" else loss_scale
        passes = _backpropagation(part, function, roles, recompute, layouts, is_scaled=scale is not None)
        return step_module(given, roles, part, passes, options, layouts, scale)

    return Pass("training_step", build)(mod)


def _require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise WorkbenchError(f"`{name}` must be one of {choices}, not {value!r}")


def _positive(name: str, value: object, wanted: str) -> float:
    return require_number(name, value, wanted, lambda x: 0 < x < math.inf)


def _with_results(module: IRModule, name: str, target: int, others: Sequence[int]) -> IRModule:
    """The function returns a tuple of its loss and the `others`, and computes nothing else."""
    function = relax_function(module, name)
    result, paths = function.body.body, [scalar_target(function, name, target)]
    fields = fields_of(result) if isinstance(result.struct_info, TupleStructInfo) else []
    if not isinstance(others, Sequence):
        raise WorkbenchError(f"`also_return` lists the positions of results, as in [1]; not {others!r}")
    for index in others:
        tensor = tensor_of(fields[index].struct_info) if index in range(len(fields)) else None
        if tensor is None or tensor.dims is None:
            raise WorkbenchError(
                f"`also_return` has {index!r}, where `{name}` returns no tensor with a shape"
            )
        paths.append((index,))
    builder, header = ModuleBuilder(module), Header(is_pure=function.is_pure, attrs=function.attrs)
    kept = Tuple(tuple(part_of(result, path) for path in paths))
    builder.functions[name] = assembled(builder, header, function.params, function.body.bindings, kept)
    return without_unreachable(without_dead_code(builder.finish(), [name]), [name])


def _laid_out(function: Function, roles: dict[str, Role], zero: Zero) -> list[str]:
    """The trainable weights. Stage 3 splits the frozen ones too."""
    frozen = {x.name for x in function.params if zero.stage == 3 and is_float_tensor(x)}
    return [
        name for name, role in roles.items() if role == "weights" or (role == "frozen" and name in frozen)
    ]


def _computes_in_float16(module: IRModule) -> bool:
    parts = (leaf for binding in nested_bindings(module) for leaf in leaves(binding.var.struct_info))
    return any(getattr(leaf, "dtype", None) == "float16" for leaf in parts)


def _backpropagation(
    part: Microbatch,
    name: str,
    roles: dict[str, Role],
    recompute: str | None,
    zero: Zero | None,
    *,
    is_scaled: bool,
) -> Backpropagation:
    """The function of one microbatch: the forward pass, and then the backward pass."""
    module, function = part.module, relax_function(part.module, name)
    params = {var.name: param for (var, _), param in zip(part.inputs, function.params[1:], strict=True)}
    weights = {each: params[each] for each in roles if roles[each] == "weights"}
    if zero:
        whole = [params[x] for x in _laid_out(part.whole, roles, zero) if params[x].name == x]
        gatherer = WeightGatherer(module, zero, whole)
        module = module.with_functions({name: (function := gatherer.rewrite_function(function))})
        weights = {each: gatherer.gathered.get(weight, weight) for each, weight in weights.items()}
    plan = Recomputation(reread={params[each] for each in roles if roles[each] != "batch"})
    plan.reread.update(
        x.var for x in function.body.bindings if getattr(x.value, "op", None) is annotate_sharding
    )
    if recompute == "selective":
        recompute_scores(plan, without_unreachable(module, [name]))
    elif recompute == "full":
        recompute_layers(plan, module, name)

    loss, *others = fields_of(function.body.body)
    scale = Var("loss_scale", TensorStructInfo((), widened_dtype(dtype_of(loss))))
    seed = cast(scale, dtype_of(loss)) if is_scaled else R.ones((), dtype_of(loss))
    differentiator = Differentiator(module, plan)
    sweep = differentiator.sweep(function, {(weight, ()) for weight in weights.values()}, {(0,): seed})
    found = {each: sweep.gradient((weight, ())) for each, weight in weights.items()}
    gradients = {each: gradient for each, gradient in found.items() if gradient is not None}
    if not gradients:
        raise WorkbenchError(
            f"no gradient reaches any of the trainable weights, such as `{next(iter(weights))}`"
        )

    positions = {role: [at for at, x in enumerate(roles.values(), 1) if x == role] for role in roles.values()}
    attrs = function.attrs.without("global_symbol").without("num_input")
    attrs = attrs.updated({PARAMETER_ROLES: positions, NUM_GRADIENTS: len(gradients)})
    attrs = attrs if function.is_pure else attrs.updated({FORCE_PURE: True})
    function = replace(function, params=(*function.params, *[scale] * is_scaled), is_pure=True)
    both = differentiator.joined(function, sweep, Tuple((loss, *gradients.values(), *others)), attrs)
    module = differentiator.module.finish()
    if zero:
        names = dict(zip(fields_of(both.body.body)[1:], gradients, strict=False))
        both = GradientAnnotator(module, zero, names).rewrite_function(both)
    return Backpropagation(module, both, list(gradients))
