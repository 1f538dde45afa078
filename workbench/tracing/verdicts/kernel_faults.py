"""Finding the buffer at which a kernel goes wrong, by running it beside its earlier version."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.errors import Location, WorkbenchError
from workbench.ir import PrimFunc
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer, Store
from workbench.runtime.kernels import Kernel
from workbench.symbolic import Symbol, evaluate
from workbench.tir.accesses import walk
from workbench.tracing.runners import KernelRun
from workbench.tracing.tolerance import EXACT, Tolerance
from workbench.tracing.verdicts.poison import OTHER_FILLS, Fill, PoisonedBackend

UNWRITTEN = "depends on uninitialised memory, which nothing wrote"
_FILLS: tuple[Fill, ...] = ("nan", *OTHER_FILLS)


class KernelFault(NamedTuple):
    """A kernel, and as much as is known of where in it the fault is."""

    kernel: str
    buffer: str | None = None
    block: str | None = None
    location: Location | None = None
    is_unwritten: bool = False
    reason: str | None = None
    """How the buffer's `actual` contents differ from the `expected`."""
    expected: Any = None
    actual: Any = None

    def __str__(self) -> str:
        if self.buffer is None:
            return f"the kernel `{self.kernel}` wrote it"
        where = f"in the kernel `{self.kernel}`" + (f", block `{self.block}`" if self.block else "")
        what = UNWRITTEN if self.is_unwritten else "is the first to differ"
        return f"{where}, the buffer `{self.buffer}` {what}"


def kernel_fault(run: KernelRun, earlier: PrimFunc | None, tolerance: Tolerance) -> KernelFault:
    """The first buffer, in the order of the stores, that the two versions fill differently."""
    name, kernel = run.kernel.name, run.kernel.function
    if earlier is None:
        return KernelFault(name)
    try:
        fresh = _overwritten(Kernel(name, earlier), run.args)
        old, new = (_Buffers(Kernel(name, each), run.args, fresh) for each in (earlier, kernel))
        for buffer, block, location in _last_stores(kernel):
            if (counterpart := old.counterpart(buffer, new)) is None:
                continue
            is_unwritten = new.moves_with_fill(buffer) and not old.moves_with_fill(counterpart)
            for fill in _FILLS if is_unwritten else _FILLS[:1]:
                expected, actual = old.after(counterpart), new.after(buffer, fill)
                if reason := tolerance.difference(expected, actual):
                    where = name, buffer.name, block, location
                    return KernelFault(*where, is_unwritten, reason, expected, actual)
    except WorkbenchError:  # as when the signature has changed
        pass
    return KernelFault(name)


def _overwritten(kernel: Kernel, args: Sequence[Any]) -> list[int]:
    """The outputs whose earlier contents do not matter. In a planned storage they hold some stale tensor."""
    buffers = _Buffers(kernel, args, kernel.outputs)
    return [at for at in kernel.outputs if not buffers.moves_with_fill(kernel.function.params[at])]


def _last_stores(kernel: PrimFunc) -> Iterator[tuple[Buffer, str | None, Location | None]]:
    last: dict[Buffer, tuple[Buffer, str | None, Location | None]] = {}
    for statement, nest in walk(kernel.body):
        if isinstance(statement, Store):
            last.pop(buffer := statement.target.buffer, None)
            last[buffer] = buffer, nest.block.name if nest.block else None, statement.location
    return iter(last.values())


class _Buffers:
    """A kernel's outputs and scratch buffers after one call. The outputs at `fresh` start poisoned."""

    def __init__(self, kernel: Kernel, args: Sequence[Any], fresh: Collection[int]) -> None:
        function, symbols = kernel.function, kernel.symbols(args)
        # A buffer in another scope belongs to a thread or a block, which a parameter cannot.
        scratch = [buffer for buffer in function.scratch if buffer.scope == "global"]
        others = tuple(buffer for buffer in function.scratch if buffer not in scratch)
        self._exposed = Kernel(
            kernel.name, replace(function, params=(*function.params, *scratch), scratch=others)
        )
        self._args, self._scratch = args, {x: [evaluate(size, symbols) for size in x.shape] for x in scratch}
        self._fresh = fresh
        self._results: dict[Fill, dict[Any, Any]] = {}

    def counterpart(self, buffer: Buffer, later: "_Buffers") -> Buffer | None:
        """A parameter corresponds by position, and a scratch buffer by its name and shape."""
        if buffer in later._scratch:
            alike = (
                x
                for x, shape in self._scratch.items()
                if (x.name, shape) == (buffer.name, later._scratch[buffer])
            )
            return next(alike, None)
        pairs = zip(later._exposed.function.params, self._exposed.function.params, strict=False)
        return next((old for new, old in pairs if new is buffer and isinstance(old, Buffer)), None)

    def after(self, buffer: Buffer | Symbol, fill: Fill = "nan") -> Any:
        if fill not in self._results:
            xp, kernel = PoisonedBackend(fill), self._exposed
            args = [
                xp.uninitialized(x.shape, x.dtype) if at in self._fresh else x
                for at, x in enumerate(self._args)
            ]
            args += [xp.uninitialized(shape, numpy_dtype(x.dtype)) for x, shape in self._scratch.items()]
            results = kernel.run(xp, args, kernel.outputs)
            self._results[fill] = dict(zip(kernel.function.params, results, strict=False))
        return self._results[fill][buffer]

    def moves_with_fill(self, buffer: Buffer | Symbol) -> bool:
        return any(EXACT.difference(self.after(buffer), self.after(buffer, fill)) for fill in OTHER_FILLS)
