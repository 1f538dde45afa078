"""The frames of `T`, and the statements inside them.

Symbols and buffers are made before the action that declares them, so a workspace that performs the action
again declares the very same ones.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, overload

from workbench.builder.draft import Draft
from workbench.builder.frames import Frame, perform
from workbench.builder.kernel import KernelBuilder
from workbench.builder.site import assigned_name, user_frame
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Attrs, kernel as nodes
from workbench.ir.dtypes import as_dtype
from workbench.ir.kernel import AxisKind, Block, Buffer, For, IfThenElse, Load, LoopKind, Region, Span
from workbench.ir.scalars import in_common_dtype, kernel_condition, kernel_scalar
from workbench.script.decorators import Decorator, parse_decorated
from workbench.script.namespace import documented
from workbench.script.scalars import ScalarType
from workbench.symbolic import PrimExpr, Symbol, as_dim, as_prim
from workbench.symbolic.branching import in_kernel

_AXIS_LETTERS: Mapping[str, AxisKind] = {"S": "spatial", "R": "reduce"}


def _act(action: Callable[[KernelBuilder], None]) -> None:
    perform(lambda draft: action(draft.kernel))


def _frame(enter: Callable[[KernelBuilder], None], leave: Callable[[KernelBuilder], None]) -> Frame:
    return Frame(lambda draft: enter(draft.kernel), lambda draft: leave(draft.kernel))


def _python_name(default: str) -> str:
    return assigned_name(user_frame()) or default


# The function


class KernelFrame(Frame, Decorator):
    def __init__(self, is_private: bool) -> None:
        super().__init__(lambda draft: draft.begin_kernel(is_private), Draft.end_kernel)
        self.is_private = is_private

    def __enter__(self) -> Self:
        super().__enter__()
        self._token = in_kernel.set(True)
        return self

    def __exit__(self, *exception: Any) -> None:
        in_kernel.reset(self._token)
        super().__exit__(*exception)


def prim_func(
    func: Callable[..., Any] | None = None,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = True,
    *,
    is_private: bool = False,
) -> Any:
    """Define a kernel: `with T.prim_func():`, or `@T.prim_func` on a Python function."""
    return parse_decorated(func) if callable(func) else KernelFrame(private or is_private)


def func_name(name: str) -> None:
    """Name the open kernel."""
    if not isinstance(name, str) or not name:
        raise WorkbenchError(f"a function's name is a string, not {name!r}")
    _act(lambda kernel: setattr(kernel, "name", name))


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open kernel. A key such as "tir.noalias" gets the prefix that TVM has now."""
    frozen = Attrs(
        {"tirx" + key[3:] if key.startswith("tir.") else key: value for key, value in Attrs(attrs).items()}
    )
    _act(lambda kernel: kernel.add_attrs(frozen))


@overload
def arg(name: str, declared: Buffer) -> Buffer: ...
@overload
def arg(name: str, declared: ScalarType | PrimExpr) -> Symbol: ...
def arg(name: str, declared: Any) -> Buffer | Symbol:
    """Add a parameter: a `T.Buffer(...)`, a scalar such as `T.int64()`, or a `T.handle()` to match later."""
    param: Buffer | Symbol
    if isinstance(declared, Buffer):
        param = replace(declared, name=name)
    elif isinstance(declared, ScalarType | Symbol):
        # A symbol that was declared earlier may be in the shapes of earlier parameters.
        is_declared = isinstance(declared, Symbol) and declared.name != "v" and declared.dtype != "handle"
        param = (
            declared if isinstance(declared, Symbol) and is_declared else Symbol.named(name, declared.dtype)
        )
    else:
        raise WorkbenchError(f"a kernel's parameter is a T.Buffer, a T.handle or a scalar, not {declared!r}")
    _act(lambda kernel: kernel.add_param(param))
    return param


# Buffers


