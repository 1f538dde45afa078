"""The fast path for a function that compiles to a single XLA program.

The host's checks and decisions in such a call depend only on the arguments' signature: their shapes, dtypes
and devices, and the values of the scalars. So a call with a known signature goes straight to XLA.
"""

from collections.abc import Hashable
from functools import partial
from itertools import compress, count
from typing import Any, Self
from weakref import WeakValueDictionary

import jax
import numpy as np

from workbench.ir import Function, GlobalVar, TupleStructInfo
from workbench.runtime import settings
from workbench.runtime.device_inference import is_opaque
from workbench.runtime.driver import Driver
from workbench.runtime.executable import Executable
from workbench.runtime.jitted import OWN_PROGRAMS, Jitted
from workbench.runtime.packing import pack, unpack
from workbench.runtime.partition import Segment, devices_in
from workbench.runtime.tracer import Tracer
from workbench.runtime.values import Shape, map_tensors


class SingleProgram:
    def __init__(self, driver: Driver, name: str, function: Function, segment: Segment) -> None:
        self._driver, self._device = driver, segment.device
        self._params = TupleStructInfo(param.struct_info for param in function.params)
        parts, trace = [GlobalVar(name)], partial(_traced_call, name)
        self._jitted = Jitted(driver, f"Compiling {name}", segment, parts, trace, function.ret_struct_info)
        self._executables: WeakValueDictionary[Hashable, Executable] = WeakValueDictionary()
        """By signature. It is weak, so that a program is freed when the caches evict it."""

    @classmethod
    def of(cls, driver: Driver, name: str) -> Self | None:
        """None if any part of the function must run on the host."""
        function, segment = driver.module[name], driver.partitioner.as_segment(name)
        if segment is None or not isinstance(function, Function):
            return None
        for declared in (*(param.struct_info for param in function.params), function.ret_struct_info):
            if is_opaque(declared) or devices_in(declared) - {segment.device, None}:
                return None
        return cls(driver, name, function, segment)

    def __call__(self, args: tuple[Any, ...], donated: frozenset[int]) -> Any:
        """The slow path, under `settings.running`. `args` have been checked against the signature.

        `donated` has the positions of the parameters that may be overwritten, and is the same at every call.
        """
        moved = pack(self._driver.put(self._params, args, self._device))
        is_donated = (at in donated for at, arg in enumerate(moved) for _ in jax.tree.leaves(arg))
        given = frozenset(compress(count(), is_donated))
        results = self._jitted(moved, given)
        pairs = zip(jax.tree.leaves(pack(args)), jax.tree.leaves(moved), strict=True)
        # An executable takes NumPy arrays to its devices by itself, but no others.
        if jax.process_count() == 1 and all(old is new or type(old) is np.ndarray for old, new in pairs):
            if len(self._executables) == OWN_PROGRAMS:
                self._executables.clear()
            executable = self._jitted.executable(moved, given)
            self._executables[_signature(args), settings.matmul_precision()] = executable
        return unpack(results)

    def call_cached(self, args: tuple[Any, ...], precision: str) -> Any:
        """The fast path. Returns None if the signature is new."""
        if (executable := self._executables.get((_signature(args), precision))) is None:
            return None
        return unpack(self._jitted.run_again(executable, pack(args), precision))


def _traced_call(name: str, tracer: Tracer, args: Any) -> Any:
    return pack(map_tensors(tracer.function(name)(*unpack(args)), jax.numpy.asarray))


def _signature(value: Any) -> Hashable:
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        return value.shape, value.dtype
    if kind is tuple:
        return tuple(map(_signature, value))
    if kind in (Shape, int, float, bool):
        return repr(value)
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        return value.shape, value.dtype, value.sharding
    return None
