"""Cutting a shared or local buffer down to the part that one block or one thread touches.

A schedule gives a cache the shape of the whole tensor. With a copy for each thread, memory would grow with
the square of the job. So what all the indices of a dimension owe to the thread alone is taken out of them.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from workbench.ir.kernel import Buffer, Load
from workbench.symbolic import Symbol, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, affine_form, as_expression, expressions_in
from workbench.tir.bounds import Bounds


class Stretch(NamedTuple):
    """The indices `start`, `start + step`, ... of one dimension."""

    start: Affine
    step: int
    length: int


@dataclass(frozen=True, slots=True)
class Footprint:
    buffer: Buffer
    """It has a dimension for each of `threads`, and then those of the kernel's own buffer."""
    threads: tuple[Symbol, ...]
    stretches: tuple[Stretch | None, ...]
    """The part that is kept of each of those, or None for all of it."""
    is_private: bool
    """Whether no two threads share a copy."""

    def element(self, load: Load, bounds: Bounds) -> Load:
        """Where this thread's copy holds an element of the kernel's own buffer."""
        indices = list(load.indices)
        for axis, stretch in enumerate(self.stretches):
            if stretch is not None:
                steps, _ = (affine_form(indices[axis], bounds) + stretch.start * -1).split(stretch.step)
                indices[axis] = as_expression(steps)
        return Load(self.buffer, (*self.threads, *indices))


def stretches(
    accesses: Iterable[Load], shape: Sequence[int], fixed: Set[Symbol], bounds: Bounds
) -> tuple[Stretch | None, ...]:
    """What a copy must hold for these accesses, if the `fixed` variables keep their values while it lives."""
    distinct = dict.fromkeys(accesses)
    forms = ([affine_form(load.indices[axis], bounds) for load in distinct] for axis in range(len(shape)))
    found = (_stretch(each, fixed, bounds) for each in forms)
    return tuple(x if x and x.length < size else None for x, size in zip(found, shape, strict=True))


def _stretch(forms: Sequence[Affine], fixed: Set[Symbol], bounds: Bounds) -> Stretch | None:
    """A stretch that covers these indices. There is none if they owe nothing to `fixed`."""
    common = {
        atom: count
        for atom, count in forms[0].terms.items()
        if all(form.terms.get(atom) == count for form in forms)
        and all(set(symbols_in(x)) <= fixed and not buffers_read(x) for x in expressions_in([atom]))
    }
    if not common:
        return None
    rests = [form + Affine(common) * -1 for form in forms]
    lows, highs = zip(*(rest.interval(bounds) for rest in rests), strict=True)
    counts = (count for rest in rests for count in (*rest.terms.values(), rest.offset - min(lows)))
    step = math.gcd(*counts) or 1
    return Stretch(Affine(common, min(lows)), step, (max(highs) - min(lows)) // step + 1)
