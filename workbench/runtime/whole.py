"""A function that is one XLA program from its arguments to its results.

Whatever the host would check or decide in such a call depends only on the arguments' signature: their
shapes, dtypes and devices, and the values of the scalars. So a call like an earlier one goes straight to XLA.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

import jax
import numpy as np

from workbench.ir import FuncStructInfo, Function, GlobalVar, ObjectStructInfo, TupleStructInfo, leaves
from workbench.runtime import settings
from workbench.runtime.driver import Driver
from workbench.runtime.interruptible import Executable
from workbench.runtime.jitted import OWN_PROGRAMS, Jitted
from workbench.runtime.packing import pack, unpack
from workbench.runtime.partition import Run, places_in
from workbench.runtime.tracer import Tracer
from workbench.runtime.values import Shape, map_tensors


class WholeFunction:
    def __init__(self, driver: Driver, name: str, function: Function, run: Run) -> None:
        self._driver, self._place = driver, run.place
        self._params = TupleStructInfo(param.struct_info for param in function.params)
        self._jitted = Jitted(
            driver, f"Compiling {name}", run, [GlobalVar(name)], partial(_traced_call, name)
        )
        self._known: WeakValueDictionary[Hashable, Executable] = WeakValueDictionary()
        """Weak, so that a program is freed when the caches forget it."""

    @classmethod
    def of(cls, driver: Driver, name: str) -> Self | None:
        """None if the host has a part in the function."""
        function, run = driver.module[name], driver.partitioner.as_one_run(name)
        if run is None or not isinstance(function, Function):
            return None
        for stated in (*(param.struct_info for param in function.params), function.ret_struct_info):
            is_opaque = any(isinstance(leaf, ObjectStructInfo | FuncStructInfo) for leaf in leaves(stated))
            if is_opaque or places_in(stated) - {run.place, None}:
                return None
        return cls(driver, name, function, run)

    def __call__(self, args: tuple[Any, ...]) -> Any:
        """On arguments that have been matched, and under `settings.running`."""
        placed = pack(self._driver.put(self._params, args, self._place))
        results = self._jitted(placed)
        pairs = zip(jax.tree.leaves(pack(args)), jax.tree.leaves(placed), strict=True)
        # An executable takes NumPy arrays to its devices by itself, but no others.
        if jax.process_count() == 1 and all(
            given is put or type(given) is np.ndarray for given, put in pairs
        ):
            if len(self._known) == OWN_PROGRAMS:
                self._known.clear()
            self._known[_signature(args), settings.matmul_precision()] = self._jitted.executable(placed)
        return unpack(results)

    def again(self, args: tuple[Any, ...], precision: str) -> Any:
        """The result, or None if the call is unlike any before it, or has an error to report."""
        if (executable := self._known.get((_signature(args), precision))) is None:
            return None
        return unpack(self._jitted.repeated(executable, pack(args)))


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
