"""What a training step runs for each microbatch: the forward pass, and then the backward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis import FORCE_PURE
from workbench.analysis.training import NUM_GRADIENTS, PARAMETER_ROLES, Role, roles_attribute
from workbench.errors import WorkbenchError
from workbench.ir import (
    Function,
    IRModule,
    TensorStructInfo,
    Tuple,
    Var,
)
from workbench.ir.dtypes import widened_dtype
from workbench.ops.gradients import R, cast, dtype_of, fields_of
from workbench.ops.placement import annotate_sharding
from workbench.transform.autodiff.functions import Differentiator
from workbench.transform.autodiff.residuals import Recomputation
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.cuts import Microbatch
from workbench.transform.training.recomputation import recompute_layers, recompute_scores
from workbench.transform.training.zero import (
    GradientAnnotator,
    WeightGatherer,
    Zero,
)


@dataclass(frozen=True, slots=True)
class Backpropagation:
    module: IRModule
    """What `function` calls."""
    function: Function
    """It returns the loss, the gradients of `weights`, and the other results that are wanted."""
    weights: Sequence[str]
    """Those that the loss depends on. As in PyTorch, the others do not even decay."""


def backpropagation(
    part: Microbatch,
    name: str,
    roles: Mapping[str, Role],
    recompute: str | None,
    zero: Zero | None,
    *,
    is_scaled: bool,
) -> Backpropagation:
    """If the loss `is_scaled`, the function takes the scale last."""
    module, function = part.module, relax_function(part.module, name)
    params = dict(zip(roles, function.params[1:], strict=False))
    weights = {each: params[each] for each in roles if roles[each] == "weights"}
    if zero:
        is_whole = {var.name: all(dim is None for dim in dims) for var, dims in part.inputs[: len(roles)]}
        gatherer = WeightGatherer(module, zero, [params[each] for each in zero.weights if is_whole[each]])
        function = gatherer.rewrite_function(function)
        module = module.with_functions({name: function})
        weights = {each: gatherer.gathered.get(weight, weight) for each, weight in weights.items()}
    inputs = {params[each] for each in roles if roles[each] != "batch"}
    differentiator = Differentiator(module, _recomputation(module, name, inputs, recompute))

    loss, *others = fields_of(function.body.body)
    scale = Var("loss_scale", TensorStructInfo((), widened_dtype(dtype_of(loss))))
    seed = cast(scale, dtype_of(loss)) if is_scaled else R.ones((), dtype_of(loss))
    sweep = differentiator.sweep(function, {(weight, ()) for weight in weights.values()}, {(0,): seed})
    found = {each: sweep.gradient((weight, ())) for each, weight in weights.items()}
    if not (gradients := {each: gradient for each, gradient in found.items() if gradient is not None}):
        raise WorkbenchError(f"no gradient reaches any trainable weight, such as `{next(iter(weights))}`")

    attrs = function.attrs.without("global_symbol").without("num_input")
    attrs = attrs.updated(
        {PARAMETER_ROLES: roles_attribute(roles.values(), 1), NUM_GRADIENTS: len(gradients)}
    )
    attrs = attrs if function.is_pure else attrs.updated({FORCE_PURE: True})
    function = replace(function, params=(*function.params, *[scale] * is_scaled), is_pure=True)
    both = differentiator.joined(function, sweep, Tuple((loss, *gradients.values(), *others)), attrs)
    module = differentiator.module.finish()
    if zero:
        names = dict(zip(fields_of(both.body.body)[1:], gradients, strict=False))
        both = GradientAnnotator(module, zero, names).rewrite_function(both)
    return Backpropagation(module, both, list(gradients))


def _recomputation(module: IRModule, name: str, weights: set[Var], recompute: str | None) -> Recomputation:
    """Weights and annotated activations may be stored split, and no gathered copy should wait for its use."""
    bindings = relax_function(module, name).body.bindings
    annotated = {each.var for each in bindings if getattr(each.value, "op", None) is annotate_sharding}
    plan = Recomputation(reread=weights | annotated)
    if recompute == "selective":
        recompute_scores(plan, without_unreachable(module, [name]))
    elif recompute == "full":
        recompute_layers(plan, module, name)
    return plan
