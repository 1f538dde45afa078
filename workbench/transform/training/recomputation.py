"""Choosing what a training step computes again: the scores of attention, or whole layers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from workbench.analysis import nested_bindings, uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.repeats import binding_kinds, repeats
from workbench.analysis.usage import scopes
from workbench.ir import Binding, Call, If, IRModule, SeqExpr, Var
from workbench.ops import Operator
from workbench.transform.autodiff.activity import Activity, called_name
from workbench.transform.autodiff.residuals import Recomputation, is_free, operands
from workbench.transform.functions.arguments import relax_function

_NUMBERED_MODULE = re.compile(r"(.*?\.)??\d+(?=\.|$)")
"""`model.layers.3`, of `model.layers.3.mlp.up`."""


def _fusion(binding: Binding) -> str | None:
    value = binding.value
    return value.op.fusion if isinstance(value, Call) and isinstance(value.op, Operator) else None


def _computes(binding: Binding) -> bool:
    return isinstance(binding.value, Call | If) and not is_free(binding.value)


def _add_regions(plan: Recomputation, scope: SeqExpr, regions: Iterable[Sequence[Binding]]) -> None:
    """Each region keeps what is used outside it."""
    region_of = {binding.var: at for at, region in enumerate(regions) for binding in region}
    plan.inside.update(region_of)
    plan.outputs.update(var for var in operands(scope.body) if var in region_of)
    for binding in scope.bindings:
        own = region_of.get(binding.var)
        plan.outputs.update(var for var in operands(binding.value) if region_of.get(var, own) != own)


# Selective recomputation


def recompute_scores(plan: Recomputation, module: IRModule) -> None:
    """`R.nn.attention` keeps no scores anyway. This is for attention that is written in smaller operators."""
    for scope in scopes(module):
        plan.inside.update(binding.var for region in _score_regions(scope.bindings) for binding in region)


def _score_regions(bindings: Sequence[Binding]) -> list[list[Binding]]:
    """Scores go from a product of two activations, through a normalisation, to another such product."""
    users = defaultdict[Var, list[Binding]](list)
    activations: set[Var] = set()
    for binding in bindings:
        for var in operands(binding.value):
            users[var].append(binding)
        if _computes(binding) or not activations.isdisjoint(uses(binding.value)):
            activations.add(binding.var)

    def pairs_activations(binding: Binding) -> bool:
        if _fusion(binding) != "product" or not isinstance(call := binding.value, Call):
            return False
        assert isinstance(call.op, Operator)
        factors = call.op.factors(call, call.struct_info)
        labelled = [*factors.operands, *factors.results] if factors else [()]
        is_batched = bool(set(labelled[0]).intersection(*labelled) - {None})
        return is_batched or activations.issuperset(operands(call))

    regions = []
    definitions = {binding.var: binding for binding in bindings}
    for first in filter(pairs_activations, bindings):
        region = _up_to_products(first, users)
        ends = [user for each in region for user in users[each.var] if user not in region]
        if (
            any(_fusion(each) == "reduction" for each in region)
            and ends
            and all(map(pairs_activations, ends))
        ):
            regions.append(_with_private_inputs(region, users, definitions))
    return regions


def _up_to_products(first: Binding, users: dict[Var, list[Binding]]) -> dict[Binding, None]:
    found = [first]
    seen = {first: None}
    for binding in found:
        for user in users[binding.var]:
            if user not in seen and _fusion(user) != "product":
                seen[user] = None
                found.append(user)
    return seen


def _with_private_inputs(
    region: dict[Binding, None], users: dict[Var, list[Binding]], definitions: dict[Var, Binding]
) -> list[Binding]:
    """The region with the masks and biases that only it uses, which are as large as the scores."""
    found, (first, *pending) = dict(region), region
    for binding in pending:
        for source in filter(None, map(definitions.get, operands(binding.value))):
            is_private = all(user in found and user is not first for user in users[source.var])
            if source not in found and is_private and _fusion(source) not in ("product", None):
                found[source] = None
                pending.append(source)
    return list(found)


# Full recomputation


def recompute_layers(plan: Recomputation, module: IRModule, name: str) -> None:
    """A function in which no layers are found is one layer."""
    if not _LayerFinder(module).add_layers(plan, name):
        body = relax_function(module, name).body
        _add_regions(plan, body, [body.bindings])


class _LayerFinder:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._counts: dict[str, int] = {}

    def add_layers(self, plan: Recomputation, name: str) -> bool:
        """Layers are numbered submodules, or else repeats, or else calls with no layers of their own."""
        body = relax_function(self._module, name).body
        total = sum(map(self._products, body.bindings))
        for find in (self._submodules, self._repeats):
            layers = [layer for layer in find(body) if any(map(self._products, layer))]
            if layers and 2 * sum(self._products(each) for layer in layers for each in layer) >= total:
                _add_regions(plan, body, _with_moves(body.bindings, layers))
                return True
        calls = {
            each: called_name(self._module, each.value) for each in body.bindings if self._products(each)
        }
        callees = {callee: None for callee in calls.values() if callee and callee != name}
        is_recursive = Activity(self._module).is_recursive
        has_layers = {
            callee: not is_recursive(callee) and self.add_layers(plan, callee) for callee in callees
        }
        _add_regions(
            plan, body, [[each] for each, callee in calls.items() if callee and not has_layers.get(callee)]
        )
        return bool(callees)

    def _products(self, binding: Binding) -> int:
        """How many the binding computes, with its callees."""
        if isinstance(binding.value, If):
            return sum(map(self._products, nested_bindings(binding.value)))
        if (name := called_name(self._module, binding.value)) is None:
            return _fusion(binding) == "product"
        if name not in self._counts:
            self._counts[name] = 0  # what a recursive call finds
            self._counts[name] = sum(map(self._products, relax_function(self._module, name).body.bindings))
        return self._counts[name]

    def _submodules(self, body: SeqExpr) -> list[list[Binding]]:
        layers = defaultdict[str, list[Binding]](list)
        for binding in filter(_computes, body.bindings):
            location = binding.origin.location
            if location and (match := _NUMBERED_MODULE.match(location.module_path)):
                layers[match[0]].append(binding)
        return list(layers.values())

    def _repeats(self, body: SeqExpr) -> list[list[Binding]]:
        """A layer starts where the fewest activations are live."""
        bindings = body.bindings
        liveness, changes = Liveness(bindings, body.body), [0] * (len(bindings) + 2)
        activations: set[object] = set()
        for position, binding in enumerate(bindings):
            if _computes(binding) or not activations.isdisjoint(uses(binding.value)):
                activations.add(binding.var)
                changes[position + 1] += 1
                changes[int(min(liveness.ends[binding.var], len(bindings))) + 1] -= 1
        live, work = list(accumulate(changes)), list(filter(_computes, bindings))
        costs = [*(live[liveness.positions[binding]] for binding in work), 1]
        found = repeats(binding_kinds(self._module, work), costs)
        return [
            work[at : at + each.period] for each in found for at in range(each.start, each.stop, each.period)
        ]


def _with_moves(bindings: Sequence[Binding], layers: list[list[Binding]]) -> list[list[Binding]]:
    """What only moves or names a value joins the layer that computed it."""
    layer_of = {binding.var: layer for layer in layers for binding in layer}
    for binding in bindings:
        sources = [layer_of[var] for var in operands(binding.value) if var in layer_of]
        if sources and not _computes(binding):
            layer_of[binding.var] = sources[-1]
            sources[-1].append(binding)
    return layers
