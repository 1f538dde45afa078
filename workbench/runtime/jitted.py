"""`jax.jit` for a piece of a module, with programs that are shared between all pieces of one structure.

A shared program knows no name, line or weight of the module that it was first traced from. Its constants
are arguments, and it only says whether its checks held. Whoever needs to know more traces their own module.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from typing import Any, NoReturn, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Constant, DeviceMesh, IRModule
from workbench.progress import Progress
from workbench.runtime import settings
from workbench.runtime.code_space import make_room, program_cache
from workbench.runtime.device_spec import DeviceSpec
from workbench.runtime.devices import Devices
from workbench.runtime.interruptible import Executable
from workbench.runtime.partition import Run
from workbench.runtime.structure import Structure
from workbench.runtime.tracer import Tracer
from workbench.runtime.transfers import fetched, stand_in

SHARED_OPERATORS = 20_000
"""How much is kept for later modules. Machine code grows with the operators, so they are what is counted."""
LEAST_OPERATORS = 100
"""What a shorter program counts as."""
OWN_PROGRAMS = 1024
"""For how many sets of shapes a piece keeps its programs, whether or not they are still shared."""

shared = program_cache(SHARED_OPERATORS)


class Host(Protocol):
    module: IRModule
    devices: Devices
    tracks_writes: bool

    def placed_constant(self, constant: Constant, place: DeviceSpec) -> Any: ...


class Jitted:
    """It is called under `settings.running`, with arrays that are on its place."""

    def __init__(
        self, host: Host, title: str, run: Run, parts: Iterable[Any], trace: Callable[[Tracer, Any], Any]
    ) -> None:
        """`trace` takes a tracer and packed values. It must depend on no IR but `parts` and their callees."""
        self._host, self._title, self._trace_piece = host, title, trace
        self._place, self._weight = run.place, max(run.length, LEAST_OPERATORS)
        self._sharding = host.devices.sharding(self._place)
        structure = Structure(host.module, parts)
        self._key, self._constants = structure.key, structure.constants
        self._own = program_cache(OWN_PROGRAMS)

    @cached_property
    def _placed(self) -> list[Any]:
        return [self._host.placed_constant(constant, self._place) for constant in self._constants]

    def __call__(self, args: Any) -> Any:
        if self._sharding.addressable_devices:
            results, checks = self.executable(args)(args, self._placed)
        else:
            # The mesh is on other processes. Tracing still gives the shapes, and the errors that they meet.
            shapes = jax.eval_shape(self._trace, args, self._placed)
            results, checks = jax.tree.map(partial(stand_in, sharding=self._sharding), shapes)
        if checks is not None and not (held := np.asarray(fetched(checks))).all():
            self._complain(args, int(held.argmin()))
        return results

    def repeated(self, executable: Executable, args: Any) -> Any:
        """The results of a program that has run on such arguments before, or None if a check failed."""
        results, checks = executable(args, self._placed)
        return results if checks is None or np.asarray(checks).all() else None

    def executable(self, args: Any) -> Executable:
        arrays, tree = jax.tree.flatten(args)
        signature = (
            tree,
            settings.matmul_precision(),
            *((array.shape, array.dtype, array.sharding) for array in arrays),
        )
        if (executable := self._own.get(signature)) is None:
            with Progress(self._title) as progress:
                executable = self._shared_or_new(signature, args, progress)
                progress.step = "in XLA"
                executable.wait()
            self._own.add(signature, executable)
        return executable

    def _shared_or_new(self, signature: Hashable, args: Any, progress: Progress) -> Executable:
        key = (
            self._key,
            signature,
            (self._sharding, self._host.devices.platform, self._host.tracks_writes),
        )
        if (executable := shared.get(key)) is None or executable.has_failed:
            make_room()
            executable = self._new(args, progress)
            shared.add(key, executable, self._weight)
        return executable

    def _new(self, args: Any, progress: Progress) -> Executable:
        # JAX keeps what it learns for as long as the function lives, so each program gets one of its own.
        def segment(args: Any, constants: list[Any]) -> Any:
            return self._trace(args, constants)

        with self._host.devices.computing_on(self._place):
            progress.step = "tracing"
            traced = jax.jit(segment).trace(*jax.tree.map(_abstract, (args, self._placed)))
            progress.step = "lowering to StableHLO"
            return Executable(traced.lower(), has_peers=isinstance(self._place, DeviceMesh))

    def _tracer(self, constants: list[Any]) -> Tracer:
        return Tracer(
            self._host.module, self._host.devices, dict(zip(self._constants, constants, strict=True))
        )

    def _trace(self, args: Any, constants: list[Any]) -> tuple[Any, Any]:
        """The results, and whether each check held."""
        tracer = self._tracer(constants)
        results = self._trace_piece(tracer, args)
        checks = [holds for holds, _ in tracer.xp.requirements]
        return results, jnp.stack(checks) if checks else None

    def _complain(self, args: Any, position: int) -> NoReturn:
        def trace_to_error(args: Any, constants: list[Any]) -> None:
            tracer = self._tracer(constants)
            self._trace_piece(tracer, args)
            (_, message), binding = tracer.xp.requirements[position], tracer.blame[position]
            error = WorkbenchError(message, binding.origin.location)
            error.binding = binding.var.name
            raise error

        jax.eval_shape(trace_to_error, args, self._placed)
        raise AssertionError("tracing ends in the error")


def _abstract(array: jax.Array) -> jax.ShapeDtypeStruct:
    """Without the array's weak type, which would change how it promotes."""
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)
