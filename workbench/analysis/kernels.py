"""The well-formedness of a kernel: scoping, ranks, dtypes and the values of its other fields."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import get_args

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import DTYPES, is_float, is_integer
from workbench.ir.kernel import (
    Allocate,
    Assert,
    AxisKind,
    Block,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    LoopKind,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    While,
    Window,
    symbols_defined_by,
)
from workbench.ir.scalars import BITWISE, CHOICES, LOGICAL, OPERATIONS, PREDICATES, kernel_condition
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, same_size
from workbench.symbolic.fitting import require_number_fits


def check_kernel(kernel: PrimFunc) -> None:
    """Raise an error at the first statement that breaks a rule."""
    checker = _KernelChecker()
    scalars = [param for param in kernel.params if isinstance(param, Symbol)]
    checker.define(*scalars, *symbols_defined_by(kernel.params).difference(scalars))
    checker.define(*(param for param in kernel.params if not isinstance(param, Symbol)), *kernel.scratch)
    checker.body(kernel.body)


class _KernelChecker:
    def __init__(self) -> None:
        self._visible: dict[Buffer | Symbol, None] = {}

    def define(self, *names: Buffer | Symbol) -> None:
        for name in names:
            if not isinstance(name, Buffer | Symbol):
                raise WorkbenchError(f"`{name!r}` stands where a symbol or a buffer is defined")
            if name in self._visible:
                raise WorkbenchError(f"`{name.name}` is defined twice")
            _one_of(name.dtype, DTYPES, f"the dtype of `{name.name}`")
            if isinstance(name, Buffer):
                _of_type(name.scope, str, f"the scope of `{name.name}`")
                self._integers(name.shape, f"a size of `{name.name}`")
            self._visible[name] = None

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
            case Assert() | While() | IfThenElse():
                kernel_condition(statement.condition)
                for body in statement.bodies:
                    self.body(body)
            case Block():
                with self._scope():
                    self._block(statement)
            case _:
                raise WorkbenchError(f"a kernel has no statement {type(statement).__name__}")

    def _loop(self, loop: For) -> None:
        _one_of(loop.kind, get_args(LoopKind), "a loop's kind")
        if loop.kind == "thread_binding":
            _of_type(loop.thread, str, "the thread of a thread_binding loop")
        elif loop.thread is not None:
            raise WorkbenchError(f"only a thread_binding loop has a thread, and this one is {loop.kind}")
        _of_type(loop.step, int, "a loop's step")
        if loop.step < 1:
            raise WorkbenchError(f"a loop's step must be positive, not {loop.step}")
        if loop.step != 1 and loop.thread is not None:
            raise WorkbenchError(f"the step of a thread_binding loop must be 1, not {loop.step}")
        self._integers(loop.expressions, "a loop's bound")
        self.define(loop.var)
        self._integers((loop.var,), "a loop's variable")
        self.body(loop.body)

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
            self.define(window.buffer)
        for region in (*(block.reads or ()), *(block.writes or ())):
            self._region(region)
        self.body(block.init)
        self.body(block.body)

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
            case Apply(op=op, args=args):
                _one_of(op, OPERATIONS, "an operation")
                _one_of(expr.dtype, DTYPES, "the dtype of an operation")
                if OPERATIONS[op] != len(args):
                    raise WorkbenchError(f"a kernel has no operation `{op}` of {len(args)} operands")
                for arg in args:
                    self._scalar(arg)
                if len(args) == 2 or op in CHOICES:
                    _same_dtype(*args[-2:])
                if op in LOGICAL or op in CHOICES:
                    _one_of(args[0].dtype, ("bool",), f"the dtype of a condition of `{op}`")
                if op in BITWISE and is_float(args[0].dtype):
                    raise WorkbenchError(f"T.{op} works on integers, and `{args[0]}` is {args[0].dtype}")
                if op != "cast" and expr.dtype != ("bool" if op in PREDICATES else args[-1].dtype):
                    raise WorkbenchError(f"`{expr}` cannot be {expr.dtype}, given its operands")
            case Imm(value=Real()):
                _one_of(expr.dtype, DTYPES, "the dtype of a literal")
                require_number_fits(expr.value, expr.dtype)
            case _:
                raise WorkbenchError(f"expected a scalar such as T.int32(0), not {expr!r}")

    def _require_visible(self, name: Buffer | Symbol) -> None:
        if name not in self._visible:
            raise WorkbenchError(f"`{name.name}` is used where nothing defines it")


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
