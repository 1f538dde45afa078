"""A function that compiles to a single XLA program, so that it needs no interpreter on the host."""

from functools import partial
from itertools import compress, count
from typing import Any, Self

import jax

from workbench.ir import Function, GlobalVar, TupleStructInfo
from workbench.runtime.device_inference import is_opaque
from workbench.runtime.driver import Driver
from workbench.runtime.jitted import Jitted
from workbench.runtime.packing import pack, unpack
from workbench.runtime.partition import Segment, devices_in
from workbench.runtime.tracer import Tracer
from workbench.runtime.values import map_tensors


class SingleProgram:
    def __init__(self, driver: Driver, name: str, function: Function, segment: Segment) -> None:
        self._driver, self._device = driver, segment.device
        self._params = TupleStructInfo(param.struct_info for param in function.params)
        parts, trace = [GlobalVar(name)], partial(_traced_call, name)
        self._jitted = Jitted(driver, f"Compiling {name}", segment, parts, trace, function.ret_struct_info)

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
        """Call it under `settings.running`. `args` have been checked against the signature.

        `donated` has the positions of the parameters that may be overwritten, and is the same at every call.
        """
        moved = pack(self._driver.put(self._params, args, self._device))
        is_donated = (at in donated for at, arg in enumerate(moved) for _ in jax.tree.leaves(arg))
        return unpack(self._jitted(moved, frozenset(compress(count(), is_donated))))


def _traced_call(name: str, tracer: Tracer, args: Any) -> Any:
    return pack(map_tensors(tracer.function(name)(*unpack(args)), jax.numpy.asarray))
