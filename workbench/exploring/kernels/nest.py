"""A kernel's loops, statements and buffers, and the ways to choose one of its iterations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias

from workbench.errors import WorkbenchError
from workbench.exploring.kernels.accesses import AccessFollower, Choice, Footprint, thread_axis
from workbench.ir import kernel as ir
from workbench.ir.dtypes import is_integer
from workbench.ir.foreign import native
from workbench.ir.kernel import Body, Buffer, For, PrimFunc, Stmt
from workbench.runtime.kernels import TYPICAL_SIZE
from workbench.runtime.kernels.lowering.aliases import without_aliases
from workbench.runtime.kernels.lowering.fragments import without_fragments
from workbench.runtime.kernels.lowering.intrinsics import without_hints
from workbench.runtime.kernels.lowering.vectors import without_vectors
from workbench.symbolic import PrimExpr, Symbol, evaluate, symbols_in
from workbench.tir.accesses import Nest, walk

Iteration: TypeAlias = Mapping[str, int]
"""A value for each of some loops, by name. They lie one within another, and the other loops run in full."""
Unit: TypeAlias = Literal["kernel", "block", "thread", "element", "step"]


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    name: str
    """Its variable's, with `#2` and so on if an earlier loop has that name."""
    kind: ir.LoopKind
    thread: str | None
    values: range | None
    """None if they depend on another loop or on data."""
    is_reduction: bool
    around: tuple["Loop", ...] = field(repr=False)
    """Outermost first."""
    statement: For = field(repr=False)

    @property
    def path(self) -> tuple["Loop", ...]:
        return *self.around, self

    @property
    def launch(self) -> "Loop | None":
        """The outermost bound loop, of this one and those around it."""
        return next((loop for loop in self.path if loop.thread), None)

    @property
    def first(self) -> int:
        return self.values.start if self.values else 0

    def shares_thread_with(self, other: "Loop") -> bool:
        axis = thread_axis(self.statement)
        return axis is not None and axis == thread_axis(other.statement) and self.launch is other.launch


class NestRow(NamedTuple):
    """A loop, a block, a branch, a store or a call."""

    depth: int
    statement: Stmt
    loops: tuple[Loop, ...]
    """Those around it, and itself if it is one."""
    role: Literal["", "init", "else"]
    """The part of its block or branch that it is in."""


class KernelBuffer(NamedTuple):
    name: str
    scope: str
    dtype: str
    shape: tuple[int, ...] | None
    """None if it depends on a loop or on data."""
    is_parameter: bool


