"""The frames of `T`, and the statements inside them.

Symbols and buffers are made before the action that declares them, so a workspace that performs the action
again declares the very same ones.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, overload

from workbench.builder.draft import Draft
from workbench.builder.frames import Frame
from workbench.builder.kernel import KernelBuilder
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Attrs, Target, kernel as nodes
from workbench.ir.dtypes import kernel_dtype
from workbench.ir.kernel import AxisKind, Block, Buffer, For, IfThenElse, LoopKind, Region, Span
from workbench.ir.kernel_exprs import Pointer
from workbench.ir.scalars import in_common_dtype, kernel_condition, kernel_scalar
from workbench.script.decorators import Decorator, parse_decorated
from workbench.script.kernel_buffers import act, argument, as_region, python_name, update_block
from workbench.script.namespace import documented
from workbench.script.scalars import ScalarType
from workbench.symbolic import Imm, PrimExpr, Symbol, as_dim, as_prim
from workbench.symbolic.branching import in_kernel

_AXIS_LETTERS: Mapping[str, AxisKind] = {"S": "spatial", "R": "reduce"}


def _frame(enter: Callable[[KernelBuilder], None], leave: Callable[[KernelBuilder], None]) -> Frame:
    return Frame(lambda draft: enter(draft.kernel), lambda draft: leave(draft.kernel))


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
    persistent: bool = False,
    *,
    is_private: bool = False,
) -> Any:
    """Define a kernel: `with T.prim_func():`, or `@T.prim_func` on a Python function."""
    if persistent:
        raise UnsupportedError("a kernel cannot be persistent")
    return parse_decorated(func) if callable(func) else KernelFrame(private or is_private)


def func_name(name: str) -> None:
    """Name the open kernel."""
    if not isinstance(name, str) or not name:
        raise WorkbenchError(f"a function's name is a string, not {name!r}")
    act(lambda kernel: setattr(kernel, "name", name))


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open kernel. A key such as "tir.noalias" gets the prefix that TVM has now."""
    frozen = function_attrs(attrs)
    act(lambda kernel: kernel.add_attrs(frozen))


def function_attrs(attrs: Mapping[str, Any]) -> Attrs:
    return Attrs(
        {"tirx" + key[3:] if key.startswith("tir.") else key: value for key, value in Attrs(attrs).items()}
    )


def func_ret(ret_type: ScalarType | Symbol) -> None:
    """Say which scalar the open kernel returns, such as `T.int32`."""
    if not isinstance(ret_type, ScalarType | Symbol):
        raise UnsupportedError("a kernel returns a scalar or nothing: it writes tensors into its buffers")
    act(lambda kernel: setattr(kernel, "result", ret_type.dtype))


@overload
def arg(name: str, declared: Buffer) -> Buffer: ...
@overload
def arg(name: str, declared: ScalarType | PrimExpr) -> Symbol: ...
def arg(name: str, declared: Any) -> Buffer | Symbol:
    """Add a parameter: a `T.Buffer(...)`, a scalar such as `T.int64()`, or a `T.handle()` to match later."""
    param: Buffer | Symbol
    if isinstance(declared, Buffer | Pointer):
        param = replace(declared, name=name)
    elif isinstance(declared, ScalarType | Symbol):
        # A symbol that was declared earlier may be in the shapes of earlier parameters.
        is_declared = isinstance(declared, Symbol) and declared.name != "v" and declared.dtype != "handle"
        param = (
            declared if isinstance(declared, Symbol) and is_declared else Symbol.named(name, declared.dtype)
        )
    else:
        raise WorkbenchError(f"a kernel's parameter is a T.Buffer, a T.handle or a scalar, not {declared!r}")
    act(lambda kernel: kernel.add_param(param))
    return param


# Statements


def bind(
    value: Any, type_annotation: ScalarType | Symbol | None = None, *, var: Symbol | None = None
) -> Symbol:
    """Compute a scalar once, and name it for the rest of the enclosing body."""
    stated = type_annotation if var is None else var
    expr = argument(value) if stated is None or isinstance(value, str) else kernel_scalar(value, stated.dtype)
    if var is None:
        name = python_name("v")
        var = replace(stated, name=name) if isinstance(stated, Symbol) else Symbol(name, expr.dtype)
    _add(nodes.Let(var, expr))
    return var