class BufferType:
    """A buffer's type: `T.Buffer((4, "n"), "float32")`, or in older text `T.Buffer[(4, 4), "float32"]`."""

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    def __call__(
        self,
        shape: Any,
        dtype: Any = "float32",
        *,
        scope: str = "global",
        data: Any = None,
        strides: Any = None,
        elem_offset: Any = None,
        align: int = 0,
        offset_factor: int = 0,
        layout: Any = None,
    ) -> Buffer:
        """Alignment, and an offset or strides that are left open as symbols, make no difference here."""
        placement = [*(strides or ()), *([] if elem_offset is None else [elem_offset])]
        if data is not None or layout not in (None, "default") or not all(map(_is_open, placement)):
            raise UnsupportedError(
                "a buffer is dense and row-major: it has no data, strides, offset or layout"
            )
        sizes = tuple(map(_size, shape if isinstance(shape, tuple | list) else [shape]))
        if not isinstance(scope, str) or (element := as_dtype(getattr(dtype, "dtype", dtype))) is None:
            raise WorkbenchError("a buffer needs a dtype, and its scope is a string")
        return Buffer(_python_name("buffer"), sizes, element, scope)

    def __getitem__(self, key: Any) -> Buffer:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if has_dtype else self(key)

    def __repr__(self) -> str:
        return "T.Buffer"


def _is_open(value: Any) -> bool:
    return isinstance(value, Symbol | str | TypeVar)


def _size(value: Any) -> PrimExpr:
    size = as_dim(value)
    if isinstance(size, int) and size < 0:
        raise WorkbenchError(f"a buffer cannot have the size {size}")
    return kernel_scalar(value if isinstance(value, PrimExpr) else size)


buffer = BufferType()


def match_buffer(source: Any, shape: Any, dtype: Any = "float32", **options: Any) -> Buffer:
    """The buffer behind a `T.handle` parameter; or, in a block, one that stands for a region of another."""
    matched = buffer(shape, dtype, **options)
    if isinstance(source, Symbol):
        _act(lambda kernel: kernel.match_handle(source, matched))
    else:
        window = nodes.Window(matched, _region(source))
        _update_block(lambda block: replace(block, windows=(*block.windows, window)))
    return matched


def sblock_alloc_buffer(shape: Any, dtype: Any = "float32", **options: Any) -> Buffer:
    """A scratch buffer of the innermost block, or of the kernel outside any block."""
    scratch = buffer(shape, dtype, **options)
    _act(lambda kernel: kernel.add_scratch(scratch))
    return scratch


def alloc_buffer(shape: Any, dtype: Any = "float32", **options: Any) -> Buffer:
    """A scratch buffer that lasts to the end of the enclosing body."""
    scratch = buffer(shape, dtype, **options)
    _act(lambda kernel: kernel.allocate(scratch))
    return scratch


alloc_local, alloc_shared = (
    documented(
        partial(alloc_buffer, scope=scope), f"alloc_{scope}", f'`T.alloc_buffer` in the scope "{scope}".'
    )
    for scope in ("local", "shared")
)


# Statements


def buffer_store(buffer: Buffer, value: Any, indices: Any) -> None:
    """`buffer[indices] = value`, with the value cast to the buffer's dtype."""
    if not isinstance(buffer, Buffer):
        raise WorkbenchError(f"only a buffer can be stored to, not a {type(buffer).__name__}")
    if not isinstance(target := buffer[indices], Load):
        raise UnsupportedError("a store writes one element, not a slice")
    store = nodes.Store(target, kernel_scalar(value, buffer.dtype))
    _act(lambda kernel: kernel.add(store))


def bind(value: Any, type_annotation: ScalarType | None = None) -> Symbol:
    """Compute a scalar once, and name it for the rest of the enclosing body."""
    expr = kernel_scalar(value, type_annotation.dtype if type_annotation else None)
    statement = nodes.Let(Symbol(_python_name("v"), expr.dtype), expr)
    _act(lambda kernel: kernel.add(statement))
    return statement.var


class LetType:
    """`T.let[T.float32]`, the annotation of a scalar that is never assigned again."""

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    def __getitem__(self, scalar_type: ScalarType) -> ScalarType:
        return scalar_type


def Assert(condition: Any, message: Any = "") -> None:
    """Fail the run unless the condition holds. TVM prints the message as `("RuntimeError", [parts])`."""
    text = "".join(message[1]) if isinstance(message, tuple) else str(message)
    statement = nodes.Assert(kernel_condition(condition), text)
    _act(lambda kernel: kernel.add(statement))


