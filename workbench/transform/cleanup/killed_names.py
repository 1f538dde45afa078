"""When two variables of one value may become one. A kill ends a variable, and so would end them both."""

import math

from workbench.analysis import nested_bindings, uses
from workbench.analysis.lowered import victim_of
from workbench.ir import Function, Var


class Lifetimes:
    """Where each variable of a function is last needed and first killed, counting bindings in order."""

    def __init__(self, function: Function) -> None:
        self._needed_until: dict[object, float] = {}
        self._killed_at: dict[object, float] = {}
        bindings = list(nested_bindings(function))
        if all(victim_of(binding) is None for binding in bindings):
            return
        for position, binding in enumerate(bindings):
            # A closure may be called at any later time.
            until = math.inf if isinstance(binding.value, Function) else position
            for name in (binding.var, *uses(binding)):
                self._needed_until[name] = max(until, self._needed_until.get(name, 0))
            if (victim := victim_of(binding)) is not None:
                self._killed_at.setdefault(victim, position)
        self._needed_until.update(dict.fromkeys(uses(function.body.body), math.inf))

    def is_killed(self, var: Var) -> bool:
        return var in self._killed_at

    def merge(self, var: Var, into: Var) -> bool:
        """Record that `into` stands for `var` too, unless it would then be needed after a kill."""
        needed_until = max(self._needed_until.get(each, 0) for each in (var, into))
        killed_at = min(self._killed_at.get(each, math.inf) for each in (var, into))
        if killed_at < needed_until:
            return False
        self._needed_until[into] = needed_until
        if killed_at < math.inf:
            self._killed_at[into] = killed_at
        return True
