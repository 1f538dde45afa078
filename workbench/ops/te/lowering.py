"""From tensor expressions to a kernel: one loop nest and one block for each computed tensor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, PrimFunc
from workbench.ir.dtypes import is_integer
from workbench.ir.kernel import Axis, AxisKind, Block, Buffer, For, Load, Span, Stmt, Store
from workbench.ir.scalars import kernel_scalar
from workbench.ops.te import scalars
from workbench.ops.te.reducers import ReduceAxis, ReduceExpr
from workbench.ops.te.tensors import Element, Position, Tensor, compute
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, at_most, combine, literal


def create_prim_func(ops: Sequence[Tensor | Symbol]) -> PrimFunc:
    """The kernel with these parameters. Computed tensors that are not among them become scratch."""
    for param in ops:
        if not isinstance(param, Tensor | Symbol):
            raise WorkbenchError(f"a kernel's parameter is a tensor or a symbol, not {param!r}")
    if len(set(ops)) < len(ops):
        raise WorkbenchError("a tensor or a symbol can only be one of a kernel's parameters")
    emitter = _KernelEmitter([param for param in ops if isinstance(param, Tensor)])
    for symbol in emitter.undefined():
        if symbol not in set(ops):
            raise WorkbenchError(f"`{symbol}` is no parameter's size, so it must be a parameter itself")
    return emitter.kernel(ops).with_attr("global_symbol", "main")


def kernel_of(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> tuple[PrimFunc, list[Symbol]]:
    """A private kernel, and the scalars that it takes between its inputs and its outputs."""
    outputs: dict[Tensor, None] = {}
    for result in results:
        needs_copy = result.body is None or result in outputs
        outputs[compute(result.shape, result.__call__, "T_identity") if needs_copy else result] = None
    emitter = _KernelEmitter([*inputs, *outputs])
    symbols = emitter.undefined()
    return emitter.kernel([*inputs, *symbols, *outputs]), symbols


class _KernelEmitter:
    def __init__(self, params: Sequence[Tensor]) -> None:
        self._params = set(params)
        self._symbols: dict[Symbol, Symbol] = {}
        """The kernel's own symbol for each of the caller's."""
        self._buffers: dict[Tensor, Buffer] = {}
        self._names: set[str] = set()
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
        self._body: list[Stmt] = []
        for tensor in _in_order(params):
            if tensor.body is None and tensor not in self._params:
                raise WorkbenchError(f"the placeholder `{tensor.name}` is read, but is not a parameter")
            shape = tuple(self._scalar(size, {}) for size in tensor.shape)
            self._buffers[tensor] = Buffer(self._unique(tensor.name), shape, tensor.dtype)
            if tensor.body is not None:
                self._body += self._nests(tensor, tensor.body)

    def undefined(self) -> list[Symbol]:
        """The symbols that are no parameter's size, such as the `n` of `n * 2`."""
        sizes = {size for tensor in self._params for size in tensor.shape if isinstance(size, Symbol)}
        return [symbol for symbol in self._symbols if symbol not in sizes]

    def kernel(self, params: Sequence[Tensor | Symbol]) -> PrimFunc:
        return PrimFunc(
            tuple(self._buffers[p] if isinstance(p, Tensor) else self._own(p) for p in params),
            tuple(self._body),
            tuple(buffer for tensor, buffer in self._buffers.items() if tensor not in self._params),
            Attrs({"tirx.noalias": True}),
        )

    def _nests(self, tensor: Tensor, body: PrimExpr) -> Iterator[Stmt]:
        name = self._buffers[tensor].name
        if not isinstance(body, ReduceExpr):
            yield self._nest(name, tensor, body)
            return
        doubtful = [axis for axis in body.axes if not at_most(axis.start + 1, axis.stop)]
        if any(at_most(axis.stop, axis.start) for axis in doubtful):
            yield self._nest(name, tensor, body.init)
            return
        if doubtful:
            # `T.init` runs in the first iteration, and an empty loop has none.
            is_empty = scalars.any(*(combine("le", axis.stop, axis.start) for axis in doubtful))
            yield self._nest(self._unique(f"{name}_empty"), tensor, body.init, only_if=is_empty)
        so_far = tensor[tensor.axes] if body.axes else body.init
        updated = combine(body.op, so_far, body.term)
        yield self._nest(name, tensor, updated, body.axes, body.init if body.axes else None)

    def _nest(
        self,
        name: str,
        tensor: Tensor,
        value: PrimExpr,
        reduced: Sequence[ReduceAxis] = (),
        init: PrimExpr | None = None,
        only_if: PrimExpr | None = None,
    ) -> Stmt:
        ranges: dict[Symbol, tuple[Dim, Dim]] = {
            **{axis: (0, size) for axis, size in zip(tensor.axes, tensor.shape, strict=True)},
            **{axis: (axis.start, axis.stop) for axis in reduced},
        }
        names = {axis: Symbol(f"v_{axis.name}") for axis in ranges}
        loops, axes = [], []
        for axis, ends in ranges.items():
            span = Span(*(self._scalar(end, {}) for end in ends))
            loops.append(For(Symbol(axis.name), span, ()))
            kind: AxisKind = "reduce" if isinstance(axis, ReduceAxis) else "spatial"
            axes.append(Axis(names[axis], kind, span, loops[-1].var))

        def stored(expr: PrimExpr) -> tuple[Store]:
            target = Load(self._buffers[tensor], tuple(names[axis] for axis in tensor.axes))
            return (Store(target, self._scalar(expr, names)),)

        predicate = None if only_if is None else self._scalar(only_if, {})
        nest: Stmt = Block(name, tuple(axes), stored(value), () if init is None else stored(init), predicate)
        for loop in reversed(loops):
            nest = replace(loop, body=(nest,))
        return nest

    def _scalar(self, expr: Dim, axes: Mapping[Symbol, Symbol]) -> PrimExpr:
        return literal(expr) if isinstance(expr, int) else kernel_scalar(self._translated(expr, axes))

    def _translated(self, expr: PrimExpr, axes: Mapping[Symbol, Symbol]) -> PrimExpr:
        if isinstance(expr, Symbol):
            return axes[expr] if expr in axes else self._own(expr)
        if isinstance(expr, ReduceExpr):
            raise WorkbenchError(
                f"`{expr}` must be the whole of a te.compute. Compute it first, and index the result."
            )
        if isinstance(expr, Element):
            return Load(self._buffers[expr.tensor], tuple(self._scalar(i, axes) for i in expr.indices))
        return _tidied(expr.with_operands(tuple(self._translated(each, axes) for each in expr.operands)))

    def _own(self, symbol: Symbol) -> Symbol:
        if isinstance(symbol, ReduceAxis):
            raise WorkbenchError(f"the axis `{symbol}` is used outside a reduction over it")
        if isinstance(symbol, Position):
            raise WorkbenchError(f"the index `{symbol}` only has a value in the formula that it belongs to")
        return self._symbols.setdefault(symbol, Symbol(symbol.name, symbol.dtype))

    def _unique(self, hint: str) -> str:
        candidates = (f"{hint}_{number}" if number else hint for number in self._numbers[hint])
        self._names.add(name := next(each for each in candidates if each not in self._names))
        return name


def _in_order(tensors: Sequence[Tensor]) -> list[Tensor]:
    """These tensors and all that they read, each after what it reads."""
    done: dict[Tensor, None] = {}
    pending = list(reversed(tensors))
    while pending:
        body = pending[-1].body
        needed = [] if body is None else [each for each in _tensors_in(body) if each not in done]
        if needed:
            pending += reversed(needed)
        else:
            done[pending.pop()] = None
    return list(done)


def _tensors_in(expr: PrimExpr) -> Iterator[Tensor]:
    if isinstance(expr, Element):
        yield expr.tensor
    for operand in expr.operands:
        yield from _tensors_in(operand)


def _tidied(expr: PrimExpr) -> PrimExpr:
    """Without the `+ 0` and `* 1` that a general formula leaves when a stride is 1 or a padding is 0."""
    match expr:
        case (
            Apply("add" | "sub", (kept, Imm(0)))
            | Apply("add", (Imm(0), kept))
            | Apply("mul" | "floordiv", (kept, Imm(1)))
            | Apply("mul", (Imm(1), kept))
        ) if is_integer(expr.dtype) and kept.dtype == expr.dtype:
            return kept
    return expr
