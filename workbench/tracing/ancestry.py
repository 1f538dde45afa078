"""Provenance across two modules: which earlier bindings a later one came from, according to origins."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from workbench.ir import Binding, Origin


class Ancestry:
    """An index of the earlier module's `bindings`. Several can share an origin, as those of one line do."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.with_origin: defaultdict[Origin, list[Binding]] = defaultdict(list)
        for binding in bindings:
            self.with_origin[binding.origin].append(binding)

    @cached_property
    def _named(self) -> dict[tuple[Origin, str], list[Binding]]:
        """The bindings that share their origin, by it and their name."""
        found = defaultdict(list)
        for origin, group in self.with_origin.items():
            for binding in group if len(group) > 1 else ():
                found[origin, binding.var.name].append(binding)
        return found

    def origins(self, binding: Binding) -> Iterator[Origin]:
        """The earlier origins that a later binding came from."""
        return self._nearest(binding.origin, lambda origin: origin.parents)

    def knows(self, binding: Binding) -> bool:
        """It stops at the first origin, since each binding that a fused call is lowered to has hundreds."""
        return any(self.origins(binding))

    def continued(self, binding: Binding) -> list[Binding]:
        """The earlier bindings whose value a later one should hold, as far as that is certain."""
        origins = self._nearest(binding.origin, lambda origin: origin.continues)
        return [old for origin in origins for old in self._singled_out(origin, binding)]

    def _singled_out(self, origin: Origin, successor: Binding) -> list[Binding]:
        if len(group := self.with_origin[origin]) == 1:
            return group
        named = self._named.get((origin, successor.var.name), [])
        return [old for old in named if old.var is successor.var] or named

    def _nearest(self, start: Origin, earlier: Callable[[Origin], tuple[Origin, ...]]) -> Iterator[Origin]:
        seen, pending = set(), [start]
        while pending:
            if (origin := pending.pop()) not in seen:
                seen.add(origin)
                if origin in self.with_origin:
                    yield origin
                else:
                    pending += reversed(earlier(origin))
