"""Attributing a binding of the SPMD program to the binding of the user's module that it came from."""

from collections import defaultdict

from workbench.analysis import nested_bindings
from workbench.analysis.training import GRADIENT, phase_of
from workbench.ir import Binding, DeviceMesh, IRModule, Origin
from workbench.planning.steps import Site
from workbench.sharding.spmd_lowering import Lowered


class Sites:
    def __init__(self, module: IRModule, lowered: Lowered | None = None) -> None:
        self._twins, self._outlined_from = (lowered.twins, lowered.outlined_from) if lowered else ({}, {})
        self._copies = {
            key: copy
            for name, twin in self._twins.items()
            if name in module
            for key, copy in [
                ((twin.original, twin.mesh), name),
                ((twin.original, twin.original_mesh), twin.original),
            ]
        }
        self._same_value: dict[Origin, list[Site]] = defaultdict(list)
        self._helpers: dict[Origin, list[Site]] = defaultdict(list)
        for name, function in module.relax_functions().items():
            for binding in nested_bindings(function):
                site, origin = Site(name, binding.var.name, binding.origin.location), binding.origin
                if origin.parents and not origin.continues and not _is_new_work(origin):
                    self._helpers[origin].append(site)
                else:
                    for earlier in origin.same_value():
                        self._same_value[earlier].append(site)
                        if _is_new_work(earlier):
                            break

    def of(self, binding: Binding, function: str) -> Site:
        """The binding whose value this one holds or helps to make, if the given module still has it."""
        name, source = binding.var.name, self._outlined_from.get(function, function)
        # A binding that has absorbed its annotation has both origins, and the annotation's is the nearer.
        namesake = None
        for origin in binding.origin.lineage():
            for site in self._same_value.get(origin, ()):
                if site.binding == name and site.function == source:
                    return site
                namesake = namesake or (site if site.binding == name else None)
        if namesake:
            return namesake
        for known in (self._same_value, self._helpers):
            for origin in binding.origin.lineage():
                if sites := known.get(origin):
                    # The copies of a function, such as those of a pipeline's stages, share their origins.
                    sites = [site for site in sites if site.function == source] or sites
                    return next((site for site in sites if site.binding == name), sites[-1])
        return Site(function, name, binding.origin.location)

    def copy_on(self, mesh: DeviceMesh, function: str) -> str:
        """The given module's twin of the function on this mesh, or else the function itself."""
        twin = self._twins.get(function)
        return self._copies.get((twin.original if twin else function, mesh), function)


def _is_new_work(origin: Origin) -> bool:
    """A backward or a recomputed binding has a cost of its own, which is not its forward binding's."""
    return origin.pass_name == GRADIENT and phase_of(origin) != "forward"
