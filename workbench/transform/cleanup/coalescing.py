"""Coalescing two variables of one value into one. A kill ends a variable, and so would end them both."""

import math

from workbench.analysis import nested_bindings, uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.lowered import killed_variable
from workbench.ir import Function, Var


class Coalescer:
    def __init__(self, function: Function) -> None:
        bindings = list(nested_bindings(function))
        kills = (
            (killed_variable(binding), position) for position, binding in reversed(list(enumerate(bindings)))
        )
        self._first_kills: dict[Var, float] = {var: position for var, position in kills if var is not None}
        self._ends = Liveness(bindings, function.body.body).ends if self._first_kills else {}
        for binding in bindings:
            if isinstance(binding.value, Function):  # a closure may be called at any later time
                self._ends.update(dict.fromkeys((binding.var, *uses(binding)), math.inf))

    def is_killed(self, var: Var) -> bool:
        return var in self._first_kills

    def merge(self, var: Var, into: Var) -> bool:
        """Record that `into` stands for `var` too, unless it would then be live after a kill."""
        end = max(self._ends.get(each, 0) for each in (var, into))
        first_kill = min(self._first_kills.get(each, math.inf) for each in (var, into))
        if first_kill < end:
            return False
        self._ends[into] = end
        if first_kill < math.inf:
            self._first_kills[into] = first_kill
        return True
