"""Cutting a shared or local buffer down to the part that one block or one thread touches.

A schedule gives a cache the shape of the whole tensor. With a copy for each thread, memory would grow with
the square of the job. So what all the indices of a dimension owe to the thread alone is taken out of them.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from workbench.ir.kernel import Buffer, Load
from workbench.ir.scalars import kernel_scalar
from workbench.symbolic import PrimExpr, Symbol, literal, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, Quotient, affine_form, expressions_in
from workbench.tir.bounds import Bounds

if TYPE_CHECKING:
    from workbench.runtime.kernels.specialize import Specialized


class Stretch(NamedTuple):
    """The indices `start`, `start + step`, ... of one dimension."""

    start: Affine
    step: int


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


def compacted(
    kernel: "Specialized",
    accesses: Sequence[Load],
    threads: Mapping[Symbol, int],
    fixed: Set[Symbol],
    is_private: bool,
) -> Footprint:
    """A buffer for these accesses. The `fixed` variables keep their values for as long as a copy lives."""
    source, stretches, shape = accesses[0].buffer, list[Stretch | None](), list(threads.values())
    distinct = dict.fromkeys(accesses)
    for axis, size in enumerate(kernel.shapes[source]):
        forms = [affine_form(load.indices[axis], kernel.bounds) for load in distinct]
        stretch, count = _stretch(forms, fixed, kernel.bounds)
        stretches.append(stretch if count < size else None)
        shape.append(min(count, size))
    buffer = replace(source)
    kernel.shapes[buffer] = tuple(shape)
    if source in kernel.movable:
        kernel.movable.add(buffer)
    return Footprint(buffer, tuple(threads), tuple(stretches), is_private)


def _stretch(forms: Sequence[Affine], fixed: Set[Symbol], bounds: Bounds) -> tuple[Stretch, float]:
    """A stretch that covers these indices, and its length. It is endless if nothing is taken out."""
    common = {
        atom: count
        for atom, count in forms[0].terms.items()
        if all(form.terms.get(atom) == count for form in forms)
        and all(set(symbols_in(x)) <= fixed and not buffers_read(x) for x in expressions_in([atom]))
    }
    rests = [form + Affine(common) * -1 for form in forms]
    lows, highs = zip(*(rest.interval(bounds) for rest in rests), strict=True)
    counts = (count for rest in rests for count in (*rest.terms.values(), rest.offset - min(lows)))
    step = math.gcd(*counts) or 1
    length = (max(highs) - min(lows)) // step + 1 if common else math.inf
    return Stretch(Affine(common, min(lows)), step), length


def as_expression(form: Affine) -> PrimExpr:
    total: PrimExpr = literal(form.offset)
    for atom, count in form.terms.items():
        term = as_expression(atom.dividend) // atom.divisor if isinstance(atom, Quotient) else atom
        total = total + kernel_scalar(term, "int64") * count
    return total
