"""Running kernels as array programs.

A kernel is lowered to loops over scalars. For each set of sizes it is then specialised. Its schedule is
undone if that is proved to change nothing, and otherwise its threads are put in lockstep. Its loops are then
tested for dependences, and a plan is made, which one executor follows on NumPy or under JAX's tracing.
`races` follows a plan too, and watches each access. `reference` says what the result must be.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, get_args

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule, PrimFunc, as_module
from workbench.ir.kernel import Buffer, For, statements, symbols_defined_by
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView, reinterpret
from workbench.runtime.kernels.arguments import bind_symbols, check_overlaps, lowered_arguments
from workbench.runtime.kernels.engines import is_known
from workbench.runtime.kernels.executor import execute
from workbench.runtime.kernels.loop_order import Purpose
from workbench.runtime.kernels.lowering import lower
from workbench.runtime.kernels.plan import KernelPlan, Tier
from workbench.runtime.kernels.planner import plan
from workbench.runtime.kernels.races import Race, barrier_scopes, find_race, synced_scopes
from workbench.runtime.kernels.specialize import Specialized, specialize
from workbench.runtime.kernels.threads import has_threads, in_lockstep
from workbench.runtime.kernels.unscheduling import Unscheduled, is_scheduled, unscheduled
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import contents, map_tensors
from workbench.symbolic import Imm, Scalar, Symbol, literal

__all__ = ["TYPICAL_SIZE", "BlockTier", "Kernel", "Race", "kernel_tiers"]

TYPICAL_SIZE = 64
_Values: TypeAlias = tuple[tuple[Symbol, Imm], ...]


@dataclass(frozen=True, slots=True)
class Kernel:
    """A kernel as a value."""

    name: str
    function: PrimFunc
    as_written: bool = False
    """Whether sums and products of narrow floats round at each step, in the order of the loops, as TVM's code
    does. By default they accumulate in float32."""

    @property
    def outputs(self) -> list[int]:
        """The positions of the parameters that it may write to."""
        lowered = lower(self.function)
        return [
            position for position, param in enumerate(lowered.function.params) if param in lowered.written
        ]

    def symbols(self, args: Sequence[Any]) -> dict[Symbol, Scalar]:
        """Checks the arguments, and gives the values of the scalar parameters and of the sizes."""
        return self._bound(NumpyBackend(), args)[0]

    def _bound(self, xp: Backend, args: Sequence[Any]) -> tuple[dict[Symbol, Scalar], dict[Buffer, Any]]:
        function = lower(self.function).function
        try:
            args = lowered_arguments(xp, self.function, args)
            symbols = bind_symbols(function, args)
        except WorkbenchError as error:
            raise WorkbenchError(f"calling `{self.name}`: {error.message}") from None
        return symbols, {
            x: arg for x, arg in zip(function.params, args, strict=True) if isinstance(x, Buffer)
        }

    def run(self, xp: Backend, args: Sequence[Any], outputs: Collection[int]) -> list[Any]:
        """The arguments as they are once the kernel has run. It may only write to those at `outputs`.

        If the kernel returns a value, that follows them as an array of rank 0.
        """
        lowered, (symbols, buffers) = lower(self.function), self._bound(xp, args)
        params, results = lowered.function.params, list(args)
        for position in self.outputs:
            if position not in outputs:
                raise WorkbenchError(
                    f"`{self.name}` writes to its input `{params[position].name}`, "
                    "which needs R.call_tir_inplace"
                )
        if xp.lax is not None and len(buffers) == len(lowered.described):
            xp = NumpyBackend()  # it touches no tensor, and so Python can see what it returns
        with np.errstate(all="ignore"):
            after: Mapping[Any, Any] = execute(
                xp, self.plan(symbols), buffers, lowered.written & buffers.keys()
            )
        for position in self.outputs:
            given = args[position]
            results[position] = reinterpret(xp, after[params[position]], given.shape, given.dtype, 0)
        return results if lowered.result is None else [*results, after[lowered.result]]

    def run_in_place(self, xp: Backend, args: Sequence[Any]) -> Any:
        """A direct call, whose results are written into the storage of its arguments.

        It gives the number that the kernel returns, or an empty tuple.
        """
        lowered = lower(self.function)
        views = {
            param: arg
            for param, arg in zip(lowered.function.params, args, strict=False)
            if isinstance(param, Buffer) and isinstance(arg, StorageView)
        }
        check_overlaps(self.name, lowered.function, views, lowered.written)
        outputs = [position for position in self.outputs if lowered.function.params[position] in views]
        after = self.run(xp, map_tensors(contents(xp, tuple(args)), xp.asarray), outputs)
        for position in outputs:
            args[position].write(after[position])
        if lowered.result is None:
            return ()
        if not is_known(after[-1]):
            raise UnsupportedError(f"JAX cannot give the number that `{self.name}` returns while it traces")
        return after[-1].item()

    def race(self, args: Sequence[Any], earlier: PrimFunc | None = None) -> Race | None:
        """The first data race when the kernel runs on these NumPy arrays, which do not change.

        TVM inserts the barriers of shared memory late. So one counts as missing only if the kernel is lowered
        and has others, or if `earlier`, which is the kernel before some pass, had all that it needed.
        """
        loops = (each for each in statements(self.function.body) if isinstance(each, For))
        if all(loop.kind in ("serial", "unroll") for loop in loops):
            return None
        race = self._race(args, synced_scopes(self.function, earlier))
        if race and race.lacks_barrier and earlier is not None and (had := barrier_scopes(earlier)):
            with suppress(WorkbenchError):  # the pass may have changed the signature
                if Kernel(self.name, earlier)._race(args, had):
                    return self._race(args, set())
        return race

    def _race(self, args: Sequence[Any], synced: Collection[str]) -> Race | None:
        symbols, buffers = self._bound(NumpyBackend(), args)
        with np.errstate(all="ignore"):
            proved = None if synced else _unscheduled(self.function, _literals(symbols))
            if proved and proved.excludes_races:
                return None
            watched = _plan(self.function, _literals(symbols), "races")
            return find_race(watched, buffers, synced) if watched.may_race else None

    def plan(self, symbols: Mapping[Symbol, Scalar]) -> KernelPlan:
        with np.errstate(all="ignore"):
            return _plan(self.function, _literals(symbols), "as written" if self.as_written else "speed")

    def __call__(self, *args: Any) -> Any:
        raise UnsupportedError(f"the kernel `{self.name}` can only be called from a Relax function")


def _literals(symbols: Mapping[Symbol, Scalar]) -> _Values:
    """A key for a plan. Unlike Python's numbers, literals tell 0.0 from -0.0."""
    return tuple((symbol, literal(value, symbol.dtype)) for symbol, value in symbols.items())


