"""The interpreter of a trace, which runs a module at any stage, in any of the modes that a verdict needs."""

import contextlib
import copy
import io
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from workbench.ir import Binding, Call, Constant, DeviceMesh, IRModule, PrimFunc, SeqExpr, Var
from workbench.ir.dtypes import numpy_dtype
from workbench.ops import Operator
from workbench.ops.backend import Backend
from workbench.ops.kernel_calls import call_tir, call_tir_inplace, call_tir_with_grad
from workbench.ops.storage import Storage, StorageView
from workbench.runtime.kernels import Kernel
from workbench.runtime.machine import Machine, Task
from workbench.runtime.memory import in_storage
from workbench.runtime.values import Environment, contents, tensors_in
from workbench.sharding import with_workers
from workbench.sharding.layout import Index, device_at
from workbench.tracing.tolerance import unequal
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.poison import Fill, PoisonedBackend
from workbench.tracing.verdicts.widening import GROWTH, WIDE, Nudge, Widening, widened_kernel, widened_value
from workbench.tracing.workloads.kernel_layouts import Relayout
from workbench.transform.lowering.call_tir import without_protective_copies


class Mode(NamedTuple):
    """How to run a stage. The default is how `wb.interpret` does."""

    fill: Fill = "zero"
    widened: frozenset[str] = frozenset()
    """The dtypes that float32 replaces."""
    as_written: bool = False
    """Whether a kernel's narrow accumulators round at each step."""
    overwrites: bool = False
    """Whether an in-place call overwrites an operand that is still live, as on TVM. Else it gets a copy."""


PLAIN, POISONED = Mode(), Mode("nan")
_KERNEL_CALLS = (call_tir, call_tir_inplace, call_tir_with_grad)


class KernelRun(NamedTuple):
    """A call of a kernel that took place."""

    kernel: Kernel
    args: Sequence[Any]