def evaluate(value: Any) -> None:
    """Do nothing, because no scalar has side effects. `T.evaluate(0)` is how an empty body is written."""
    kernel_scalar(value)


def attr(*hint: Any) -> Frame:
    """A hint for TVM's code generator, as a statement or a frame. It is not kept."""
    return Frame(lambda draft: None, lambda draft: None)


def While(condition: Any) -> Frame:
    """Open a loop that repeats while the condition holds."""
    loop = nodes.While(kernel_condition(condition), ())
    return _frame(lambda kernel: kernel.begin(loop), KernelBuilder.end)


def If(condition: Any) -> Frame:
    """Open a conditional, which holds a `T.Then` and optionally a `T.Else`."""
    branch = IfThenElse(kernel_condition(condition), ())
    return _frame(lambda kernel: kernel.begin(branch, ""), KernelBuilder.end)


def Then() -> Frame:
    """Open the branch of a `T.If` that runs when the condition is true."""
    return _frame(lambda kernel: kernel.begin_part(IfThenElse, "then"), KernelBuilder.end_part)


def Else() -> Frame:
    """Open the branch of a `T.If` that runs when the condition is false."""
    return _frame(lambda kernel: kernel.begin_part(IfThenElse, "otherwise"), KernelBuilder.end_part)


# Loops


class LoopFrame(Frame):
    """Nested loops. `with` gives the variable, or a tuple of them if there are several."""

    def __init__(self, loops: Sequence[For]) -> None:
        def begin(draft: Draft) -> None:
            for loop in loops:
                draft.kernel.begin(loop)

        def end(draft: Draft) -> None:
            for _ in loops:
                draft.kernel.end()

        super().__init__(begin, end)
        self.vars = tuple(loop.var for loop in loops)

    def __enter__(self) -> Any:
        super().__enter__()
        return self.vars[0] if len(self.vars) == 1 else self.vars


def _span(start: Any, stop: Any) -> Span:
    first, last = (as_dim(end) if isinstance(end, str | TypeVar) else end for end in (start, stop))
    return Span(*in_common_dtype(kernel_scalar(first), kernel_scalar(last)))


def _loops_of(kind: LoopKind, doc: str) -> Callable[..., LoopFrame]:
    def loop(
        start: Any,
        stop: Any = None,
        *,
        annotations: Mapping[str, Any] | None = None,
        step: Any = None,
        unroll: bool | int | None = None,
    ) -> LoopFrame:
        hints = Attrs(annotations)
        if unroll is not None:  # TVM's shorthand for two of the annotations
            hints = hints.updated({"disable_unroll": True} if unroll is False else {"pragma_unroll": unroll})
        return LoopFrame([_loop("i", start, stop, step, kind=kind, annotations=hints)])

    return documented(loop, kind, doc)


def _loop(name: str, start: Any, stop: Any, step: Any = None, **hints: Any) -> For:
    span = _span(0, start) if stop is None else _span(start, stop)
    stride = 1 if step is None else operator.index(step)
    return For(Symbol(name, span.stop.dtype), span, (), step=stride, **hints)


serial = _loops_of("serial", "A loop over `range(start, stop, step)`, as in `with T.serial(8) as i:`.")
parallel = _loops_of("parallel", "A loop that TVM would run in parallel. It runs as `T.serial` does.")
vectorized = _loops_of("vectorized", "A loop that TVM would vectorize. It runs as `T.serial` does.")
unroll = _loops_of("unroll", "A loop that TVM would unroll. It runs as `T.serial` does.")


def thread_binding(
    start: Any, stop: Any = None, thread: str | None = None, *, annotations: Mapping[str, Any] | None = None
) -> LoopFrame:
    """A loop that a GPU would spread over threads. It runs as an ordinary loop."""
    if isinstance(stop, str) and thread is None:
        stop, thread = None, stop
    if not isinstance(thread, str):
        raise WorkbenchError('T.thread_binding needs a thread, such as thread="threadIdx.x"')
    hints = {"kind": "thread_binding", "thread": thread, "annotations": Attrs(annotations)}
    return LoopFrame([_loop("i", start, stop, **hints)])


def grid(*extents: Any) -> LoopFrame:
    """One serial loop for each extent, the first outermost."""
    return LoopFrame([_loop(f"i{depth}", extent, None) for depth, extent in enumerate(extents)])


