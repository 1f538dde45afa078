"""From a function of a batch to a function of one microbatch, with the same loss on average."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    IRModule,
    Var,
)
from workbench.ops.gradients import R, cast, cast_like, dims_of, masked, scalar, widen
from workbench.ops.microbatches import INDEX
from workbench.ops.nn.losses import nll_loss
from workbench.sharding.trees import tensors_in
from workbench.symbolic import Symbol
from workbench.transform.functions.arguments import relax_function
from workbench.transform.functions.inline_private import with_functions_inlined
from workbench.transform.training.batch_factor import (
    BatchFactor,
)
from workbench.transform.training.cuts import Cut, Microbatch
from workbench.transform.training.cutter import Cutter, NeedsWholeBatch


def _as_one_microbatch(module: IRModule, name: str) -> Microbatch:
    function = relax_function(module, name)
    count = len(list(tensors_in(function.body.body.struct_info)))
    indexed = replace(function, params=(Var("microbatch_index", INDEX), *function.params))
    inputs = [(param, ()) for param in function.params]
    return Microbatch(
        module.with_functions({name: indexed}), function, inputs, [None] * count, [False] * count, Cut(1, 1)
    )


def microbatched(
    module: IRModule, name: str, count: int, batch: Sequence[str], weights: Sequence[str]
) -> Microbatch:
    """The function `name` for one of `count` microbatches. The `batch` parameters are cut along axis 0."""
    if count == 1:
        return _as_one_microbatch(module, name)
    if not batch:
        raise WorkbenchError("no parameter is left to be the batch, so there is nothing to cut")
    module = _MeansAsQuotients(module).rewrite_module()
    while True:
        params = {param.name: param for param in relax_function(module, name).params}
        factor = BatchFactor(module, name, [params[x] for x in batch], [params[x] for x in weights])
        try:
            return Cutter(module, factor, _cut_of(factor, params[batch[0]], count)).microbatch()
        except NeedsWholeBatch as problem:
            if problem.callee is None:
                raise problem.explained(count) from None
            module = with_functions_inlined(module, {problem.callee})


def _cut_of(factor: BatchFactor, batch: Var, count: int) -> Cut:
    size = dims_of(batch)[0]
    if isinstance(size, Symbol):
        return Cut(count, size)
    if not isinstance(size, int) or size % count:
        raise WorkbenchError(f"`{batch.name}` has {size} samples, which {count} microbatches do not divide")
    if (groups := factor.groups()) % count:
        raise WorkbenchError(
            f"the function reshapes its {size} samples into {groups} groups, which {count} microbatches do "
            "not divide"
        )
    return Cut(count, groups)


class _MeansAsQuotients(Rewriter):
    """A mean over the labels that are not ignored is no mean of the microbatches' means."""

    def rewrite_binding(self, binding: Binding) -> Expr:
        call = binding.value
        if not isinstance(call, Call) or call.op is not nll_loss or call.attrs.reduction != "mean":
            return call
        _, targets, *weights = call.args
        losses = widen(replace(call, attrs=call.attrs.updated({"reduction": "none"})))
        is_counted = R.not_equal(classes := cast(targets, "int64"), scalar(call.attrs.ignore_index, classes))
        shares = cast_like(is_counted, losses)
        if weights:
            shares = masked(is_counted, widen(R.take(weights[0], masked(is_counted, classes))))
        return cast_like(R.sum(losses) / R.sum(shares), call)