@lru_cache(maxsize=2048)
def _plan(kernel: PrimFunc, values: _Values, purpose: Purpose) -> KernelPlan:
    found = _unscheduled(kernel, values) if purpose == "speed" else None
    return plan(found.kernel if found else _as_scheduled(kernel, values), purpose)


@lru_cache(maxsize=2048)
def _unscheduled(kernel: PrimFunc, values: _Values) -> Unscheduled | None:
    return unscheduled(*_specialized(kernel, values)) if is_scheduled(kernel) else None


@lru_cache(maxsize=128)
def _as_scheduled(kernel: PrimFunc, values: _Values) -> Specialized:
    specialized, is_threaded = _specialized(kernel, values)
    return in_lockstep(specialized) if is_threaded else specialized


@lru_cache(maxsize=128)
def _specialized(kernel: PrimFunc, values: _Values) -> tuple[Specialized, bool]:
    """And whether its threads work together."""
    function, symbols = lower(kernel).function, {symbol: value.value for symbol, value in values}
    is_threaded = has_threads(function)
    return specialize(function, symbols, is_threaded), is_threaded


@dataclass(frozen=True, slots=True)
class BlockTier:
    """How one block of a kernel runs. Stores outside any block go by the name of their buffer."""

    kernel: str
    block: str
    tier: Tier
    reason: str


def kernel_tiers(mod: IRModule | PrimFunc, /, **sizes: Scalar) -> list[BlockTier]:
    """Which tier each block takes, and why: "view", "gather", "dot", "reduce" or "loop".

    A kernel is planned for the sizes that it is called with. Give those by name; any other counts as 64.
    """
    kernels = {name: f for name, f in as_module(mod).functions.items() if isinstance(f, PrimFunc)}
    lowered = {name: lower(kernel).function for name, kernel in kernels.items()}
    symbols = {name: {*each.size_symbols, *symbols_defined_by(each.params)} for name, each in lowered.items()}
    if unknown := sizes.keys() - {symbol.name for found in symbols.values() for symbol in found}:
        raise WorkbenchError(f"no kernel has a size or a scalar parameter named `{min(unknown)}`")
    rows: dict[tuple[str, str], BlockTier] = {}
    order = get_args(Tier).index
    for name, kernel in kernels.items():
        values = {
            symbol: sizes.get(symbol.name, TYPICAL_SIZE)
            for symbol in symbols[name]
            if symbol.dtype != "handle"
        }
        for choice in Kernel(name, kernel).plan(values).choices:
            known = rows.get((name, choice.block))
            if known is None or order(choice.tier) > order(known.tier):
                rows[name, choice.block] = BlockTier(name, choice.block, choice.tier, choice.reason)
    return list(rows.values())
