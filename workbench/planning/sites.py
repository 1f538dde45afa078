"""Attributing a binding of the SPMD program to the binding of the user's module that it came from."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis import nested_bindings
from workbench.ir import Binding, IRModule, Origin
from workbench.planning.steps import Site


class Sites:
    def __init__(self, module: IRModule) -> None:
        self._same_value: dict[Origin, list[Site]] = defaultdict(list)
        self._helpers: dict[Origin, list[Site]] = defaultdict(list)
        for name, function in module.relax_functions().items():
            for binding in nested_bindings(function):
                site, origin = Site(name, binding.var.name, binding.origin.location), binding.origin
                if origin.parents and not origin.continues:
                    self._helpers[origin].append(site)
                else:
                    for earlier in _continued(origin):
                        self._same_value[earlier].append(site)

    def of(self, binding: Binding, function: str) -> Site:
        """The binding whose value this one holds or helps to make, if the given module still has it."""
        own = Site(function, binding.var.name, binding.origin.location)
        for known in (self._same_value, self._helpers):
            for origin in binding.origin.lineage():
                if sites := known.get(origin):
                    return next((site for site in sites if site.binding == own.binding), sites[-1])
        return own


def _continued(origin: Origin) -> Iterator[Origin]:
    """`origin`, and those of the earlier bindings that had the same value."""
    pending, seen = [origin], {origin}
    while pending:
        yield (origin := pending.pop())
        pending += [earlier for earlier in origin.continues if earlier not in seen]
        seen.update(origin.continues)
