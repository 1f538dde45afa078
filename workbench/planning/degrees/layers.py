"""The repeated layers of a model, and the model with all but the first few left out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from workbench.analysis import uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.repeats import binding_kinds, repeats
from workbench.builder import Header, ModuleBuilder
from workbench.builder.substitution import Substitution
from workbench.ir import Binding, Function, IRModule
from workbench.transform.autodiff.assembly import assembled, needed
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.distributed.pipeline.cuts import Work, elements_in
from workbench.transform.functions.arguments import relax_function

_LEAST_SHARE = 1 / 3
"""Of a model's work, for a repeat to count as its layers. A small model has much of it in its head."""


@dataclass(frozen=True, slots=True)
class Layers:
    """Each layer is its activations: the bindings that depend both on the batch and on a weight."""

    each: Sequence[Sequence[Binding]]

    def __len__(self) -> int:
        return len(self.each)

    def end_of(self, layer: int) -> str:
        """The name to cut a pipeline at."""
        return self.each[layer][-1].var.name

    def shortened(self, module: IRModule, name: str, kept: int) -> IRModule:
        """What used the layers that are left out uses the last one that is kept."""
        function, last = relax_function(module, name), self.each[kept - 1]
        stand_ins = {
            old.var: new.var for layer in self.each[kept:] for old, new in zip(layer, last, strict=True)
        }
        skip = Substitution(dict(stand_ins))
        bindings = [
            replace(each, value=skip.expr(each.value))
            for each in function.body.bindings
            if each.var not in stand_ins
        ]
        bindings = needed(bindings, result := skip.expr(function.body.body), lambda _: False)
        used = {*uses(result), *(use for each in bindings for use in uses(each))}
        builder, header = ModuleBuilder(module), Header(is_pure=function.is_pure, attrs=function.attrs)
        params = [param for param in function.params if param in used]
        builder.functions[name] = assembled(builder, header, params, bindings, result)
        return without_unreachable(builder.finish(), [name])


def find_layers(module: IRModule, name: str, batch: Collection[str]) -> Layers | None:
    """The repeat with the most work, cut where the fewest elements are live. `batch` names parameters."""
    function = relax_function(module, name)
    activations = _activations(function, batch)
    liveness, changes = Liveness(activations, function.body.body), [0] * (len(activations) + 2)
    for at, binding in enumerate(activations):
        changes[at + 1] += (size := elements_in(binding.var.struct_info))
        changes[int(min(liveness.ends[binding.var], len(activations))) + 1] -= size
    work = Work(module)
    done = [0, *accumulate(map(work.of_binding, activations))]
    found = repeats(binding_kinds(module, activations), list(accumulate(changes)))
    best = max(found, key=lambda each: done[each.stop] - done[each.start], default=None)
    if best is None or done[best.stop] - done[best.start] < _LEAST_SHARE * done[-1]:
        return None
    return Layers([activations[at : at + best.period] for at in range(best.start, best.stop, best.period)])


def _activations(function: Function, batch: Collection[str]) -> list[Binding]:
    varies: set[object] = {param for param in function.params if param.name in batch}
    weighted: set[object] = {param for param in function.params if param.name not in batch}
    for binding in function.body.bindings:
        for reached in (varies, weighted):
            if not reached.isdisjoint(uses(binding.value)):
                reached.add(binding.var)
    return [each for each in function.body.bindings if each.var in varies and each.var in weighted]
