"""Stacking a loop's outputs in place, so that a loop on the host takes time linear in its steps."""

from typing import Any

import numpy as np

from workbench.ir import Call, IRModule, SeqExpr
from workbench.ops import Operator
from workbench.ops.indexing import coordinates
from workbench.runtime.machine import Closure, Machine, Task
from workbench.runtime.values import Environment


class StackingMachine(Machine):
    """It overwrites values that it has bound, so a machine that records them must not derive from it."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._row_writes: set[Call] = set()

    def body(self, callee: Closure, scope: SeqExpr, env: Environment) -> Task:
        if (loop := self.loop(callee)) and not self.tracks_writes:
            self._row_writes.update(loop.stacks.values())
            for param in (loop.function.params[at] for at in loop.stacks):
                env[param] = np.array(self.to_host(env[param]))  # the caller's array stays as it is
        return super().body(callee, scope, env)

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        if call not in self._row_writes:
            return super().operate(op, call, env)
        stack, *operands = (self.value(arg, env) for arg in call.args)
        indices, rows = map(self.to_host, operands)
        stack[tuple(coordinates(self.xp, indices, stack.shape))] = rows
        return stack
