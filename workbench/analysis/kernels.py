"""The well-formedness of a kernel: scoping, ranks and dtypes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import DTYPES, is_integer
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Block,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    While,
    Window,
    symbols_defined_by,
)
from workbench.ir.scalars import CHOICES, OPERATIONS, PREDICATES, kernel_condition
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, same_size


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
            if name.dtype not in DTYPES:
                raise WorkbenchError(f"`{name.name}` cannot have the dtype {name.dtype}")
            if isinstance(name, Buffer):
                self._integers(name.shape, f"a size of `{name.name}`")
            self._visible[name] = None

    def body(self, body: Body, *defined: Symbol) -> None:
        if not isinstance(body, tuple) or not all(isinstance(statement, Stmt) for statement in body):
            raise WorkbenchError("a body must be a tuple of statements")
        with self._scope():
            self.define(*defined)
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
                self._integers(statement.expressions, "a loop's bound")
                if statement.step < 1:
                    raise WorkbenchError(f"a loop's step must be positive, not {statement.step}")
                self.body(statement.body, statement.var)
            case Assert() | While() | IfThenElse():
                kernel_condition(statement.condition)
                for body in statement.bodies:
                    self.body(body)
            case Block():
                with self._scope():
                    self._block(statement)
            case _:
                raise WorkbenchError(f"a kernel has no statement {type(statement).__name__}")

    def _block(self, block: Block) -> None:
        if block.predicate is not None:
            kernel_condition(block.predicate)
        for axis in block.axes:
            self._integers((axis.domain.start, axis.domain.stop, axis.value), "a block's axis")
        self.define(*(axis.var for axis in block.axes), *block.scratch)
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
                if OPERATIONS.get(op) != len(args):
                    raise WorkbenchError(f"a kernel has no operation `{op}` of {len(args)} operands")
                for arg in args:
                    self._scalar(arg)
                if len(args) == 2 or op in CHOICES:
                    _same_dtype(*args[-2:])
                if op != "cast" and expr.dtype != ("bool" if op in PREDICATES else args[-1].dtype):
                    raise WorkbenchError(f"`{expr}` cannot be {expr.dtype}, given its operands")
            case _ if not isinstance(expr, Imm):
                raise WorkbenchError(f"expected a scalar such as T.int32(0), not {expr!r}")

    def _require_visible(self, name: Buffer | Symbol) -> None:
        if name not in self._visible:
            raise WorkbenchError(f"`{name.name}` is used where nothing defines it")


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
