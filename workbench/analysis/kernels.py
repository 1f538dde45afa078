"""The well-formedness of a kernel: scoping, ranks, dtypes and the values of its other fields."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import get_args

from workbench.errors import WorkbenchError
from workbench.ir.buffers import BufferLayout
from workbench.ir.dtypes import DTYPES, element_dtype, is_float, is_integer, lanes, value_bits, vector_dtype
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
    Window,
    symbols_defined_by,
)
from workbench.ir.kernel_exprs import (
    Broadcast,
    CommReducer,
    Compound,
    Intrinsic,
    LetExpr,
    Ramp,
    Shuffle,
    StringImm,
)
from workbench.ir.scalars import BITWISE, CHOICES, LOGICAL, OPERATIONS, kernel_condition, result_dtype
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, same_size, symbols_in
from workbench.symbolic.fitting import require_number_fits

_VALUE_DTYPES = (*DTYPES, "handle")


def check_kernel(kernel: PrimFunc) -> None:
    """Raise an error at the first statement that breaks a rule."""
    if kernel.unparsed and len(kernel.body) == 1:
        return
    if kernel.result is not None:
        _check_dtype(kernel.result, "the dtype of a kernel's result")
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
            _check_dtype(name.dtype, f"the dtype of `{name.name}`")
            if isinstance(name, Buffer):
                self._buffer(name)
            self._visible[name] = None

    def _buffer(self, buffer: Buffer) -> None:
        _of_type(buffer.scope, str, f"the scope of `{buffer.name}`")
        _one_of(buffer.layout, get_args(BufferLayout), f"the layout of `{buffer.name}`")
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
                _same_dtype(target, value)
            case Let(var=var, value=value):
                _same_dtype(var, value)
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
        _of_type(attr.key, str, "the key of an attribute")
        if isinstance(attr.node, CommReducer):
            self._scalar(attr.node)
        self.body(attr.body)

    def _repeated(self, loop: For | While) -> None:
        self._loops.append(loop)
        self.body(loop.body)
        self._loops.pop()

    def _loop(self, loop: For) -> None:
        _one_of(loop.kind, get_args(LoopKind), "a loop's kind")
        if loop.kind in ("thread_binding", "launch_thread"):
            _of_type(loop.thread, str, f"the thread of a {loop.kind} loop")
        elif loop.thread is not None:
            raise WorkbenchError(f"only a thread_binding loop has a thread, and this one is {loop.kind}")
        _of_type(loop.step, int, "a loop's step")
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
            _one_of(axis.kind, get_args(AxisKind), "an axis's kind")
            self._integers((axis.domain.start, axis.domain.stop, axis.value), "a block's axis")
        self.define(*(axis.var for axis in block.axes), *block.scratch)
        self._integers((axis.var for axis in block.axes), "a block's axis")
        for window in block.windows:
            self._region(window.source)
            _check_window(window)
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
                _of_type(expr.value, str, "a string")
            case Compound():
                self._compound(expr)
            case Apply():
                for arg in expr.args:
                    self._scalar(arg)
                _check_operation(expr)
            case Imm(value=Real()):
                _one_of(expr.dtype, DTYPES, "the dtype of a literal")
                require_number_fits(expr.value, expr.dtype)
            case _:
                raise WorkbenchError(f"expected a scalar such as T.int32(0), not {expr!r}")

    def _compound(self, expr: Compound) -> None:
        if isinstance(expr, LetExpr):
            self._scalar(expr.value)
            _same_dtype(expr.var, expr.value)
            with self._assuming((expr.var,)):
                return self._scalar(expr.body)
        with self._assuming((*expr.lhs, *expr.rhs) if isinstance(expr, CommReducer) else ()):
            for operand in expr.operands:
                self._scalar(operand)
        return _check_compound(expr)

    def _require_visible(self, name: Buffer | Symbol) -> None:
        if name not in self._visible:
            raise WorkbenchError(f"`{name.name}` is used where nothing defines it")


def _check_operation(expr: Apply) -> None:
    op, args = expr.op, expr.args
    _one_of(op, OPERATIONS, "an operation")
    _check_dtype(expr.dtype, "the dtype of an operation")
    if OPERATIONS[op] != len(args):
        raise WorkbenchError(f"a kernel has no operation `{op}` of {len(args)} operands")
    if len(args) == 2 or op in CHOICES:
        _same_dtype(*args[-2:])
    if op in LOGICAL or op in CHOICES:
        conditions = {"bool", vector_dtype("bool", lanes(expr.dtype))}
        _one_of(args[0].dtype, conditions, f"the dtype of a condition of `{op}`")
    if op in BITWISE and is_float(args[0].dtype):
        raise WorkbenchError(f"T.{op} works on integers, and `{args[0]}` is {args[0].dtype}")
    if (
        op == "reinterpret"
        and args[0].dtype != "void"
        and value_bits(expr.dtype) != value_bits(args[0].dtype)
    ):
        raise WorkbenchError(f"`{args[0]}` is {args[0].dtype}, which is not as wide as {expr.dtype}")
    is_cast = op == "cast" and lanes(expr.dtype) == lanes(args[0].dtype)
    if not (is_cast or op == "reinterpret") and expr.dtype != result_dtype(op, args[-1].dtype):
        raise WorkbenchError(f"`{expr}` cannot be {expr.dtype}, given its operands")


def _check_compound(expr: Compound) -> None:
    match expr:
        case Ramp() | Broadcast():
            if expr.lanes < 2 or any(lanes(operand.dtype) > 1 for operand in expr.operands):
                raise WorkbenchError(f"`{expr}` must make two lanes or more, from scalars")
            _same_dtype(expr.operands[0], expr.operands[-1])
        case Shuffle():
            if not all(0 <= index < expr.available_lanes for index in expr.indices):
                raise WorkbenchError(f"`{expr}` has only {expr.available_lanes} lanes to choose from")
        case CommReducer():
            if not len(expr.lhs) == len(expr.rhs) == len(expr.results) == len(expr.identities):
                raise WorkbenchError(f"`{expr}` needs one result for each of its identities")
        case Intrinsic() if expr.dtype != "void":
            _check_dtype(expr.dtype, f"the dtype of `{expr.name}`")


def _check_dtype(dtype: object, what: str) -> None:
    _one_of(element_dtype(dtype) if isinstance(dtype, str) else dtype, _VALUE_DTYPES, what)


def _one_of(value: object, valid: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in valid:
        raise WorkbenchError(f"{what} cannot be {value!r}. The valid values are: {', '.join(sorted(valid))}")


def _of_type(value: object, kind: type, what: str) -> None:
    if not isinstance(value, kind):
        raise WorkbenchError(f"{what} must be a Python {kind.__name__}, not {value!r}")


def _same_dtype(left: PrimExpr, right: PrimExpr) -> None:
    if left.dtype != right.dtype:
        raise WorkbenchError(f"`{left}` is {left.dtype}, but `{right}` is {right.dtype}")


def _check_window(window: Window) -> None:
    buffer, source = window.buffer, window.source
    sizes = [part.stop - part.start if isinstance(part, Span) else 1 for part in source.extents]
    wanted: list[Dim] = [*[1] * (len(sizes) - len(buffer.shape)), *buffer.shape]
    if len(wanted) != len(sizes) or False in map(same_size, wanted, sizes):
        raise WorkbenchError(
            f"`{buffer.name}` does not have the shape of its region of `{source.buffer.name}`"
        )
    if buffer.dtype != source.buffer.dtype:
        raise WorkbenchError(
            f"`{buffer.name}` is {buffer.dtype}, but `{source.buffer.name}` is {source.buffer.dtype}"
        )