class LoopNest:
    """`sizes` gives the kernel's symbolic sizes and integer parameters, by name. Any other counts as 64."""

    def __init__(self, kernel: PrimFunc, sizes: Mapping[str, int] | None = None) -> None:
        self.kernel = kernel = native(kernel)
        if not isinstance(kernel, PrimFunc):
            raise WorkbenchError(f"a loop nest is of a kernel, not of {type(kernel).__name__}")
        scalars = (x for x in kernel.params if isinstance(x, Symbol) and is_integer(x.dtype))
        self._sizes = {x: (sizes or {}).get(x.name, TYPICAL_SIZE) for x in (*kernel.size_symbols, *scalars)}
        self.sizes = {symbol.name: size for symbol, size in self._sizes.items()}
        self.loops: dict[str, Loop] = {}
        self.rows = list(self._rows())

    # The loops

    def _rows(self) -> Iterator[NestRow]:
        found = list(walk(self.kernel.body))
        reducing = {x for each, nest in found if isinstance(each, ir.Store) for x in nest.reduction_loops()}
        loops: dict[For, Loop] = {}
        names = _Names()
        for statement, nest in found:
            around = tuple(loops[each] for each in nest.loops)
            if isinstance(statement, For):
                ends = self._numbers(statement.expressions, nest)
                values = None if ends is None else range(ends[0], ends[1], statement.step)
                name, kind, thread = names.new(statement.var.name), statement.kind, statement.thread
                loop = Loop(name, kind, thread, values, statement in reducing, around, statement)
                self.loops[name] = loops[statement] = loop
                around = loop.path
            if _is_shown(statement):
                yield NestRow(sum(map(_is_shown, nest.enclosing)), statement, around, _role(statement, nest))

    def _numbers(self, exprs: Sequence[PrimExpr], nest: Nest) -> tuple[int, ...] | None:
        inlined = list(map(nest.inlined, exprs))
        if any(any(ir.loads(each)) or not self._sizes.keys() >= set(symbols_in(each)) for each in inlined):
            return None
        return tuple(int(evaluate(each, self._sizes)) for each in inlined)

    # Choosing an iteration

    def choose(self, iteration: Iteration, name: str, value: int | None = None) -> dict[str, int]:
        """`iteration` with a value for one more loop, and for those around it if it had none.

        The loops that are neither around it nor in it are dropped.
        """
        loop, given = self._loop(name), self.fixed(iteration)
        kept = [x for x in map(self._loop, iteration) if x in loop.path or loop in x.path]
        wanted = [*kept, loop] if name in given else [*kept, *loop.path]
        if value is not None:
            given |= {x.name: x.first + value - loop.first for x in wanted if x.shares_thread_with(loop)}
            given[name] = value
        return self._valued(wanted, given)

    def units(self, near: Iteration | None = None) -> dict[Unit, dict[str, int]]:
        """The whole kernel, one block and one thread of a GPU, one element of a result, and one step.

        They are of the deepest statement within `near`, and keep its values. One element is all the steps of
        its reduction. A unit that the kernel does not have is left out.
        """
        scope, given = self.scope(near or {}), self.fixed(near or {})
        paths = (row.loops for row in reversed(self.rows) if scope is None or scope in row.loops)
        path = max(paths, key=lambda loops: (any(x.is_reduction for x in loops), len(loops)), default=())
        blocks = [loop for loop in path if (loop.thread or "").startswith("blockIdx")]
        threads = [loop for loop in path if (loop.thread or "").startswith("threadIdx")]
        chosen: dict[Unit, Sequence[Loop]] = {
            "block": blocks,
            "thread": blocks + threads if threads else [],
            "element": [loop for loop in path if not loop.is_reduction],
            "step": path if any(loop.is_reduction for loop in path) else [],
        }
        units: dict[Unit, dict[str, int]] = {"kernel": {}}
        return units | {unit: self._valued(loops, given) for unit, loops in chosen.items() if loops}

    def _valued(self, loops: Iterable[Loop], given: Iteration) -> dict[str, int]:
        """Of the loops that are bound to one thread axis, the outermost speaks for all."""
        ordered = sorted(set(loops), key=lambda loop: len(loop.around))
        distinct = (x for at, x in enumerate(ordered) if not any(map(x.shares_thread_with, ordered[:at])))
        return {loop.name: given.get(loop.name, loop.first) for loop in distinct}

    def fixed(self, iteration: Iteration) -> dict[str, int]:
        """The value of each chosen loop, and of every other loop of its launch that has its thread axis."""
        values = dict(iteration)
        for name, value in iteration.items():
            loop = self._loop(name)
            if not isinstance(value, Integral) or (loop.values is not None and value not in loop.values):
                raise WorkbenchError(f"the loop `{name}` {_takes(loop)}, so it is never {value!r}")
            for other in filter(loop.shares_thread_with, self.loops.values()):
                if values.setdefault(other.name, own := other.first + value - loop.first) != own:
                    raise WorkbenchError(f"`{name}` and `{other.name}` are both {loop.thread}, but differ")
        return values

    def scope(self, iteration: Iteration) -> Loop | None:
        """The loop whose statements an iteration runs. A block or a thread runs the whole of its launch."""
        chosen = sorted(map(self._loop, iteration), key=lambda loop: len(loop.around))
        if stray := [loop for loop in chosen if loop not in chosen[-1].path]:
            raise WorkbenchError(f"the loop `{chosen[-1].name}` is not within `{stray[0].name}`")
        scopes = (loop.launch if thread_axis(loop.statement) else loop for loop in chosen)
        return max(filter(None, scopes), key=lambda loop: len(loop.around), default=None)

    def _loop(self, name: str) -> Loop:
        if name not in self.loops:
            raise WorkbenchError(f"the kernel has no loop `{name}`, only {', '.join(self.loops) or 'none'}")
        return self.loops[name]

    # Buffers

    @property
    def buffers(self) -> list[KernelBuffer]:
        """Those that own their memory. An access through an alias or a window counts as one of its owner."""
        return list(self._buffers.values())

    def footprints(self, iteration: Iteration | None = None) -> dict[str, Footprint]:
        """What an iteration reads and writes of each buffer that it touches. With none, the whole kernel."""
        twins, scope = self._scalar_loops, self.scope(iteration or {})
        values = {twins[name]: value for name, value in self.fixed(iteration or {}).items()}
        shapes = {buffer: each.shape for buffer, each in self._buffers.items() if each.shape is not None}
        follower = AccessFollower(
            shapes, _owners(self.kernel.body), Choice(values, twins[scope.name] if scope else None)
        )
        found = follower.footprints(self._scalar_body, self._sizes)
        return {self._buffers[buffer].name: footprint for buffer, footprint in found.items()}

    @cached_property
    def _scalar(self) -> PrimFunc:
        """The kernel with its tensor cores, vectors and aliases as plain loads and stores."""
        return without_aliases(without_vectors(without_fragments(without_hints(self.kernel))))

    @cached_property
    def _retyped(self) -> dict[str, Buffer]:
        """The parameters that are accessed in another dtype. The lowering copies each to a flat buffer."""
        own = {each.buffer for each in self.kernel.body if isinstance(each, ir.Allocate)}
        copies = {
            x.buffer.name for x in self._scalar.body if isinstance(x, ir.Allocate) and x.buffer not in own
        }
        return {buffer.name: buffer for buffer in self.kernel.buffers if buffer.name in copies}

    @cached_property
    def _scalar_body(self) -> Body:
        def is_copy(statement: Stmt) -> bool:
            loaded = {x.buffer for x in ir.subexpressions((statement,)) if isinstance(x, ir.Load)}
            return not (loaded | ir.written_buffers((statement,))).isdisjoint(self._retyped.values())

        return tuple(each for each in self._scalar.body if not (self._retyped and is_copy(each)))

    @cached_property
    def _scalar_loops(self) -> dict[str, For]:
        """The lowering keeps the loops in order, with their variables."""
        by_var = defaultdict(list)
        for statement in reversed(list(ir.statements(self._scalar_body))):
            if isinstance(statement, For):
                by_var[statement.var].append(statement)
        return {name: by_var[loop.statement.var].pop() for name, loop in self.loops.items()}

    @cached_property
    def _buffers(self) -> dict[Buffer, KernelBuffer]:
        scalar, names = self._scalar, _Names()
        params = [buffer for buffer in scalar.buffers if buffer.name not in self._retyped]
        defined = [(buffer, Nest()) for buffer in (*params, *scalar.scratch)]
        for statement, nest in walk(self._scalar_body):
            if isinstance(statement, ir.Allocate):
                defined.append((statement.buffer, nest))
            elif isinstance(statement, ir.Block):
                defined += ((buffer, nest) for buffer in statement.scratch)
        return {
            buffer: KernelBuffer(
                names.new(buffer.name),
                buffer.scope,
                buffer.dtype,
                self._numbers(buffer.shape, nest),
                buffer in params or buffer.name in self._retyped,
            )
            for buffer, nest in defined
        }

    def __repr__(self) -> str:
        loops = (
            f"{'  ' * len(x.around)}{x.name} {_takes(x)}" + f", {x.thread or x.kind}" * (x.kind != "serial")
            for x in self.loops.values()
        )
        return "\n".join(loops) or "no loops"


