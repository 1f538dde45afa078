"""What threads do together: barriers, reductions across threads, and warp shuffles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.kernel import (
    Allocate,
    Attr,
    Block,
    Body,
    Buffer,
    Evaluate,
    Let,
    Load,
    PrimFunc,
    Stmt,
    Store,
    While,
    statements,
)
from workbench.ir.kernel_exprs import CommReducer, Intrinsic, StringImm
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.forms import (
    THREAD_ID,
    Barrier,
    CrossThread,
    calls_in,
    launch_level,
    on_thread,
)
from workbench.symbolic import Imm, PrimExpr, Symbol, select, substitute
from workbench.tir.accesses import walk
from workbench.tir.visitors import PyStmtExprMutator

_SOURCE_LANES: Mapping[str, Callable[[PrimExpr, PrimExpr, PrimExpr], PrimExpr]] = {
    "": lambda lane, source, width: source % width,
    "_up": lambda lane, step, width: select(lane >= step, lane - step, lane),
    "_down": lambda lane, step, width: select(lane + step < width, lane + step, lane),
    "_xor": lambda lane, bits, width: select((lane ^ bits) < width, lane ^ bits, lane),
}
"""For each shuffle, the lane that a lane reads from. One with no such lane in its group keeps its value."""
_SHUFFLES = {
    name: source
    for kind, source in _SOURCE_LANES.items()
    for name in (f"tvm_warp_shuffle{kind}", f"cuda.__shfl{kind}_sync")
}


def with_collectives(kernel: PrimFunc) -> PrimFunc:
    found = list(statements(kernel.body))
    may_reduce = any(map(launch_level, found)) and any(isinstance(x, Block) and x.init for x in found)
    reductions = _cross_thread_blocks(kernel.body) if may_reduce else {}
    has_reducers = any(isinstance(each, Attr) for each in found)
    if not (reductions or has_reducers or calls_in(kernel) & {"tvm_storage_sync", *_SHUFFLES}):
        return kernel
    return replace(kernel, body=_Collectives(reductions).rewrite(kernel.body))


def _cross_thread_blocks(body: Body) -> dict[Stmt, tuple[PrimExpr, ...]]:
    """The reduction blocks whose reduce axes are bound to threadIdx, which TVM turns into allreduces."""
    found: dict[Stmt, tuple[PrimExpr, ...]] = {}
    for block, nest in walk(body):
        if isinstance(block, Block) and block.init and found.keys().isdisjoint(nest.enclosing):
            loops = nest.loops_in(*(nest.inlined(axis.value) for axis in block.axes if axis.kind == "reduce"))
            if threads := tuple(loop.var for loop in loops if (loop.thread or "").startswith("threadIdx.")):
                found[block] = threads
    return found


class _Collectives(PyStmtExprMutator):
    def __init__(self, reductions: Mapping[Stmt, tuple[PrimExpr, ...]]) -> None:
        self._reductions = reductions
        self._before: dict[Stmt, list[Stmt]] = {}
        """What the shuffles in a statement need to have run first."""

    def visit_block(self, node: Block) -> Any:
        threads = self._reductions.get(self.path[-1])
        return self.visit_stmt(node) if threads is None else CrossThread(threads, (node,))

    def visit_attr(self, node: Attr) -> Body:
        return node.body

    def visit_stmt(self, node: Stmt) -> list[Stmt] | None:
        before = self._before.pop(self.path[-1], None)
        return before and [*before, node]

    def visit_evaluate(self, node: Evaluate) -> Any:
        match node.value:
            case Intrinsic(name="tvm_storage_sync", args=(StringImm(value=scope), *_)) if scope != "global":
                return Barrier(scope)
            case Intrinsic(name="tvm_thread_allreduce", args=args):
                return [*self._before.pop(self.path[-1], ()), *self._allreduce(args, node)]
        return self.visit_stmt(node)

    def visit_intrinsic(self, node: Intrinsic) -> PrimExpr | None:
        statement = next(each for each in reversed(self.path) if isinstance(each, Stmt))
        if node.name not in _SHUFFLES or len(node.args) < 4 or isinstance(statement, While | Block):
            return None
        value, operand, width = node.args[1], *(kernel_scalar(arg, "int32") for arg in node.args[2:4])
        offered, lane = _local("shuffled", value.dtype), THREAD_ID % width
        self._before.setdefault(statement, []).extend([Allocate(offered.buffer), Store(offered, value)])
        return on_thread(
            offered, kernel_scalar(THREAD_ID - lane + _SHUFFLES[node.name](lane, operand, width))
        )

    def _allreduce(self, args: Sequence[PrimExpr], call: Stmt) -> list[Stmt]:
        """The arguments are a count, that many values, a condition, that many targets, and the threads."""
        reducers = [each.node for each in self.path if isinstance(each, Attr)]
        count = int(args[0]) if args and isinstance(args[0], Imm) else 0
        values, targets = args[1 : count + 1], args[count + 2 : 2 * count + 2]
        if not reducers or not isinstance(reducer := reducers[-1], CommReducer):
            raise WorkbenchError("T.tvm_thread_allreduce needs a T.comm_reducer around it", call.location)
        loads = [target for target in targets if isinstance(target, Load)]
        if not count == len(loads) == len(reducer.results):
            message = (
                f"T.tvm_thread_allreduce needs {len(reducer.results)} values, and an element for each result"
            )
            raise WorkbenchError(message, call.location)
        terms, totals = ([_local(name, each.dtype) for each in loads] for name in ("term", "total"))
        made: list[Stmt] = [Allocate(each.buffer) for each in (*terms, *totals)]
        for term, total, value, identity in zip(terms, totals, values, reducer.identities, strict=True):
            made += [_stored(term, select(args[count + 1], value, identity)), _stored(total, identity)]
        operands = dict(zip((*reducer.lhs, *reducer.rhs), (*totals, *terms), strict=True))
        results = [substitute(result, operands) for result in reducer.results]
        lets = [Let(Symbol("combined", result.dtype), result) for result in results]
        update = [*lets, *(_stored(total, let.var) for total, let in zip(totals, lets, strict=True))]
        # As a block, a sum or an argmax is recognised for what it is.
        across = CrossThread(tuple(args[2 * count + 2 :]), (Block("allreduce", body=tuple(update)),))
        return [*made, across, *map(Store, loads, totals)]


def _local(name: str, dtype: str) -> Load:
    return Load(Buffer(name, (), dtype, "local"), ())


def _stored(target: Load, value: PrimExpr) -> Store:
    return Store(target, kernel_scalar(value, target.dtype))
