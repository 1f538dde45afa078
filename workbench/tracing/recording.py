"""Interpreters that record the value of each binding, and that perturb it to estimate rounding error."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from workbench.analysis import uses
from workbench.analysis.kernel_calls import is_lowered_kernel_call
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, DeviceMesh, GlobalVar, IRModule, Tuple, Var
from workbench.ir.dtypes import float_info
from workbench.ops import Operator
from workbench.ops.backend import Backend
from workbench.ops.calls import call_builtin_with_ctx, invoke_closure, invoke_pure_closure
from workbench.ops.numerics import holds_floats
from workbench.ops.storage import StorageView
from workbench.runtime.kernels import Kernel
from workbench.runtime.machine import Task
from workbench.runtime.values import Environment, contents, map_tensors
from workbench.sharding.layout import Index
from workbench.tracing.alignment import enclosing_functions
from workbench.tracing.diffs import Diff
from workbench.tracing.runners import PLAIN, KernelRun, Mode, Runner
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.widening import Nudge

MAX_OCCURRENCES = 64
"""How many values are kept of a binding that runs again and again."""
_INVOKING = (invoke_closure, invoke_pure_closure, call_builtin_with_ctx)

Aspect: TypeAlias = Literal["value", "arguments"]


class Site(NamedTuple):
    """Where values are seen. Inside a per-device function, each device has its own."""

    binding: Binding
    aspect: Aspect
    device: int | None


class Seen(NamedTuple):
    time: int
    value: Any
    writer: KernelRun | None
    """The call of a kernel that gave the value, if one did."""


class ValueRecorder(Runner):
    """Records each binding's values. For an allocated tensor, that is what a call first writes to it."""

    def __init__(
        self,
        stage: IRModule,
        mode: Mode = PLAIN,
        kernels: KernelCache | None = None,
        nudge: Nudge | None = None,
    ) -> None:
        super().__init__(stage, mode, kernels, nudge)
        self.seen: defaultdict[Site, list[Seen]] = defaultdict(list)
        self.last_kernel_run: KernelRun | None = None
        """The kernel that the current binding has called. It is None again when the next one starts."""
        self._clock = count()
        self._allocations: dict[Var, Binding] = {}
        self._unwritten: dict[Var, object] = {}

    def keep(self, binding: Binding, value: Any) -> Any:
        """Returns the value that the program goes on with."""
        self._see(binding, "value", value)
        return value

    def _see(self, binding: Binding, aspect: Aspect, value: Any) -> None:
        if len(seen := self.seen[Site(self.original(binding), aspect, self.device)]) < MAX_OCCURRENCES:
            seen.append(Seen(next(self._clock), value, self.last_kernel_run))

    def worker(self, mesh: DeviceMesh, position: Index) -> Self:
        worker = super().worker(mesh, position)
        worker._unwritten = {}
        return worker

    def run_kernel(
        self, kernel: Kernel, xp: Backend, args: Sequence[Any], outputs: Collection[int]
    ) -> list[Any]:
        self.last_kernel_run = KernelRun(kernel, args)
        return super().run_kernel(kernel, xp, args, outputs)

    def execute(self, binding: Binding, env: Environment) -> Task:
        """Records a call's arguments too: if they are wrong, the callee goes wrong before it returns."""
        call, self.last_kernel_run = binding.value, None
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

    def __init__(
        self, stage: IRModule, mode: Mode, kernels: KernelCache, nudge: Nudge | None, seed: int
    ) -> None:
        super().__init__(stage, mode, kernels, nudge)
        self._seed = seed

    def prepared(self, args: tuple[Any, ...]) -> Any:
        return map_tensors(super().prepared(args), self._disturbed)

    def keep(self, binding: Binding, value: Any) -> Any:
        is_computed = isinstance(binding.value, Call)
        return super().keep(binding, map_tensors(value, self._disturbed) if is_computed else value)

    def run_kernel(
        self, kernel: Kernel, xp: Backend, args: Sequence[Any], outputs: Collection[int]
    ) -> list[Any]:
        """No other run has these arguments, so the call is not worth remembering."""
        is_lone = not self.functions_run
        return kernel.run(xp, self.prepared(tuple(args)) if is_lone else args, outputs)

    def _disturbed(self, array: Any) -> Any:
        if not holds_floats(array):
            return array
        with np.errstate(all="ignore"):
            wide = np.asarray(array, np.float64)
            noisy = wide * (1 + noise_steps(wide, self._seed) * float(float_info(array.dtype).eps))
            return np.where(wide == np.round(wide), wide, noisy).astype(array.dtype)


def noise_steps(numbers: Any, seed: int) -> Any:
    """One of -1.5, -0.5, 0.5 and 1.5 for each number, by a hash of its bits."""
    multiplier = np.random.default_rng(seed).integers(2**64, dtype=np.uint64) | np.uint64(1)
    with np.errstate(all="ignore"):
        return (np.asarray(numbers, np.float64).view(np.uint64) * multiplier >> np.uint64(62)) - 1.5


def paired_sites(
    diff: Diff, before: ValueRecorder, after: ValueRecorder
) -> Iterator[tuple[Site, Site, bool]]:
    """Each site of the later stage with each counterpart, and whether it has no other."""
    listed = enclosing_functions(diff.after)
    for site in after.seen:
        # TVM's local view runs only once it is lowered, and the diff knows nothing of those bindings.
        counterparts = diff.counterparts(site.binding) if site.binding in listed else []
        for old in counterparts:
            old_site = site._replace(binding=old)
            if old_site in before.seen and (site.aspect == "value" or _same_callee(old, site.binding)):
                yield site, old_site, len(counterparts) == 1


def _same_callee(old: Binding, new: Binding) -> bool:
    assert isinstance(old.value, Call) and isinstance(new.value, Call)
    names = (getattr(call.op, "name", None) for call in (old.value, new.value))
    return len(set(names)) == 1 and len(old.value.args) == len(new.value.args)