class _Names:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def new(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"


def _takes(loop: Loop) -> str:
    if loop.values is None:
        return f"runs from {loop.statement.span.start} up to {loop.statement.span.stop}"
    return f"runs from {loop.values[0]} to {loop.values[-1]}" if loop.values else "does not run"


def _is_shown(statement: Stmt) -> bool:
    if isinstance(statement, ir.Block):
        return statement.name != "root"
    return not isinstance(statement, ir.Attr | ir.Allocate | ir.DeclBuffer | ir.Assert)


def _role(statement: Stmt, nest: Nest) -> Literal["", "init", "else"]:
    match nest.enclosing[-1:]:
        case (ir.Block(init=init),) if statement in init:
            return "init"
        case (ir.IfThenElse(otherwise=otherwise),) if statement in otherwise:
            return "else"
    return ""


def _owners(body: Body) -> dict[Buffer, Buffer]:
    """For each window and alias, the buffer that it is made from."""
    owners: dict[Buffer, Buffer] = {}
    for statement in ir.statements(body):
        if isinstance(statement, ir.Block):
            owners |= {window.buffer: window.source.buffer for window in statement.windows}
        elif isinstance(statement, ir.DeclBuffer):
            for part in ir.subexpressions((ir.Evaluate(statement.data),)):
                if isinstance(part, ir.BufferData | ir.Load) and part.buffer is not statement.buffer:
                    owners.setdefault(statement.buffer, part.buffer)
    return owners
