"""The well-formedness of a kernel: scoping, ranks, dtypes and the values of its other fields."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import get_args

from workbench.analysis.kernel_types import (
    check_compound,
    check_dtype,
    check_operation,
    check_window,
    of_type,
    one_of,
    same_dtype,
)
from workbench.errors import WorkbenchError
from workbench.ir.buffers import BufferLayout
from workbench.ir.dtypes import DTYPES, is_integer, lanes
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Attr,
    AxisKind,
    Block,
    Body,
    Break,
    Buffer,
    BufferData,
    Continue,
    DeclBuffer,
    Evaluate,
    For,
    IfThenElse,
    Let,
    Load,
    LoopKind,
    PrimFunc,
    Region,
    Return,
    Span,
    Stmt,
    Store,
    While,
    symbols_defined_by,
)
from workbench.ir.kernel_exprs import (
    CommReducer,
    Compound,
    LetExpr,
    StringImm,
)
from workbench.ir.scalars import kernel_condition
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, symbols_in
from workbench.symbolic.fitting import require_number_fits


def check_kernel(kernel: PrimFunc) -> None:
    """Raise an error at the first statement that breaks a rule."""
    if kernel.unparsed and len(kernel.body) == 1:
        return
    if kernel.result is not None:
        check_dtype(kernel.result, "the dtype of a kernel's result")
    checker = _KernelChecker()
    scalars = [param for param in kernel.params if isinstance(param, Symbol)]
    checker.define(*scalars, *symbols_defined_by(kernel.params).difference(scalars))
    checker.define(*(param for param in kernel.params if not isinstance(param, Symbol)), *kernel.scratch)
    checker.body(kernel.body)


class _KernelChecker:
    def __init__(self) -> None:
        self._visible: dict[Buffer | Symbol, None] = {}
        self._loops: list[For | While] = []

    def define(self, *names: Buffer | Symbol) -> None:
        for name in names:
            if not isinstance(name, Buffer | Symbol):
                raise WorkbenchError(f"`{name!r}` stands where a symbol or a buffer is defined")
            if name in self._visible:
                raise WorkbenchError(f"`{name.name}` is defined twice")
            check_dtype(name.dtype, f"the dtype of `{name.name}`")
            if isinstance(name, Buffer):
                self._buffer(name)
            self._visible[name] = None

    def _buffer(self, buffer: Buffer) -> None:
        of_type(buffer.scope, str, f"the scope of `{buffer.name}`")
        one_of(buffer.layout, get_args(BufferLayout), f"the layout of `{buffer.name}`")
        self._integers(buffer.shape, f"a size of `{buffer.name}`")
        if buffer.strides and len(buffer.strides) != len(buffer.shape):
            raise WorkbenchError(f"`{buffer.name}` needs {len(buffer.shape)} strides, or none")
        with self._assuming(buffer.layout_symbols):
            self._integers(buffer.placement, f"a stride or the offset of `{buffer.name}`")

    @contextmanager
    def _assuming(self, names: Iterable[Buffer | Symbol]) -> Iterator[None]:
        """For hints, which nothing computes. TVM's passes leave names in them that are defined no longer."""
        assumed = dict.fromkeys(name for name in names if name not in self._visible)
        self._visible |= assumed
        yield
        for name in assumed:
            del self._visible[name]

    def body(self, body: Body) -> None:
        if not isinstance(body, tuple) or not all(isinstance(statement, Stmt) for statement in body):
            raise WorkbenchError("a body must be a tuple of statements")
        with self._scope():
            for statement in body:
                try:
                    self._statement(statement)
                except WorkbenchError as error:
                    raise error.at(statement.location) from None

    @contextmanager
    def _scope(self) -> Iterator[None]:
        count = len(self._visible)
        yield
        while len(self._visible) > count:
            self._visible.popitem()

    def _statement(self, statement: Stmt) -> None:
        if isinstance(statement, DeclBuffer):
            return self._alias(statement)
        for expr in statement.expressions:
            self._scalar(expr)
        match statement:
            case Store(target=target, value=value):
                self._scalar(target)
                same_dtype(target, value)
            case Let(var=var, value=value):
                same_dtype(var, value)
                self.define(var)
            case Allocate():
                self.define(statement.buffer)
            case For():
                with self._scope():
                    self._loop(statement)
            case While():
                kernel_condition(statement.condition)
                self._repeated(statement)
            case Assert() | IfThenElse():
                kernel_condition(statement.condition)
                for body in statement.bodies:
                    self.body(body)
            case Attr():
                self._attr(statement)
            case Break() | Continue():
                if not self._loops or getattr(self._loops[-1], "kind", None) == "launch_thread":
                    raise WorkbenchError(f"`{type(statement).__name__.lower()}` must be inside a loop")
            case Evaluate() | Return():
                pass
            case Block():
                with self._scope():
                    self._block(statement)
            case _:
                raise WorkbenchError(f"a kernel has no statement {type(statement).__name__}")
        return None

    def _alias(self, statement: DeclBuffer) -> None:
        self._scalar(statement.data)
        if statement.data.dtype != "handle":
            raise WorkbenchError(
                f"the data of `{statement.buffer.name}` is a pointer, not `{statement.data}`"
            )
        with self._assuming(symbol for size in statement.buffer.shape for symbol in symbols_in(size)):
            self.define(statement.buffer)

    def _attr(self, attr: Attr) -> None:
        of_type(attr.key, str, "the key of an attribute")
        if isinstance(attr.node, CommReducer):
            self._scalar(attr.node)
        self.body(attr.body)

    def _repeated(self, loop: For | While) -> None:
        self._loops.append(loop)
        self.body(loop.body)
        self._loops.pop()

    def _loop(self, loop: For) -> None:
        one_of(loop.kind, get_args(LoopKind), "a loop's kind")
        if loop.kind in ("thread_binding", "launch_thread"):
            of_type(loop.thread, str, f"the thread of a {loop.kind} loop")
        elif loop.thread is not None:
            raise WorkbenchError(f"only a thread_binding loop has a thread, and this one is {loop.kind}")
        of_type(loop.step, int, "a loop's step")
        if loop.step < 1:
            raise WorkbenchError(f"a loop's step must be positive, not {loop.step}")
        if loop.step != 1 and loop.thread is not None:
            raise WorkbenchError(f"the step of a thread_binding loop must be 1, not {loop.step}")
        self._integers(loop.expressions, "a loop's bound")
        launches = (each for each in self._loops if isinstance(each, For) and each.kind == "launch_thread")
        if loop.kind != "launch_thread" or not any(each.var is loop.var for each in launches):
            self.define(loop.var)
        self._integers((loop.var,), "a loop's variable")
        self._repeated(loop)

    def _block(self, block: Block) -> None:
        if block.predicate is not None:
            kernel_condition(block.predicate)
        for axis in block.axes:
            one_of(axis.kind, get_args(AxisKind), "an axis's kind")
            self._integers((axis.domain.start, axis.domain.stop, axis.value), "a block's axis")
        self.define(*(axis.var for axis in block.axes), *block.scratch)
        self._integers((axis.var for axis in block.axes), "a block's axis")
        for window in block.windows:
            self._region(window.source)
            check_window(window)
            self.define(*{each: None for each in window.buffer.layout_symbols if each not in self._visible})
            self.define(window.buffer)
        for region in (*(block.reads or ()), *(block.writes or ())):
            self._declared_region(region)
        self.body(block.init)
        self.body(block.body)

    def _declared_region(self, region: Region) -> None:
        """A pass may move a definition into a block, and leave its name in the regions of outer blocks."""
        with self._assuming(region.names):
            self._region(region)

    def _region(self, region: Region) -> None:
        for end in ("start", "stop"):
            corner = tuple(getattr(part, end) if isinstance(part, Span) else part for part in region.extents)
            self._scalar(Load(region.buffer, corner))

    def _integers(self, exprs: Iterable[PrimExpr], what: str) -> None:
        for expr in exprs:
            self._scalar(expr)
            if not is_integer(expr.dtype):
                raise WorkbenchError(f"{what} must be an integer, and `{expr}` is {expr.dtype}")

    def _scalar(self, expr: PrimExpr) -> None:
        match expr:
            case Symbol():
                self._require_visible(expr)
            case Load(buffer=buffer, indices=indices):
                self._require_visible(buffer)
                if len(indices) != len(buffer.shape):
                    raise WorkbenchError(f"`{expr}` needs {len(buffer.shape)} indices")
                self._integers(indices, f"an index of `{buffer.name}`")
                if any(lanes(index.dtype) > 1 for index in indices[:-1]):
                    raise WorkbenchError(f"only the last index of `{buffer.name}` can be a vector")
            case BufferData():
                self._require_visible(expr.buffer)
            case StringImm():
                of_type(expr.value, str, "a string")
            case Compound():
                self._compound(expr)
            case Apply():
                for arg in expr.args:
                    self._scalar(arg)
                check_operation(expr)
            case Imm(value=Real()):
                one_of(expr.dtype, DTYPES, "the dtype of a literal")
                require_number_fits(expr.value, expr.dtype)
            case _:
                raise WorkbenchError(f"expected a scalar such as T.int32(0), not {expr!r}")

    def _compound(self, expr: Compound) -> None:
        if isinstance(expr, LetExpr):
            self._scalar(expr.value)
            same_dtype(expr.var, expr.value)
            with self._assuming((expr.var,)):
                return self._scalar(expr.body)
        with self._assuming((*expr.lhs, *expr.rhs) if isinstance(expr, CommReducer) else ()):
            for operand in expr.operands:
                self._scalar(operand)
        return check_compound(expr)

    def _require_visible(self, name: Buffer | Symbol) -> None:
        if name not in self._visible:
            raise WorkbenchError(f"`{name.name}` is used where nothing defines it")