# Blocks


def sblock(name: str = "", no_realize: bool = False) -> Frame:
    """Open a block: a unit of computation whose variables `T.axis` declares."""
    if not isinstance(name, str):
        raise WorkbenchError(f"a block's name is a string, not {name!r}")
    return _frame(lambda kernel: kernel.begin(Block(name)), KernelBuilder.end)


def init() -> Frame:
    """Open the statements that a block runs first, when every reduce axis is at its start."""
    return _frame(lambda kernel: kernel.begin_part(Block, "init"), KernelBuilder.end_part)


def _update_block(change: Callable[[Block], Block]) -> None:
    _act(lambda kernel: kernel.update_block(change))


def _set_once(field: str, value: Any) -> None:
    def change(block: Block) -> Block:
        if getattr(block, field) is not None:
            raise WorkbenchError(f"the block has declared its {field} already")
        return replace(block, **{field: value})

    _update_block(change)


def where(predicate: Any) -> None:
    """Skip the block where the predicate, which is over the loops' variables, is false."""
    _set_once("predicate", kernel_condition(predicate))


def reads(*regions: Any) -> None:
    """Declare the regions that the block reads, such as `A[i, 0:4]`. They are kept, and not checked."""
    _set_once("reads", _regions(regions))


def writes(*regions: Any) -> None:
    """Declare the regions that the block writes, such as `B[i]`. They are kept, and not checked."""
    _set_once("writes", _regions(regions))


def _regions(given: Sequence[Any]) -> tuple[Region, ...]:
    return tuple(map(_region, given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given))


def _region(value: Any) -> Region:
    if isinstance(value, Buffer):
        value = value[(slice(None),) * len(value.shape)]
    if not isinstance(value, Load | Region):
        raise WorkbenchError(f"expected a region of a buffer, such as A[i, 0:4]; not {value!r}")
    return value if isinstance(value, Region) else Region(value.buffer, value.indices)


def sblock_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open block."""
    frozen = Attrs(attrs)
    _update_block(lambda block: replace(block, attrs=block.attrs.updated(frozen)))


def _add_axis(kernel: KernelBuilder, axis: nodes.Axis) -> None:
    kernel.update_block(lambda block: replace(block, axes=(*block.axes, axis)))


def _axis(kind: AxisKind, dom: Any, binding: Any, dtype: str | None = None) -> Symbol:
    domain = _span(*dom) if isinstance(dom, tuple | list) else _span(0, dom)
    value = kernel_scalar(binding)
    var = Symbol(_python_name("v"), in_common_dtype(domain.stop, value)[0].dtype)
    _act(lambda kernel: _add_axis(kernel, nodes.Axis(var, kind, domain, value)))
    return var


def _remap(kinds: str, bindings: Sequence[Any], dtype: str | None = None) -> Any:
    """One axis for each loop variable, with its range: "S" for a spatial one, "R" for a reduce one."""
    if len(kinds) != len(bindings) or not set(kinds) <= _AXIS_LETTERS.keys():
        raise WorkbenchError(f"T.axis.remap needs an S or an R for each of its {len(bindings)} variables")
    values = [as_prim(binding) for binding in bindings]
    made = tuple(Symbol(f"v_{value}", value.dtype) for value in values)

    def declare(kernel: KernelBuilder) -> None:
        for var, letter, value in zip(made, kinds, values, strict=True):
            _add_axis(kernel, nodes.Axis(var, _AXIS_LETTERS[letter], kernel.loop_span(value), value))

    _act(declare)
    return made[0] if len(made) == 1 else made


def _axes_of(kind: AxisKind) -> Callable[..., Symbol]:
    doc = (
        f"Declare a block's {kind} axis, equal to `binding`. Its range `dom` is an extent or a (start, stop)."
    )
    return documented(partial(_axis, kind), kind, doc)


class Axes:
    """Declares a block's variables: `T.axis.spatial(8, i)`, or `T.axis.remap("SR", [i, k])`."""

    def __init__(self) -> None:
        self.spatial = self.S = _axes_of("spatial")
        self.reduce = self.R = _axes_of("reduce")
        self.scan, self.opaque = _axes_of("scan"), _axes_of("opaque")
        self.remap = _remap
