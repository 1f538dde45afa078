"""Kernel calls that the stages of a trace share.

A kernel that is scheduled for a GPU is slow to run here, and every later pass keeps it and gives it the same
arguments. So calls are remembered by the kernel's structure and the arguments' bytes.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from workbench.analysis.structure import StructureWalk
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, PrimFunc
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.runtime.machine import read_only
from workbench.tracing.tolerance import unequal
from workbench.tracing.verdicts.digests import Digests
from workbench.tracing.verdicts.poison import OTHER_FILLS, Fill, PoisonedBackend, can_hide_poison, refilled
from workbench.tracing.verdicts.widening import widened_kernel

_BYTES_A_STAGE = 256 << 20
"""The outputs of further calls are not remembered."""


class KernelCache:
    def __init__(self) -> None:
        self._by_structure: dict[Hashable, PrimFunc] = {}
        self._canonical: dict[PrimFunc, PrimFunc] = {}
        self._calls: dict[Hashable, dict[int, Any]] = {}
        self._earlier_calls: dict[Hashable, dict[int, Any]] = {}
        self._bytes = 0
        self.digests = Digests()
        self.can_hide_poison, self.widened = cache(can_hide_poison), cache(widened_kernel)

    def canonical(self, kernel: PrimFunc) -> PrimFunc:
        """The first kernel seen that computes as this one does. Names and attributes do not count."""
        if kernel not in self._canonical:
            structure = StructureWalk().flatten(kernel.params, kernel.scratch, kernel.body, kernel.result)
            self._canonical[kernel] = self._by_structure.setdefault(structure, kernel)
        return self._canonical[kernel]

    def kernels(self, module: IRModule) -> dict[str, PrimFunc]:
        """The canonical form of each kernel of a module, by name, with the kernels that it calls inlined."""
        functions = with_inlined_kernels(module).functions
        return {name: self.canonical(f) for name, f in functions.items() if isinstance(f, PrimFunc)}

    def next_stage(self) -> None:
        """Forget the calls that the last stage did not make."""
        self._earlier_calls, self._calls, self._bytes = self._calls, {}, 0
        self.digests.forget_the_dead()

    def call(
        self,
        kernel: Kernel,
        fill: Fill,
        args: Sequence[Any],
        outputs: Collection[int],
        run: Callable[[], list[Any]],
    ) -> list[Any]:
        """What `run` returns, which is the call of a canonical kernel on these arguments."""
        inputs = [self.digests.of(arg, has_data=at not in outputs) for at, arg in enumerate(args)]
        # A call that overwrites its outputs in full is the same whatever they, and its scratch, held.
        overwriting = (kernel.function, kernel.as_written, *inputs)
        key: Hashable = overwriting
        if key not in self._calls and key not in self._earlier_calls:
            key = overwriting, fill, *(self.digests.of(args[at]) for at in outputs)
        if (written := self._calls.get(key, self._earlier_calls.get(key))) is None:
            written = {at: x for at, x in enumerate(run()) if at in outputs or at >= len(args)}
            written = {at: read_only(array) for at, array in written.items()}
            for array in written.values():
                self.digests.freeze(array)
            if fill == "nan" and self._overwrites(kernel.function, [args[at] for at in outputs], written):
                key = overwriting
        if key not in self._calls and self._bytes < _BYTES_A_STAGE:
            self._calls[key] = written
            self._bytes += sum(np.asarray(array).nbytes for array in written.values())
        return list({**dict(enumerate(args)), **written}.values())

    def ignores_fill(
        self, kernel: Kernel, args: Sequence[Any], outputs: Collection[int], after: Sequence[Any]
    ) -> bool:
        """Whether a poisoned call that gave `after` gives that whatever its scratch and new outputs hold."""
        written = [*outputs, *range(len(args), len(after))]
        if any(np.isnan(after[at]).any() for at in written):
            return False
        for fill in OTHER_FILLS if self.can_hide_poison(kernel.function) else ():
            given = [refilled(arg, fill) if at in outputs else arg for at, arg in enumerate(args)]
            try:
                other = self.call(
                    kernel, fill, given, outputs, partial(kernel.run, PoisonedBackend(fill), given, outputs)
                )
            except WorkbenchError:
                return False
            if any(unequal(after[at], other[at]).any() for at in written):
                return False
        return True

    def _overwrites(self, kernel: PrimFunc, before: Sequence[Any], after: dict[int, Any]) -> bool:
        return (
            not self.can_hide_poison(kernel)
            and all(np.isnan(array).all() for array in before)
            and not any(np.isnan(array).any() for array in after.values())
        )
