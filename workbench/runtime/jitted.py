"""`jax.jit` for a segment or a function, with compiled programs shared between structurally equal IR.

A shared program holds no names, lines or weights. Its constants are arguments, and it returns only whether
each run-time check held. To report a failed check, the caller's own module is traced again.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh, StructInfo
from workbench.progress import Progress
from workbench.runtime import settings
from workbench.runtime.code_space import ProgramCache, make_room
from workbench.runtime.executable import Executable
from workbench.runtime.in_place import InPlaceExecutable, InPlaceProgram, result_shardings
from workbench.runtime.partition import Segment
from workbench.runtime.replay import recording
from workbench.runtime.structure import Structure
from workbench.runtime.tracer import Tracer
from workbench.runtime.transfers import fetched, stand_in

if TYPE_CHECKING:
    from workbench.runtime.driver import Driver

SHARED_OPERATORS = 20_000
"""The capacity of the cache that all modules share, in operators, since machine code grows with them."""
LEAST_OPERATORS = 100
"""The least weight of a program in that cache."""
OWN_PROGRAMS = 1024
"""The number of argument signatures for which each `Jitted` keeps its programs, shared or not."""

shared = ProgramCache(SHARED_OPERATORS)


class Jitted:
    """Call it under `settings.running`, with arrays that are on the segment's device."""

    def __init__(
        self,
        driver: "Driver",
        title: str,
        segment: Segment,
        parts: Iterable[Any],
        trace: Callable[[Tracer, Any], Any],
        result_type: StructInfo,
    ) -> None:
        """`trace` takes a tracer and packed values. It must depend on no IR but `parts` and their callees."""
        self._result_type = result_type
        self._driver, self._title, self._trace_parts = driver, title, trace
        self._device, self._weight = segment.device, max(segment.length, LEAST_OPERATORS)
        self._sharding = driver.devices.sharding(self._device)
        structure = Structure(driver.module, parts)
        self._key, self._constants = structure.key, structure.constants
        self._own = ProgramCache(OWN_PROGRAMS)

    @cached_property
    def _device_constants(self) -> list[Any]:
        return [self._driver.device_constant(constant, self._device) for constant in self._constants]

    def __call__(self, args: Any, donated: frozenset[int] = frozenset()) -> Any:
        """The leaves of `args` at the `donated` positions may be overwritten."""
        if self._sharding.addressable_devices:
            executable = self._executable(args, donated)
            results, checks = executable(args, self._device_constants)
            if recorder := recording.get():
                recorder.ran(self, executable, args, results)
        else:
            # The mesh is on other processes. Tracing still gives the shapes, and the errors that they meet.
            shapes = jax.eval_shape(self._trace, args, self._device_constants)
            results, checks = jax.tree.map(partial(stand_in, sharding=self._sharding), shapes)
        if checks is not None and not (held := np.asarray(fetched(checks))).all():
            self._raise_failed_check(args, int(held.argmin()))
        return results

    def run_again(self, executable: Callable[..., Any], args: Any, precision: str) -> Any:
        """Runs an executable that an earlier call ran. This needs no `settings.running`."""
        results, checks = executable(args, self._device_constants)
        if checks is not None and not (held := np.asarray(checks)).all():
            with settings.running(precision):
                self._raise_failed_check(args, int(held.argmin()))
        return results

    def _executable(self, args: Any, donated: frozenset[int]) -> Executable:
        arrays, tree = jax.tree.flatten(args)
        types = ((array.shape, array.dtype, array.sharding) for array in arrays)
        signature = tree, settings.matmul_precision(), donated, *types
        if (executable := self._own.get(signature)) is None:
            with Progress(self._title) as progress:
                executable = self._shared_or_new(signature, args, donated, progress)
                progress.step = "in XLA"
                executable.wait()
            self._own.add(signature, executable)
        return executable

    def _shared_or_new(
        self, signature: Hashable, args: Any, donated: frozenset[int], progress: Progress
    ) -> Executable:
        key = self._key, signature, self._sharding, self._driver.devices.platform, self._driver.tracks_writes
        if (executable := shared.get(key)) is None or executable.has_failed:
            make_room()
            self._driver.compilations += 1
            executable = self._new(args, donated, progress)
            shared.add(key, executable, self._weight)
        return executable

    def _new(self, args: Any, donated: frozenset[int], progress: Progress) -> Executable:
        # JAX keeps what it learns for as long as the function lives, so each program gets one of its own.
        def segment(args: Any, constants: list[Any]) -> Any:
            return self._trace(args, constants)

        with self._driver.devices.computing_on(self._device), bulk_work():
            progress.step = "tracing"
            abstract = jax.tree.map(_abstract, (args, self._device_constants))
            is_multi_device = isinstance(self._device, DeviceMesh)
            if donated:
                shardings = partial(result_shardings, self._driver.devices, self._device, self._result_type)
                program = InPlaceProgram(self._trace_with_each_check, abstract, donated, shardings)
                return InPlaceExecutable(program, is_multi_device=is_multi_device)
            traced = jax.jit(segment).trace(*abstract)
            progress.step = "lowering to StableHLO"
            return Executable(traced.lower(), is_multi_device=is_multi_device)

    def _tracer(self, constants: list[Any]) -> Tracer:
        arrays = dict(zip(self._constants, constants, strict=True))
        return Tracer(self._driver.module, self._driver.devices, arrays)

    def _trace(self, args: Any, constants: list[Any]) -> tuple[Any, Any]:
        """The results, and whether each check held."""
        results, checks = self._trace_with_each_check(args, constants)
        return results, jnp.stack(checks) if checks else None

    def _trace_with_each_check(self, args: Any, constants: list[Any]) -> tuple[Any, list[Any]]:
        tracer = self._tracer(constants)
        results = self._trace_parts(tracer, args)
        return results, [holds for holds, _ in tracer.xp.requirements]

    def _raise_failed_check(self, args: Any, position: int) -> NoReturn:
        def trace_to_error(args: Any, constants: list[Any]) -> None:
            tracer = self._tracer(constants)
            self._trace_parts(tracer, args)
            (_, message), binding = tracer.xp.requirements[position], tracer.blame[position]
            error = WorkbenchError(message, binding.origin.location)
            error.binding = binding.var.name
            raise error

        jax.eval_shape(trace_to_error, args, self._device_constants)
        raise AssertionError("tracing ends in the error")


def _abstract(array: jax.Array) -> jax.ShapeDtypeStruct:
    """The array's type, less its weak type, which would change how it promotes."""
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)
