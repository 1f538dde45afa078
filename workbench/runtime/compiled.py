"""What `wb.compile` returns: a module's functions, compiled by JAX on demand."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from operator import is_
from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl

from workbench.analysis import reachable, typed_values
from workbench.analysis.donation import Donate, donated_parameters
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Function, IRModule, StructInfo, TupleStructInfo, Var, leaves, tensor_of
from workbench.ir.arrays import aligned_copy
from workbench.ir.foreign import native
from workbench.ir.kernel import PrimFunc, loads, statements
from workbench.ir.relations import defined_symbols, restrict
from workbench.runtime import settings
from workbench.runtime.device_inference import is_opaque
from workbench.runtime.donation import call_donating, jax_arrays, owning
from workbench.runtime.driver import Driver
from workbench.runtime.executable import Executable
from workbench.runtime.jax_transforms import (
    InlineTracer,
    put_arguments,
    require_same_device_count,
    to_ambient_mesh,
    to_module_mesh,
)
from workbench.runtime.jitted import OWN_PROGRAMS
from workbench.runtime.kernels.compiled import CompiledKernel
from workbench.runtime.machine import match_arguments
from workbench.runtime.packing import pack, unpack
from workbench.runtime.program import Program, Runnable, require_alive
from workbench.runtime.recompilation import GrowingSizes
from workbench.runtime.replay import Recorder, Replay, Replays, recording
from workbench.runtime.single_program import SingleProgram
from workbench.runtime.sources import LazyTensor, as_lazy
from workbench.runtime.tracer import opaque_to_folding, with_declared_shardings
from workbench.runtime.transfers import fetched, taken_over
from workbench.runtime.values import Environment, map_tensors, matched, tensors_in
from workbench.sharding import in_users_names, per_device, propagate, with_workers
from workbench.symbolic import PrimExpr

_LOWERING_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "rocm": "rocm", "tpu": "tpu"}


class CompiledFunction(Runnable):
    """A Relax function on JAX. Call it with arrays, by position or by parameter name.

    It is compiled once for each set of argument shapes, and works under `jax.jit`, `jax.grad` and `jax.vmap`.
    """

    def __init__(
        self,
        drivers: "_Drivers",
        name: str,
        entry: str,
        results: str,
        precision: str | None,
        donated: Collection[str],
    ) -> None:
        super().__init__(drivers.current, name, entry)
        self._drivers, self._results, self._chosen_precision = drivers, results, precision
        self._donated = (
            frozenset(at for at, x in enumerate(self._function.params) if x.name in donated)
            if donated
            else frozenset()
        )
        self._single_programs: dict[Driver, SingleProgram | None] = {}
        self._replays, self._growing = Replays(OWN_PROGRAMS), GrowingSizes(name)

    @property
    def platform(self) -> str:
        """The platform of the meshes, and of the tensors that have no vdevice: cpu, gpu or tpu."""
        return self._driver.devices.platform

    @property
    def _driver(self) -> Driver:
        return self._drivers.current

    @property
    def _precision(self) -> str:
        return self._chosen_precision or settings.matmul_precision()

    def place(self, **named: Any) -> dict[str, Any]:
        """Copy arguments to their devices once, so that calls with the results move nothing.

        A tensor may be anything that can be sliced, such as a memory map or a safetensors slice, or a
        function from a tuple of slices to that block. Only the shards of this process's devices are read.
        """
        params = {param.name: param.struct_info for param in self._function.params}
        if unknown := named.keys() - params.keys():
            raise WorkbenchError(f"`{self.name}` has no parameter {min(unknown)!r}")
        with self._settings():
            return {
                name: self._put(params[name], _checked_argument(params[name], native(value), name))
                for name, value in named.items()
            }

    def stablehlo(self, *args: Any, platform: str = "cpu", **named: Any) -> str:
        """The function's StableHLO for "cpu", "cuda" or "tpu", none of which need be present.

        Only the arguments' shapes and dtypes are used, so a `jax.ShapeDtypeStruct` will do for a tensor.
        """
        if platform not in _LOWERING_PLATFORMS:
            raise WorkbenchError(f"the platform is one of {', '.join(_LOWERING_PLATFORMS)}; not {platform!r}")
        matched_args = self._matched(native(self._in_order(args, named)))
        given = pack(map_tensors(matched_args, lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype)))
        with self._settings():
            traced = jax.jit(lambda packed: pack(self._trace(unpack(packed))[0])).trace(given)
            return str(traced.lower(lowering_platforms=(_LOWERING_PLATFORMS[platform],)).as_text())

    @property
    def _function(self) -> Function:
        if not isinstance(function := self._closure.function, Function):
            raise UnsupportedError(f"`{self.name}` is not a Relax function")
        return function

    def _matched(self, args: Sequence[Any]) -> tuple[Any, ...]:
        env: Environment = {}
        match_arguments(self.name, self._function, args, env)
        return tuple(env[param] for param in self._function.params)

    @property
    def _single_program(self) -> SingleProgram | None:
        if (driver := self._driver) not in self._single_programs:
            self._single_programs[driver] = SingleProgram.of(driver, self._closure.name)
        return self._single_programs[driver]

    def _run(self, args: tuple[Any, ...]) -> Any:
        run: Callable[[tuple[Any, ...]], Any]
        if (replay := self._replays.get(args)) and (executables := replay.executables()) is not None:
            if not self._donated:
                return self._run_again(replay, executables, args)
            run = partial(self._run_again, replay, executables)
            if any(array.is_deleted() for array in jax_arrays(args)):
                self._require_alive(args)
        else:
            run, args = self._run_checked, native(args)
            self._require_alive(args)
            if not self._donated or len(args) != len(self._names) or _has_tracers(args):
                return run(args)
        return call_donating(run, self._function.params, self._donated, args)

    def _run_again(self, replay: Replay, executables: Sequence[Executable], args: tuple[Any, ...]) -> Any:
        try:
            result = replay.run(executables, args)
            if self._results == "numpy":
                is_one = type(result) is ArrayImpl
                return self._to_numpy(result) if is_one else map_tensors(result, self._to_numpy)
        except WorkbenchError as error:
            raise self._drivers.in_users_names(error) from error.__cause__
        except (RuntimeError, ValueError) as error:
            if not self._donated:  # otherwise they were checked, and this call may have deleted them
                self._require_alive(args)
            raise self._explained(error) from None
        if replay.is_in_place:
            return result
        with self._settings():
            return self._as_result(result)

    def _run_checked(self, args: tuple[Any, ...]) -> Any:
        compilations = self._driver.compilations
        try:
            if _has_tracers(args):
                return self._run_in_users_trace(args)
            result = self._run_recorded(args) if self._may_replay else self._run_unrecorded(args)
        except WorkbenchError as error:
            raise self._drivers.in_users_names(error) from error.__cause__
        settings.check_results(self.name, result)
        if self._driver.compilations > compilations:
            self._growing.compiled_for(self._function.params, args)
        return result

    @cached_property
    def _may_replay(self) -> bool:
        """It becomes false once a call has needed the host."""
        declared = *(param.struct_info for param in self._function.params), self._function.ret_struct_info
        has_storages = self._driver.tracks_writes and not self._single_program
        return jax.process_count() == 1 and not has_storages and not any(map(is_opaque, declared))

    def _run_unrecorded(self, args: tuple[Any, ...]) -> Any:
        with self._settings():
            return self._as_result(self._drive(args))

    def _run_recorded(self, args: tuple[Any, ...]) -> Any:
        with self._settings():
            args = self._matched(args)
            token = recording.set(recorder := Recorder(args))
            try:
                found = self._drive(recorder.args)
            finally:
                recording.reset(token)
            result, replay = self._as_result(found), recorder.replay(found)
        self._may_replay = not recorder.needs_host
        if replay:
            replay.is_in_place = all(map(is_, tensors_in(found), tensors_in(result)))
            replay.is_read_at_once = self._results == "numpy"
            self._replays.add(args, replay)
        return result

    def _drive(self, args: tuple[Any, ...]) -> Any:
        if program := self._single_program:
            return program(self._matched(args), self._donated)
        with owning([arg for at, arg in enumerate(args) if at in self._donated]):
            return self._driver.function(self._closure.name)(*args)

    def _as_result(self, result: Any) -> Any:
        """The result in the form that `results=` asks for. It shares no memory with an argument."""
        if self._results == "numpy":
            return map_tensors(result, lambda tensor: self._to_numpy(fetched(tensor)))
        return self._put(self._function.ret_struct_info, result)

    @cached_property
    def _to_numpy(self) -> Callable[[Any], Any]:
        """XLA gives each result of a program new memory. The host may pass on an argument or a constant."""
        return taken_over if self._single_program and not self._donated else np.array

    def _put(self, struct_info: StructInfo, value: Any) -> Any:
        return jax.block_until_ready(self._driver.put(struct_info, map_tensors(value, _unshared)))

    @contextmanager
    def _settings(self) -> Iterator[None]:
        try:
            with settings.running(self._precision):
                yield
        except jax.errors.JaxRuntimeError as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        is_full = str(error).startswith("RESOURCE_EXHAUSTED")
        return WorkbenchError(f"`{self.name}` ran out of memory. {error}") if is_full else error

    def _trace(self, args: Sequence[Any]) -> tuple[Any, InlineTracer]:
        tracer = InlineTracer(self._driver.module, self._driver.devices, {})
        args = map_tensors(tuple(args), opaque_to_folding)
        return map_tensors(tracer.function(self._closure.name)(*args), jax.numpy.asarray), tracer

    def _run_in_users_trace(self, args: Sequence[Any]) -> Any:
        """Inlines the function into the user's `jit`, `grad` or `vmap`."""
        # Switching 64-bit types on for part of a trace breaks it, and leaving them off would narrow silently.
        narrows = not jax.config.values["jax_enable_x64"]
        if narrows and (wide := _first_64_bit_value(self._driver.module, self.name)):
            raise WorkbenchError(
                f"{wide} has 64-bit values, so inside a JAX transformation `{self.name}` needs "
                'jax.config.update("jax_enable_x64", True)'
            )
        args, devices = self._matched(args), self._driver.devices
        if not devices.device_lists:
            with settings.tracing(self._precision):
                return unpack(self._trace_with_checks(pack(args)))
        require_same_device_count(self.name, devices)
        # Under a bare `grad`, per-device functions would be compiled at each call. One `jit` keeps them.
        run = self._jitted_trace if len(devices.device_lists) == 1 else self._trace_with_checks
        params = TupleStructInfo(param.struct_info for param in self._function.params)
        # Under a mesh with explicit axes, types name that mesh, and only replicated arrays can leave it.
        is_explicit = bool(jax.sharding.get_abstract_mesh().explicit_axes)
        args = to_ambient_mesh(args) if is_explicit else args
        with settings.tracing(self._precision), settings.outside_mesh():
            put = to_module_mesh if is_explicit else put_arguments
            result = unpack(run(pack(put(devices, params, args))))
        return to_ambient_mesh(result) if is_explicit else result

    def _trace_with_checks(self, packed: Any) -> Any:
        result, tracer = self._trace(unpack(packed))
        declared = self._function.ret_struct_info
        return pack(with_declared_shardings(self._driver.devices, declared, tracer.checked(declared, result)))

    @cached_property
    def _jitted_trace(self) -> Any:
        return jax.jit(self._trace_with_checks)

    def __repr__(self) -> str:
        return f"<function {self.name}, on JAX ({self.platform})>"