class Runner(Machine):
    xp: PoisonedBackend

    def __init__(
        self,
        stage: IRModule,
        mode: Mode = PLAIN,
        kernels: KernelCache | None = None,
        nudge: Nudge | None = None,
    ) -> None:
        self.stage, self.mode, self._nudge = stage, mode, nudge
        runnable, entries = with_workers(without_protective_copies(stage) if mode.overwrites else stage)
        self.launchers = {name: entry for name, entry in entries.items() if entry != name}
        """For each function that runs on every worker, the one that starts it."""
        self._originals: dict[Binding, Binding] = {}
        self.unwidened = runnable
        """The module that runs, whose bindings `original` returns."""
        if mode.widened:
            widening = Widening(runnable, mode.widened, nudge)
            runnable, self._originals = widening.module, widening.originals
        super().__init__(runnable)
        self.xp = PoisonedBackend(mode.fill)
        self.device: int | None = None
        """Inside a per-device function, the simulated device."""
        self.functions_run: set[str] = set()
        self.overwritten: set[tuple[str, str]] = set()
        """The parameters whose arguments a call has changed, each with its function."""
        self.given_tensors: set[Var] = set()
        """The parameters that have had a tensor from the caller."""
        self._is_poison_confined = mode == POISONED and kernels is not None
        """Whether the kernel calls so far have been seen to write over the poison, and to take in none."""
        self.relayouts: dict[str, Relayout] = {}
        self.scopes_run: set[SeqExpr] = set()
        self.kernel_runs: dict[tuple[str, Hashable], KernelRun] = {}
        """The first call of each kernel with each set of shapes."""
        self._cache, self._kernels = kernels, dict[str, Kernel]()

    def run(self, function: str, args: Sequence[Any]) -> Any:
        """Runs `function` with its prints silenced, since a trace runs a program many times."""
        self.functions_run.add(function)
        with contextlib.redirect_stdout(io.StringIO()):
            given = self.prepared(tuple(args))
            self._freeze(*tensors_in(given))
            self.given_tensors.update(
                param
                for param, arg in zip(self.stage[function].params, given, strict=False)
                if tensors_in(arg)
            )
            held = in_storage(given) if self.tracks_writes else given
            result = self.function(self.launchers.get(function, function))(*held)
        if self.tracks_writes:
            for param, old, new in zip(
                self.stage[function].params, given, contents(self.xp, held), strict=True
            ):
                if any(
                    a is not b and unequal(a, b).any()
                    for a, b in zip(tensors_in(old), tensors_in(new), strict=True)
                ):
                    self.overwritten.add((function, param.name))
        return result

    def prepared(self, args: tuple[Any, ...]) -> Any:
        """Arguments from outside, as this runner takes them."""
        return widened_value(args, self.mode.widened)

    def cast(self, array: Any, dtype: str) -> Any:
        """`array` for a parameter that the stage declares with this dtype."""
        return array.astype(numpy_dtype(WIDE if dtype in self.mode.widened else dtype), copy=False)

    def constant(self, constant: Constant) -> Any:
        self._freeze(constant.data)
        return constant.data

    def _freeze(self, *arrays: Any) -> None:
        """The interpreter gives a copy to whatever writes."""
        if self._cache:
            for array in arrays:
                self._cache.digests.freeze(array)

    def original(self, binding: Binding) -> Binding:
        return self._originals.get(binding, binding)

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            self._kernels[name] = _RunnersKernel(
                name, self._runnable(name), self.mode.as_written, runner=self
            )
        return self._kernels[name]

    def _runnable(self, name: str) -> PrimFunc:
        kernel, dtypes = self.module[name], self.mode.widened
        assert isinstance(kernel, PrimFunc)
        if self._cache is None or self._nudge:
            return widened_kernel(kernel, dtypes, self._nudge) if dtypes else kernel
        kernel = self._cache.canonical(kernel)
        return self._cache.widened(kernel, dtypes) if dtypes else kernel

    def run_kernel(
        self, kernel: Kernel, xp: Backend, args: Sequence[Any], outputs: Collection[int]
    ) -> list[Any]:
        if self._cache is None:
            return kernel.run(xp, args, outputs)
        shapes = tuple(getattr(arg, "shape", None) for arg in args)
        self.kernel_runs.setdefault((kernel.name, shapes), KernelRun(kernel, args))
        after = self._cache.call(kernel, self.mode.fill, args, outputs, lambda: kernel.run(xp, args, outputs))
        if self._is_poison_confined:
            self._is_poison_confined = self._cache.ignores_fill(kernel, args, outputs, after)
        return after

    @property
    def may_depend_on_fill(self) -> bool:
        """If not, the runs so far would give the same bits whatever new memory held."""
        return self.xp.has_poisoned or not self._is_poison_confined

    @contextlib.contextmanager
    def calling_kernel(self, inputs: Any) -> Iterator[None]:
        """Poison in the inputs counts. That in the outputs and the scratch is for `run_kernel` to judge."""
        contents(self.xp, inputs)
        self._is_poison_confined = not self.may_depend_on_fill
        yield
        self.xp.has_poisoned = False

    def scope(self, scope: SeqExpr, env: Environment) -> Task:
        self.scopes_run.add(scope)
        return super().scope(scope, env)

    def to_host(self, value: Any) -> Any:
        return super().to_host(contents(self.xp, value))

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        if op in _KERNEL_CALLS:
            with self.calling_kernel(self.value(call.args[1], env) if self.tracks_writes else ()):
                return super().operate(op, call, env)
        result = super().operate(op, call, env)
        if self.mode.widened and op.memory == "allocates":
            if isinstance(result, Storage):
                result.nbytes *= GROWTH
            elif isinstance(result, StorageView):
                result = replace(result, start=result.start * GROWTH)
        return result

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        # A registered function may return narrow floats, whatever it is given.
        super().bind(binding, widened_value(value, self.mode.widened), env)

    def worker(self, mesh: DeviceMesh, position: Index) -> Self:
        self._is_poison_confined = False
        worker = copy.copy(self)
        worker.xp, worker.device = PoisonedBackend(self.mode.fill, mesh, position), device_at(mesh, position)
        worker._kernels = {}
        return worker


@dataclass(frozen=True, slots=True)
class _RunnersKernel(Kernel):
    runner: Runner = field(kw_only=True, repr=False)

    def run(self, xp: Backend, args: Sequence[Any], outputs: Collection[int]) -> list[Any]:
        return self.runner.run_kernel(Kernel(self.name, self.function, self.as_written), xp, args, outputs)

    def run_in_place(self, xp: Backend, args: Sequence[Any]) -> Any:
        outputs = self.outputs
        with self.runner.calling_kernel(tuple(arg for at, arg in enumerate(args) if at not in outputs)):
            return Kernel.run_in_place(self, xp, args)

    def __deepcopy__(self, memo: object) -> Self:
        return self
