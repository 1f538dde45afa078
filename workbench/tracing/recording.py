"""Interpreters that record the value of each binding, and that perturb it to estimate rounding error."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from workbench.analysis import uses
from workbench.analysis.kernel_calls import is_lowered_kernel_call
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, GlobalVar, IRModule, SeqExpr, Tuple, Var
from workbench.ir.dtypes import float_info
from workbench.ops import Operator
from workbench.ops.calls import call_builtin_with_ctx, invoke_closure, invoke_pure_closure
from workbench.ops.numerics import holds_floats
from workbench.ops.storage import StorageView
from workbench.runtime.machine import Machine, Task
from workbench.runtime.values import Environment, contents, map_tensors
from workbench.sharding import with_workers

MAX_OCCURRENCES = 64
"""How many values are kept of a binding that runs again and again."""
_NOISY_RUNS = 4
_INVOKING = (invoke_closure, invoke_pure_closure, call_builtin_with_ctx)

Aspect: TypeAlias = Literal["value", "arguments"]


class Seen(NamedTuple):
    time: int
    value: Any


class Runner(Machine):
    """Runs a module at any stage."""

    def __init__(self, module: IRModule) -> None:
        runnable, self.entries = with_workers(module)
        super().__init__(runnable)
        self.scopes_run: set[SeqExpr] = set()

    def scope(self, scope: SeqExpr, env: Environment) -> Task:
        self.scopes_run.add(scope)
        return super().scope(scope, env)

    def run(self, function: str, args: Sequence[Any]) -> Any:
        """Runs `function` with its prints silenced, since a trace runs a program many times."""
        with contextlib.redirect_stdout(io.StringIO()):
            return self.function(self.entries.get(function, function))(*args)


class ValueRecorder(Runner):
    """Records each binding's values. For an allocated tensor, that is what a call first writes to it."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self.seen: defaultdict[tuple[Binding, Aspect], list[Seen]] = defaultdict(list)
        self._clock = count()
        self._allocations: dict[Var, Binding] = {}
        self._unwritten: dict[Var, object] = {}

    def keep(self, binding: Binding, value: Any) -> Any:
        """Returns the value that the program goes on with."""
        self._see(binding, "value", value)
        return value

    def _see(self, binding: Binding, aspect: Aspect, value: Any) -> None:
        if len(seen := self.seen[binding, aspect]) < MAX_OCCURRENCES:
            seen.append(Seen(next(self._clock), value))

    def execute(self, binding: Binding, env: Environment) -> Task:
        """Records a call's arguments too: if they are wrong, the callee goes wrong before it returns."""
        call = binding.value
        if (
            isinstance(call, Call)
            and (isinstance(call.op, Var | GlobalVar) or call.op in _INVOKING)
            and not is_lowered_kernel_call(self.module.functions, call)
        ):
            with contextlib.suppress(WorkbenchError):  # the call itself will raise
                self._see(binding, "arguments", contents(self.xp, self.value(Tuple(call.args), env)))
        return super().execute(binding, env)

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        super().bind(binding, value, env)
        var = binding.var
        match binding.value:
            case Call(op=Operator(memory="allocates")):
                self._allocations[var] = binding
                if isinstance(env[var], StorageView):
                    self._unwritten[var] = env[var].storage.writes
            case Call(op=Operator(memory="kills")):
                pass
            case _:
                operands = [use for use in uses(binding.value) if isinstance(use, Var)]
                # A view or a tuple that is made ahead of the write has no value to compare yet.
                unwritten = [use for use in operands if not self._keep_if_written(use, env.get(use))]
                if not unwritten:
                    held = contents(self.xp, env[var])
                    if (kept := self.keep(binding, held)) is not held and not self.tracks_writes:
                        env[var] = kept

    def _keep_if_written(self, var: Var, view: Any) -> bool:
        writes = view.storage.writes if isinstance(view, StorageView) else None
        if writes is not None and self._unwritten.get(var, writes) is not writes:
            del self._unwritten[var]
            held = view.read(self.xp)
            if (kept := self.keep(self._allocations[var], held)) is not held:
                view.write(kept)
        return var not in self._unwritten


class NoisyRecorder(ValueRecorder):
    """Rounds every computed float differently, as another order of operations would.

    How far that moves a value says how far a correct pass may move it. The noise is a function of the
    number, and integers get none, so exact comparisons and `floor` give what they gave.
    """

    def __init__(self, module: IRModule, seed: int) -> None:
        super().__init__(module)
        self._multiplier = np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1)

    def keep(self, binding: Binding, value: Any) -> Any:
        is_computed = isinstance(binding.value, Call)
        return super().keep(binding, self.disturbed(value) if is_computed else value)

    def disturbed(self, value: Any) -> Any:
        return map_tensors(value, self._disturbed)

    def _disturbed(self, array: Any) -> Any:
        if not holds_floats(array):
            return array
        with np.errstate(all="ignore"):
            wide = np.asarray(array, np.float64)
            steps = (wide.view(np.uint64) * self._multiplier >> np.uint64(62)) - 1.5
            noisy = wide * (1 + steps * float(float_info(array.dtype).eps))
            return np.where(wide == np.round(wide), wide, noisy).astype(array.dtype)


def noisy_runs(module: IRModule, function: str, args: Sequence[Any]) -> list[tuple[NoisyRecorder, Any]]:
    """Each recorder with its result. Noise that takes a program out of its domain tells nothing."""
    runs = []
    for seed in range(_NOISY_RUNS):
        recorder = NoisyRecorder(module, seed)
        try:
            runs.append((recorder, recorder.run(function, recorder.disturbed(tuple(args)))))
        except Exception:
            continue
    return runs
