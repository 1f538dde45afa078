"""Running kernels as array programs.

For each set of sizes a kernel is specialised, its loops are tested for dependences, and a plan is made, which
one executor follows on NumPy or under JAX's tracing. `reference` says what the result must be.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule, PrimFunc, as_module
from workbench.ir.kernel import Buffer, symbols_defined_by, written_buffers
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.runtime.kernels.arguments import bind_symbols, check_overlaps
from workbench.runtime.kernels.executor import execute
from workbench.runtime.kernels.plan import KernelPlan, Tier
from workbench.runtime.kernels.planner import plan
from workbench.runtime.kernels.specialize import specialize
from workbench.runtime.values import contents, map_tensors
from workbench.symbolic import Imm, Scalar, Symbol, literal

__all__ = ["BlockTier", "Kernel", "kernel_tiers"]

_TYPICAL_SIZE = 64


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
        written = written_buffers(self.function.body)
        return [position for position, param in enumerate(self.function.params) if param in written]

    def symbols(self, args: Sequence[Any]) -> dict[Symbol, Scalar]:
        """Checks the arguments, and gives the values of the scalar parameters and of the sizes."""
        try:
            return bind_symbols(self.function, args)
        except WorkbenchError as error:
            raise WorkbenchError(f"calling `{self.name}`: {error.message}") from None

    def run(self, xp: Backend, args: Sequence[Any], outputs: Collection[int]) -> list[Any]:
        """The arguments as they are once the kernel has run. It may only write to those at `outputs`."""
        params, symbols = self.function.params, self.symbols(args)
        buffers = {param: arg for param, arg in zip(params, args, strict=True) if isinstance(param, Buffer)}
        written = written_buffers(self.function.body) & buffers.keys()
        for position, param in enumerate(params):
            if param in written and position not in outputs:
                raise WorkbenchError(
                    f"`{self.name}` writes to its input `{param.name}`, which needs R.call_tir_inplace"
                )
        with np.errstate(all="ignore"):
            after = execute(xp, self.plan(symbols), buffers, written)
        return [after[p] if isinstance(p, Buffer) else arg for p, arg in zip(params, args, strict=True)]

    def run_in_place(self, xp: Backend, args: Sequence[Any]) -> tuple[()]:
        """A direct call, whose results are written into the storage of its arguments."""
        params, written = self.function.params, written_buffers(self.function.body)
        views = {
            param: arg
            for param, arg in zip(params, args, strict=False)
            if isinstance(param, Buffer) and isinstance(arg, StorageView)
        }
        check_overlaps(self.name, self.function, views, written)
        outputs = [position for position, param in enumerate(params) if param in views and param in written]
        after = self.run(xp, map_tensors(contents(xp, tuple(args)), xp.asarray), outputs)
        for position in outputs:
            args[position].write(after[position])
        return ()

    def plan(self, symbols: Mapping[Symbol, Scalar]) -> KernelPlan:
        values = tuple((symbol, literal(value, symbol.dtype)) for symbol, value in symbols.items())
        with np.errstate(all="ignore"):
            return _plan(self.function, values, self.as_written)

    def __call__(self, *args: Any) -> Any:
        raise UnsupportedError(f"the kernel `{self.name}` can only be called from a Relax function")


@lru_cache(maxsize=512)
def _plan(kernel: PrimFunc, values: tuple[tuple[Symbol, Imm], ...], as_written: bool) -> KernelPlan:
    """Keyed on literals, which unlike Python's numbers tell 0.0 from -0.0."""
    return plan(specialize(kernel, {symbol: value.value for symbol, value in values}), as_written)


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
    symbols = {name: {*each.size_symbols, *symbols_defined_by(each.params)} for name, each in kernels.items()}
    if unknown := sizes.keys() - {symbol.name for found in symbols.values() for symbol in found}:
        raise WorkbenchError(f"no kernel has a size or a scalar parameter named `{min(unknown)}`")
    rows: dict[tuple[str, str], BlockTier] = {}
    order = get_args(Tier).index
    for name, kernel in kernels.items():
        values = {symbol: sizes.get(symbol.name, _TYPICAL_SIZE) for symbol in symbols[name]}
        for choice in Kernel(name, kernel).plan(values).choices:
            known = rows.get((name, choice.block))
            if known is None or order(choice.tier) > order(known.tier):
                rows[name, choice.block] = BlockTier(name, choice.block, choice.tier, choice.reason)
    return list(rows.values())