class LetType:
    """`T.let[T.float32]`, the annotation of a scalar that is never assigned again."""

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    def __getitem__(self, scalar_type: ScalarType | Symbol) -> ScalarType | Symbol:
        return scalar_type


def Assert(condition: Any, message: Any = "", error_kind: str = "RuntimeError") -> None:
    """Fail the run unless the condition holds. TVM prints the message as `("RuntimeError", [parts])`."""
    if isinstance(message, tuple):
        error_kind, message = message
    parts = tuple(map(str, message)) if isinstance(message, list) else ()
    text = "".join(parts) if isinstance(message, list) else str(message)
    _add(nodes.Assert(kernel_condition(condition), text, str(error_kind), parts))


def evaluate(value: Any) -> None:
    """Compute a call for its effects. `T.evaluate(0)` is how an empty body is written."""
    if value is not None and not (isinstance(expr := kernel_scalar(value), Imm) and expr.value == 0):
        _add(nodes.Evaluate(expr))


def Return(value: Any) -> None:
    """End the kernel with this scalar as its result."""
    _add(nodes.Return(kernel_scalar(value)))


def Break() -> None:
    """Leave the innermost loop."""
    _add(nodes.Break())


def Continue() -> None:
    """Go on to the next iteration of the innermost loop."""
    _add(nodes.Continue())


def _add(statement: nodes.Stmt) -> None:
    act(lambda kernel: kernel.add(statement))


class ScopeFrame(Frame):
    """Nested statements that each hold a body. In text, a call with no `with` holds the rest of its body."""

    def __init__(self, statements: Sequence[nodes.Stmt]) -> None:
        def begin(draft: Draft) -> None:
            for statement in statements:
                draft.kernel.begin(statement)

        def end(draft: Draft) -> None:
            for _ in statements:
                draft.kernel.end()

        super().__init__(begin, end)


def attr(node: Any, attr_key: str | None = None, value: Any = None) -> ScopeFrame:
    """Open statements with a hint for a compiler: `T.attr(node, key, value)` or `T.attr({key: value})`."""
    if isinstance(node, Mapping) and attr_key is None:
        node, entries = 0, dict(node)
    else:
        entries = {attr_key: value}
    if not all(isinstance(key, str) for key in entries):
        raise WorkbenchError('T.attr takes a node, a key and a value, as in T.attr(0, "pragma_unroll", 1)')
    about = node if isinstance(node, Buffer | Target) else argument(node)
    return ScopeFrame([nodes.Attr(about, key, argument(each)) for key, each in entries.items()])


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


class LoopFrame(ScopeFrame):
    """Nested loops. `with` gives the variable, or a tuple of them if there are several."""

    def __init__(self, loops: Sequence[For]) -> None:
        super().__init__(loops)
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
        dtype: str | None = None,
    ) -> LoopFrame:
        hints = Attrs(annotations)
        if unroll is not None:  # TVM's shorthand for two of the annotations
            hints = hints.updated({"disable_unroll": True} if unroll is False else {"pragma_unroll": unroll})
        if dtype is not None:
            start = kernel_scalar(start, kernel_dtype(dtype))
        return LoopFrame([_loop("i", start, stop, step, kind=kind, annotations=hints)])

    return documented(loop, kind, doc)


def _loop(name: str, start: Any, stop: Any, step: Any = None, **hints: Any) -> For:
    span = _span(0, start) if stop is None else _span(start, stop)
    if isinstance(step, PrimExpr) and not isinstance(step, Imm):
        raise UnsupportedError(f"a loop's step must be a constant, and `{step}` is not")
    stride = 1 if step is None else operator.index(step)
    return For(Symbol(name, span.stop.dtype), span, (), step=stride, **hints)


