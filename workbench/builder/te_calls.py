"""Calling a function of tensor expressions on Relax values, which adds its kernel to the module."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from string import ascii_uppercase
from typing import Any

from workbench.analysis import structural_equal
from workbench.builder.draft import Draft
from workbench.builder.function import FunctionBuilder
from workbench.builder.rewriter import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    DTensorStructInfo,
    Expr,
    GlobalVar,
    Placement,
    PrimFunc,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from workbench.ops.operands import Operands, label
from workbench.ops.te.operands import KernelOperands, PendingKernelCall, as_results
from workbench.symbolic.branching import writing_kernel


def call_te(rewriter: Rewriter, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
    """`R.emit_te` for a pass. The `R.call_tir` is returned, and not yet bound."""
    application = _Application.of(func, args, kwargs).resolved(rewriter.builder)
    made, out_ty = application.traced()
    return made.through(rewriter.add_function(application.name, made.kernel), out_ty)


def emit_te_action(func: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Callable[[Draft], Expr]:
    """What `R.emit_te` does to a draft. A workspace performs it again, perhaps on other shapes."""
    written = _Application.of(func, args, kwargs)
    # `func` runs again at each replay, when the variables that it captures may hold something else.
    first: list[tuple[_Application, PrimFunc]] = []

    def emit(draft: Draft) -> Expr:
        application = written.resolved(draft.function)
        if first and not structural_equal(first[0][0].traced()[0].kernel, first[0][1]):
            raise WorkbenchError(
                f"`{written.name}` reads a Python variable that has changed since. "
                "Run this cell again, or give the value to R.emit_te as an argument."
            )
        made, out_ty = application.traced()
        if not first:
            first.append((application, made.kernel))
        return draft.compute(made.through(_add_kernel(draft, written.name, made.kernel), out_ty))

    return emit


@dataclass(frozen=True, slots=True)
class _Application:
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    name: str
    attrs: Mapping[str, Any]

    @classmethod
    def of(cls, func: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> "_Application":
        if not callable(func):
            raise WorkbenchError(f"expected a function of tensor expressions, not {func!r}")
        own = dict(kwargs)
        name = own.pop("primfunc_name_hint", None) or getattr(func, "__name__", "")
        attrs = own.pop("primfunc_attrs", None) or {}
        # Lists and dictionaries are copied, because the user may go on to change them.
        args, own = _map_values((tuple(args), own), lambda value: value)
        return cls(func, args, own, name if name.isidentifier() else "te_func", dict(attrs))

    def resolved(self, builder: FunctionBuilder) -> "_Application":
        args, kwargs = _map_values((self.args, self.kwargs), builder.atom)
        return replace(self, args=args, kwargs=kwargs)

    def traced(self) -> tuple[PendingKernelCall, StructInfo]:
        operands, names = KernelOperands(), _operand_names()
        args, kwargs = _map_values((self.args, self.kwargs), lambda value: operands.read(value, next(names)))
        with writing_kernel():
            results = as_results(self.func(*args, **kwargs), f"`{self.name}`")
        made = operands.kernel_call(results)
        typed = Operands()
        for position, value in enumerate(operands.tensors.values()):
            typed.tensor(value, label(value, position))
        mesh, types = typed.mesh(), []
        for result in results:
            global_type = TensorStructInfo(result.shape, result.dtype)
            types.append(
                typed.complete(global_type)
                if mesh is None
                else DTensorStructInfo(global_type, mesh, Placement.replicated(mesh))
            )
        kernel = replace(made.kernel, attrs=made.kernel.attrs.updated(self.attrs))
        return replace(made, kernel=kernel), types[0] if len(types) == 1 else TupleStructInfo(types)


def _map_values(given: Any, change: Callable[[Expr], Any]) -> Any:
    """`given` with each Relax value changed, in lists, tuples and dictionaries too."""
    if isinstance(given, Expr):
        return change(given)
    if type(given) in (tuple, list):
        return type(given)(_map_values(item, change) for item in given)
    if type(given) is dict:
        return {key: _map_values(item, change) for key, item in given.items()}
    return given


def _operand_names() -> Iterator[str]:
    yield from ascii_uppercase
    yield from (f"input{position}" for position in count(len(ascii_uppercase)))


def _add_kernel(draft: Draft, name: str, kernel: PrimFunc) -> GlobalVar:
    """Under the first of `name`, `name1`, `name2`, ... that is free or holds an equal kernel."""
    module = draft.module
    reserved = {*module.declared, *(builder.header.name for builder in draft.open_functions)}

    def is_available(candidate: str) -> bool:
        if (held := module.functions.get(candidate)) is None:
            return candidate not in reserved
        return isinstance(held, PrimFunc) and structural_equal(held, kernel)

    found = next(filter(is_available, (f"{name}{number or ''}" for number in count())))
    if found not in module.functions:
        module.touch(found)
        module.functions[found] = kernel
    return module.global_var(found)
