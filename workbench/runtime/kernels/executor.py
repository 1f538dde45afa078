"""The kernel executor, which runs a plan on NumPy or under JAX's tracing."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ir.kernel import Allocate, Assert, Buffer, Let
from workbench.ir.scalars import CHOICES, UNARY_MATH
from workbench.ops.backend import Backend
from workbench.ops.numerics import EXACT_EXPONENTS, holds_floats, widened
from workbench.ops.parameters import Array
from workbench.runtime.kernels import reductions
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.kernels.engines import JaxEngine, NumpyEngine, is_known
from workbench.runtime.kernels.lanes import Index, LaneSpace, Strided, axes_of
from workbench.runtime.kernels.lowering.forms import PackedCall, Unsupported
from workbench.runtime.kernels.packed_calls import call_packed
from workbench.runtime.kernels.plan import (
    Access,
    Branch,
    KernelPlan,
    Lanes,
    LaneStore,
    Serial,
    Sliding,
    Step,
    Steps,
    WhileLoop,
)
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol
from workbench.tir.affine import Affine, Atom
from workbench.tir.bounds import conjuncts

Mask: TypeAlias = tuple[Array, ...]
"""A lane is active where all of these hold. They are kept apart, because together they span more axes."""
State: TypeAlias = tuple[list[Array], Array]

_CAN_BLOW_UP = frozenset((*UNARY_MATH, "pow", "div"))


def execute(
    xp: Backend, plan: KernelPlan, buffers: Mapping[Buffer, Array], outputs: Collection[Buffer]
) -> dict[Buffer, Array]:
    """The buffers after the plan has run. The arrays that are given do not change."""
    engine = NumpyEngine(xp) if xp.lax is None else JaxEngine(xp)
    executor = Executor(engine, plan)
    executor.buffers.update({**buffers, **{buffer: engine.writable(buffers[buffer]) for buffer in outputs}})
    executor.run(plan.steps, ())
    for number, message in enumerate(executor.messages, start=1):
        xp.require(executor.fault != number, message)
    return executor.buffers


class Executor:
    def __init__(self, engine: NumpyEngine, plan: KernelPlan) -> None:
        self.buffers: dict[Buffer, Array] = {}
        self.messages: list[str] = []
        self.fault: Array = np.int32(0)
        """Traced code cannot raise, so it carries the number of its first message, counted from 1."""
        self._engine, self._xp, self._shapes = engine, engine.xp, plan.shapes
        self._space = LaneSpace(engine)
        self._lanes_open: dict[int, Lanes] = {}
        self._values: dict[Symbol, Array] = {}
        self._loops: dict[Atom, Strided] = {}
        self._copies: dict[Buffer, list[int]] = {}
        """A buffer that is allocated under lanes has one copy for each, along leading dimensions."""
        self._location: Location | None = None

    def run(self, steps: Steps, mask: Mask) -> None:
        for step in steps:
            self._location = getattr(step, "location", None)
            self._step(step, mask)

    def _step(self, step: Step, mask: Mask) -> None:
        match step:
            case LaneStore():
                self._write(step, mask)
            case Let():
                self._values[step.var] = self._engine.snapshot(self._value(step.value, mask))
            case Allocate(buffer=buffer):
                self._copies[buffer] = [
                    axis for axis, lanes in self._lanes_open.items() if not lanes.is_lockstep
                ]
                shape = (*(self._space.widths[axis] for axis in self._copies[buffer]), *self._shapes[buffer])
                self.buffers[buffer] = self._xp.uninitialized(shape, numpy_dtype(buffer.dtype))
            case Assert():
                error = UnsupportedError if isinstance(step, Unsupported) else WorkbenchError
                self._check(self._value(step.condition, mask), mask, step.message, error)
            case Branch():
                self._branch(step, mask)
            case Lanes():
                self._lanes(step, mask)
            case Serial():
                self._serial(step, mask)
            case WhileLoop():
                self._repeat(step, mask)
            case PackedCall():
                self.buffers.update(call_packed(self._xp, step, self.buffers, self._all(mask)))

    # Control

    def _branch(self, branch: Branch, mask: Mask) -> None:
        parts: list[Array] = []
        taken: Mask | None = mask
        for condition in conjuncts(branch.condition):
            if taken is not None:
                parts.append(self._engine.snapshot(self._value(condition, taken)))
                taken = _narrowed(taken, parts[-1])
        if taken is not None:
            self.run(branch.then, taken)
        if branch.otherwise and (others := _narrowed(mask, ~self._all(parts))) is not None:
            self.run(branch.otherwise, others)

    def _lanes(self, lanes: Lanes, mask: Mask) -> None:
        def run_from(start: Any, width: int) -> None:
            self._space.widths[lanes.axis], self._lanes_open[lanes.axis] = width, lanes
            self._enter(lanes.var, Strided(start, {lanes.axis: 1}))
            self.run(lanes.body, mask)
            del self._space.widths[lanes.axis], self._lanes_open[lanes.axis]

        # No more axes than this nest needs: XLA does not vectorise along a last axis of size 1.
        outer_rank, self._space.rank = self._space.rank, self._space.rank or lanes.rank
        full, rest = divmod(lanes.count, lanes.width)
        if full == 1:
            run_from(0, lanes.width)
        else:
            self._count(full, lanes.writes, lambda part: run_from(part * lanes.width, lanes.width))
        if rest:
            run_from(full * lanes.width, rest)
        self._space.rank = outer_rank

    def _serial(self, loop: Serial, mask: Mask) -> None:
        def iterate(position: Any) -> None:
            self._enter(loop.var, Strided(position, {}))
            self.run(loop.body, mask)

        counts = self._value(loop.count, mask)
        if counts.ndim or not is_known(counts):
            counts = self._xp.where(self._all(mask) & (self.fault == 0), counts, 0).max()
        self._count(int(counts) if is_known(counts) else counts.astype(int), loop.writes, iterate)

    def _enter(self, var: Symbol, positions: Strided) -> None:
        self._loops[var] = positions
        self._values.pop(var, None)  # made when it is needed: most variables only ever index slices

    def _count(self, trips: Any, writes: Collection[Buffer], iterate: Callable[[Any], None]) -> None:
        carried = [buffer for buffer in self.buffers if buffer in writes]

        def step(position: Any, state: State) -> State:
            with self._resumed(carried, state):
                iterate(position)
                return self._state(carried)

        self._restore(carried, self._engine.count(trips, step, self._state(carried)))

    def _repeat(self, loop: WhileLoop, mask: Mask) -> None:
        carried = [buffer for buffer in self.buffers if buffer in loop.writes]
        lanes = set(self._space.widths)

        def tested(active: Mask) -> tuple[Array, State]:
            self._location = loop.location
            holds = self._all([*active, self._value(loop.condition, active)])
            return self._engine.snapshot(self._space.spread(holds, lanes)), self._state(carried)

        def step(carry: tuple[Array, State]) -> tuple[Array, State]:
            with self._resumed(carried, carry[1]):
                self.run(loop.body, (carry[0],))
                return tested((carry[0],))

        _, state = self._engine.repeat(lambda carry: carry[0].any() & (carry[1][1] == 0), step, tested(mask))
        self._restore(carried, state)

    def _state(self, carried: Sequence[Buffer]) -> State:
        return [self.buffers[buffer] for buffer in carried], self.fault

    def _restore(self, carried: Sequence[Buffer], state: State) -> None:
        self.buffers.update(zip(carried, state[0], strict=True))
        self.fault = state[1]

    @contextmanager
    def _resumed(self, carried: Sequence[Buffer], state: State) -> Iterator[None]:
        """One iteration. What JAX traces in it must not be seen after it."""
        outer = self.buffers, self._values
        self.buffers, self._values = dict(self.buffers), dict(self._values)
        self._restore(carried, state)
        yield
        self.buffers, self._values = outer

    def _all(self, parts: Sequence[Array]) -> Array:
        return reduce(lambda a, b: self._space.backend(a, b).logical_and(a, b), parts, np.True_)

    def _check(
        self, holds: Array, mask: Mask, message: str, error: type[WorkbenchError] = WorkbenchError
    ) -> None:
        if is_known(holds) and holds.all():
            return
        fails = self._all([~holds, *mask]).any()
        if not is_known(fails):
            self.messages.append(f"{message} ({self._location})" if self._location else message)
            self.fault = self._xp.where(fails & (self.fault == 0), np.int32(len(self.messages)), self.fault)
        elif fails:
            raise error(message, self._location)

    # Values

    def _value(self, expr: PrimExpr, mask: Mask) -> Array:
        if isinstance(expr, Imm):
            return constant(expr)
        if isinstance(expr, Symbol):
            if expr not in self._values:
                self._values[expr] = self._apply("cast", [self._space.listed(self._loops[expr])], expr.dtype)
            return self._values[expr]
        if isinstance(expr, Access):
            data, indices = self._locate(expr, mask)
            return self._read(expr, data, indices, mask) if data.size else np.zeros((), data.dtype)
        assert isinstance(expr, Apply)
        first = self._value(expr.args[0], mask)
        if expr.op in CHOICES:
            return self._choice(first, expr.args[1], expr.args[2], mask)
        if expr.op in ("and", "or"):
            undecided = _narrowed(mask, first if expr.op == "and" else ~first)
            if undecided is None:
                return first
            mask = undecided
        operands = [first, *(self._value(arg, mask) for arg in expr.args[1:])]
        if expr.op in _CAN_BLOW_UP and is_float(expr.dtype):
            operands = [self._harmless_where_masked(operand, mask) for operand in operands]
        return self._apply(expr.op, operands, expr.dtype)

    def _read(self, access: Access, data: Array, indices: Sequence[Index], mask: Mask) -> Array:
        return self._space.read(data, indices)

    def _harmless_where_masked(self, operand: Array, mask: Mask) -> Array:
        """A masked lane's value is discarded, but a NaN or an infinity in it would still spoil a gradient."""
        parts = [] if is_known(operand) else [part for part in mask if axes_of(part) <= axes_of(operand)]
        return self._where(self._all(parts), operand, operand.dtype.type(0.5)) if parts else operand

    def _apply(self, op: str, operands: Sequence[Array], dtype: str) -> Array:
        xp = self._space.backend(*operands)
        if not (op == "pow" and is_known(operands[1]) and np.isin(operands[1], EXACT_EXPONENTS).all()):
            operands = [_opaque_if_known(xp, operand) for operand in operands]
        return apply(xp, op, operands, dtype)

    def _choice(self, condition: Array, if_true: PrimExpr, if_false: PrimExpr, mask: Mask) -> Array:
        taken, others = _narrowed(mask, condition), _narrowed(mask, ~condition)
        if taken is None or others is None:
            return self._value(if_false if taken is None else if_true, mask)
        return self._where(condition, self._value(if_true, taken), self._value(if_false, others))

    def _where(self, condition: Array, *sides: Array) -> Array:
        xp = self._space.backend(condition, *sides)
        return xp.where(condition, *(_opaque_if_known(xp, side) for side in sides))

    def _locate(self, access: Access, mask: Mask) -> tuple[Array, list[Index]]:
        """The buffer in the access's shape, and indices into it that are within bounds on every lane."""
        copies = self._copies.get(access.buffer, [])
        data = self.buffers[access.buffer]
        if access.margins:
            data = self._xp.pad(data, access.margins)
        indices: list[Index] = [Strided(0, {axis: 1}) for axis in copies]
        for index, size in zip(access.indices, access.shape, strict=True):
            if isinstance(index, Affine):
                terms = [(self._loops[var], stride) for var, stride in index.terms.items()]
                start = sum((loop.start * stride for loop, stride in terms), index.offset)
                indices.append(
                    Strided(start, {axis: stride for loop, stride in terms for axis in loop.strides})
                )
                continue
            positions = self._value(index.expr, mask)
            if index.expr.dtype != "int32":
                positions = self._apply("cast", [positions], "int64")
            if index.needs_check:
                message = f"`{access.load}` is out of bounds for the shape {access.shape}"
                self._check((positions >= 0) & (positions < size), mask, message)
            indices.append(self._space.backend(positions).clip(positions, 0, max(size - 1, 0)))
        return data.reshape(*data.shape[: len(copies)], *access.shape) if access.shape else data, indices

    # Stores

    def _write(self, write: LaneStore, mask: Mask) -> None:
        first, *others = write.factors
        factors = [self._at_positions(first, write.windows, mask), *(self._value(x, mask) for x in others)]
        data, indices = self._locate(write.target, mask)
        if not data.size:
            return
        if write.combine:
            value, active = self._total(indices, factors, write, mask)
        else:
            lanes = tuple(slice(1 if axis in write.first_only else None) for axis in range(self._space.rank))
            value, *parts = (each[lanes] if each.ndim else each for each in (factors[0], *mask))
            value, active = _opaque_if_known(self._xp, value), self._all(parts)
        data = self._commit(write, data, indices, value, active)
        self.buffers[write.target.buffer] = data.reshape(self.buffers[write.target.buffer].shape)

    def _at_positions(self, expr: PrimExpr, windows: Sequence[Sliding], mask: Mask) -> Array:
        """`expr` at every position that the windows pass over in the lanes that are running."""
        if not windows:
            return self._value(expr, mask)
        widths, extents = self._space.widths, {}
        for window in windows:
            steps = ((window.stop, window.stride), (window.tap, window.dilation))
            start = sum(self._loops[lanes.var].start * step for lanes, step in steps)
            self._enter(window.position.var, Strided(start, {window.stop.axis: 1}))
            extents[window.stop.axis] = 1 + sum((widths[lanes.axis] - 1) * step for lanes, step in steps)
        with self._space.resized(extents):
            return self._space.spread(self._value(expr, mask), set(extents))

    def _commit(
        self, write: LaneStore, data: Array, indices: Sequence[Index], value: Array, active: Array
    ) -> Array:
        """The buffer with `value` stored, or combined with what is there, on the active lanes."""
        space, op = self._space, write.combine
        for axis in self._concurrent_axes().difference(*map(space.axes, indices)):
            value, active = space.one_active(value, active, axis)
        if op is None:
            return self._assign(data, indices, value, active)
        if not (is_known(active) and active.all()):
            # A masked lane adds the operation's identity, so it does not matter which element it points at.
            value = self._where(active, value, reductions.identity(op, value.dtype))
        if space.box(indices) is None:
            return self._engine.combine_at(
                data, [space.listed(x) for x in indices], value.astype(data.dtype), op
            )
        combined = self._apply(op, [widened(space.read(data, indices)), value], value.dtype.name)
        return self._assign(data, indices, combined.astype(data.dtype), np.True_)

    def _concurrent_axes(self) -> set[int]:
        return {axis for axis, lanes in self._lanes_open.items() if lanes.is_concurrent}

    def _assign(self, data: Array, indices: Sequence[Index], value: Array, active: Array) -> Array:
        space = self._space
        if (found := space.box(indices)) is None:
            return self._engine.put(data, [space.listed(index) for index in indices], value, active)
        box, order = found
        if not (is_known(active) and active.all()):
            value = self._where(active, value, space.read(data, indices))
        return self._engine.write_box(
            data, box, space.in_order(value, order).reshape([part.length for part in box])
        )

    def _total(
        self, indices: Sequence[Index], factors: Sequence[Array], write: LaneStore, mask: Mask
    ) -> tuple[Array, Array]:
        """The terms that share an element, combined, and the lanes on which those totals count."""
        assert write.combine is not None
        space, op = self._space, write.combine
        if len(factors) == 1:  # those of a sum of products stay narrow, for the matrix units
            factors = [widened(factors[0])]
        kept = self._concurrent_axes().union(*map(space.axes, indices))
        summed = {axis for axis, width in space.widths.items() if width > 1} - kept
        identity = reductions.identity(op, factors[0].dtype)
        if before := [part for part in mask if axes_of(part) & summed]:
            # Both factors, because a masked lane may hold an infinity, and zero times that is NaN.
            factors = [self._where(self._all(before), factor, identity) for factor in factors]
        after = [part for part in mask if not axes_of(part) & summed]
        return reductions.total(space, write, factors, summed), self._all(after)


def _opaque_if_known(xp: Backend, value: Array) -> Array:
    """A float that XLA saw as a constant would let it drop `+ 0.0` and regroup sums and products."""
    return xp.opaque(value) if is_known(value) and holds_floats(value) else value


def _narrowed(mask: Mask, condition: Array) -> Mask | None:
    """The lanes of `mask` where the condition holds, or None if it is known that there are none."""
    if is_known(condition) and condition.all():
        return mask
    return None if is_known(condition) and not condition.any() else (*mask, condition)