def _has_tracers(args: Sequence[Any]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args))


def _checked_argument(struct_info: StructInfo, value: Any, name: str) -> Any:
    """Checks one argument alone. A size that depends on other arguments is checked at the call."""
    require_alive(value, name)
    own = restrict(struct_info, set(defined_symbols(struct_info)))
    return matched(own, as_lazy(struct_info, value, name), name, {})


def _unshared(array: Any) -> Any:
    """JAX may use a NumPy array's memory as its own, and would then see the user's later writes."""
    return array if isinstance(array, jax.Array | LazyTensor) else aligned_copy(array)


def _first_64_bit_value(module: IRModule, name: str) -> str | None:
    for callee in reachable(module, [name]):
        function = module[callee]
        if isinstance(function, PrimFunc):
            scalars = (expr for statement in statements(function.body) for expr in statement.expressions)
            if any(map(_computes_64_bit_data, scalars)):
                return f"the kernel `{callee}`"
        for value in typed_values(function):
            tensors = filter(None, map(tensor_of, leaves(value.struct_info)))
            if any(str(tensor.dtype).endswith("64") for tensor in tensors):
                return f"`{value.name}`" if isinstance(value, Var) else "a constant"
    return None


def _computes_64_bit_data(expr: PrimExpr) -> bool:
    """Arithmetic on indices alone does not count: it is mostly done on the host."""
    is_wide = expr.dtype.endswith("64") and next(loads(expr), None) is not None
    return is_wide or any(map(_computes_64_bit_data, expr.operands))