serial = _loops_of("serial", "A loop over `range(start, stop, step)`, as in `with T.serial(8) as i:`.")
parallel = _loops_of("parallel", "A loop that TVM would run in parallel. It runs as `T.serial` does.")
vectorized = _loops_of("vectorized", "A loop that TVM would vectorize. It runs as `T.serial` does.")
unroll = _loops_of("unroll", "A loop that TVM would unroll. It runs as `T.serial` does.")


def thread_binding(
    start: Any, stop: Any = None, thread: str | None = None, *, annotations: Mapping[str, Any] | None = None
) -> LoopFrame:
    """A loop that a GPU spreads over threads."""
    if isinstance(stop, str) and thread is None:
        stop, thread = None, stop
    if not isinstance(thread, str):
        raise WorkbenchError('T.thread_binding needs a thread, such as thread="threadIdx.x"')
    hints = {"kind": "thread_binding", "thread": thread, "annotations": Attrs(annotations)}
    return LoopFrame([_loop("i", start, stop, **hints)])


def env_thread(thread_tag: str, dtype: str = "int32") -> Symbol:
    """Declare the index of a thread, such as "threadIdx.x", for `T.launch_thread` to launch."""
    var = Symbol(python_name("thread"), kernel_dtype(dtype))
    act(lambda kernel: kernel.env_threads.update({var: thread_tag}))
    return var


def launch_thread(thread: str | Symbol, extent: Any) -> LoopFrame:
    """Open statements that `extent` threads run: `with T.launch_thread("threadIdx.x", 32) as tx:`."""
    span = _span(0, extent)
    tag: str | None
    if isinstance(thread, str):
        var, tag = Symbol(re.sub(r"\W", "_", thread), span.stop.dtype), thread
    else:
        var, tag = thread, act(lambda kernel: kernel.env_threads.get(thread)) or _tag_in_name(thread)
    if tag is None:
        raise WorkbenchError(f'T.launch_thread needs a thread such as "threadIdx.x" or a T.env_thread: {var}')
    return LoopFrame([For(var, span, (), "launch_thread", thread=tag)])


def _tag_in_name(thread: Any) -> str | None:
    """If an attribute names a thread before its launch, TVM prints a plain symbol such as `blockIdx_y`."""
    found = isinstance(thread, Symbol) and re.match(r"(blockIdx|threadIdx|vthread)_([xyz])", thread.name)
    return f"{found[1]}.{found[2]}" if found else None


def grid(*extents: Any) -> LoopFrame:
    """One serial loop for each extent, the first outermost."""
    return LoopFrame([_loop(f"i{depth}", extent, None) for depth, extent in enumerate(extents)])


# Blocks


def sblock(name: str = "", no_realize: bool = False) -> Frame:
    """Open a block: a unit of computation whose variables `T.axis` declares."""
    if not isinstance(name, str):
        raise WorkbenchError(f"a block's name is a string, not {name!r}")
    return _frame(lambda kernel: kernel.begin(Block(name, no_realize=bool(no_realize))), KernelBuilder.end)


def init() -> Frame:
    """Open the statements that a block runs first, when every reduce axis is at its start."""
    return _frame(lambda kernel: kernel.begin_part(Block, "init"), KernelBuilder.end_part)


def _set_once(field: str, value: Any) -> None:
    def change(block: Block) -> Block:
        if getattr(block, field) is not None:
            raise WorkbenchError(f"the block has declared its {field} already")
        return replace(block, **{field: value})

    update_block(change)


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
    return tuple(
        map(as_region, given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
    )


def sblock_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open block."""
    frozen = Attrs(attrs)
    update_block(lambda block: replace(block, attrs=block.attrs.updated(frozen)))


def _add_axis(kernel: KernelBuilder, axis: nodes.Axis) -> None:
    kernel.update_block(lambda block: replace(block, axes=(*block.axes, axis)))


def _axis(kind: AxisKind, dom: Any, binding: Any, dtype: str | None = None) -> Symbol:
    domain = _span(*dom) if isinstance(dom, tuple | list) else _span(0, dom)
    value = kernel_scalar(binding)
    var = Symbol(python_name("v"), in_common_dtype(domain.stop, value)[0].dtype)
    act(lambda kernel: _add_axis(kernel, nodes.Axis(var, kind, domain, value)))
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

    act(declare)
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
