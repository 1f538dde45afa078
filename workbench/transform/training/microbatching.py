"""From a function of a batch to a function of one microbatch, with the same loss on average."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    IRModule,
    PrimValue,
    Var,
)
from workbench.ops.creation import arange
from workbench.ops.gradients import R, cast, cast_like, dims_of, fields_of, masked, rank_of, scalar, widen
from workbench.ops.indexing import index_tensor
from workbench.ops.microbatches import INDEX
from workbench.ops.nn.losses import cross_entropy_with_logits, nll_loss
from workbench.ops.reshaping import expand_dims, reshape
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
    module = _LossesBySample(module).rewrite_module()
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


class _LossesBySample(Rewriter):
    """Spells out that the samples are independent, in the loss operators and in `x[arange(n), labels]`."""

    def rewrite_binding(self, binding: Binding) -> Expr:
        match call := binding.value:
            case Call(op=op) if op is nll_loss and call.attrs.reduction != "none":
                return cast_like(_nll_by_sample(call), call)
            case Call(op=op, args=[predictions, labels]) if op is cross_entropy_with_logits:
                terms = widen(predictions) * widen(labels)
                within = list(range(rank_of(terms)))
                return cast_like(-R.mean(R.sum(terms, within[1:] or within)), call)
            case Call(op=op, args=[data, indices]) if op is index_tensor:
                rows, *others = fields_of(indices)
                if others and self._counts_rows(rows, data, max(map(rank_of, others))):
                    picks = dims_of(call)[: rank_of(rows)]
                    places = [R.broadcast_to(cast(index, "int64"), picks) for index in others]
                    return R.gather_nd(data, R.stack(places, -1), batch_dims=1)
        return call

    def _counts_rows(self, index: Expr, data: Expr, rank: int) -> bool:
        """Whether `index` is `arange(len(data))`, along the first axis of indices of up to this rank."""
        count, *rest = dims_of(index) or [None]
        if count != dims_of(data)[0] or any(size != 1 for size in rest) or rank_of(index) < rank:
            return False
        made = self.definition(index)
        match made.value if made else index:
            case Constant(data=values):
                return bool(np.array_equal(values.ravel(), range(values.size)))
            case Call(op=op, args=[source, *_]) if op in (expand_dims, reshape):
                return self._counts_rows(source, data, 1)
            case Call(op=op, args=[PrimValue(value=start), _, PrimValue(value=step)]) if op is arange:
                return bool(start == 0 and step == 1)
        return False


def _nll_by_sample(call: Call) -> Expr:
    """A mean over the labels that are not ignored is no mean of the microbatches' means."""
    _, targets, *weights = call.args
    losses = widen(replace(call, attrs=call.attrs.updated({"reduction": "none"})))
    if call.attrs.reduction == "sum":
        return R.sum(losses)
    is_counted = R.not_equal(classes := cast(targets, "int64"), scalar(call.attrs.ignore_index, classes))
    shares = cast_like(is_counted, losses)
    if weights:
        shares = masked(is_counted, widen(R.take(weights[0], masked(is_counted, classes))))
    return R.sum(losses) / R.sum(shares)