class _Drivers:
    """One driver for each `jax.default_device` under which the module is called."""

    def __init__(self, given: IRModule, runnable: IRModule, platform: str | None) -> None:
        self._given, self._runnable, self._platform = given, runnable, platform
        self._by_device: dict[Any, Driver] = {}

    @property
    def current(self) -> Driver:
        if (device := settings.default_device()) not in self._by_device:
            self._by_device[device] = Driver(self._runnable, self._platform, device)
        return self._by_device[device]

    def in_users_names(self, error: WorkbenchError) -> WorkbenchError:
        return error if self._runnable is self._given else in_users_names(error, self._given, self._runnable)


class CompiledModule(Program[CompiledFunction | CompiledKernel]):
    """The functions of a module on JAX, by name: `wb.compile(mod)["main"](x)`."""

    def __init__(
        self, given: IRModule, platform: str | None, results: str, precision: str | None, donate: Donate
    ) -> None:
        public = {
            name: x for name, x in given.relax_functions().items() if not x.is_private or name == "main"
        }
        donated = donated_parameters(public, donate)
        module = propagate(given, only_annotated=True)
        runnable, entries = with_workers(per_device(module))
        drivers = _Drivers(given, runnable, platform)

        def function(name: str) -> CompiledFunction | CompiledKernel:
            if isinstance(module[name], PrimFunc):
                return CompiledKernel(drivers.current.kernel(name), drivers.current.devices, precision)
            names = [param.name for param in donated.get(name, ())]
            return CompiledFunction(drivers, name, entries[name], results, precision, names)

        super().__init__(module, {name: function(name) for name in module})
        self.platform = drivers.current.devices.platform

    def __getitem__(self, name: str) -> CompiledFunction | CompiledKernel:
        # Of a union that is a type argument, Jupyter's completer sees only one member, picked by chance.
        return super().__getitem__(name)
