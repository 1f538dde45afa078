"""The frames of `R`, and the statements inside them."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.builder import Header
from workbench.builder.draft import Draft
from workbench.builder.frames import Action, Frame, claim_if_latest, open_frames, perform
from workbench.builder.te_calls import emit_te_action
from workbench.errors import WorkbenchError
from workbench.ir import Attrs, Expr, as_expr, as_struct_info
from workbench.script.decorators import Decorator, parse_decorated

_bound: Callable[[Action], Expr] = perform
"""Perform an action that binds a variable."""


class FunctionFrame(Frame, Decorator):
    def __init__(self, header: Header) -> None:
        super().__init__(lambda draft: draft.begin_function(header), Draft.end_function)
        self.header = header


def function(
    f: Callable[..., Any] | bool | None = None,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    *,
    is_pure: bool = True,
    is_private: bool = False,
) -> Any:
    """Define a function: `with R.function():` inside an `IRBuilder`, or `@R.function` on a Python function.

    A function with side effects needs `pure=False`. A private one can only be called from its own module.
    """
    if callable(f):
        return parse_decorated(f)
    return FunctionFrame(
        Header(is_pure=pure and is_pure and f is not False, is_private=private or is_private)
    )


def func_name(name: str) -> None:
    """Name the open function."""

    def set_name(draft: Draft) -> None:
        if not isinstance(name, str) or not name:
            raise WorkbenchError(f"a function's name is a string, not {name!r}")
        if draft.function.header.name not in (None, name):
            raise WorkbenchError(f"the function is already named `{draft.function.header.name}`")
        draft.function.update(name=name)

    perform(set_name)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open function, as in `R.func_attr({"num_input": 1})`."""
    frozen = Attrs(attrs)

    def add(draft: Draft) -> None:
        header = draft.function.header
        if draft.function.strict and (repeated := header.attrs.keys() & frozen.keys()):
            raise WorkbenchError(f"duplicate function attr {min(repeated)!r}")
        if header.is_private and "global_symbol" in frozen:
            raise WorkbenchError("a private function cannot have a global_symbol")
        draft.function.update(attrs=header.attrs.updated(frozen))

    perform(add)


def arg(name: str, struct_info: Any) -> Expr:
    """Add a parameter to the open function, after its other parameters, and return it."""
    return _bound(lambda draft: draft.function.add_param(name, as_struct_info(struct_info)))


def func_ret_struct_info(struct_info: Any) -> None:
    """State the struct info of the open function's result, which is otherwise inferred."""
    perform(
        lambda draft: draft.function.update(ret_struct_info=draft.function.link(as_struct_info(struct_info)))
    )


def func_ret_value(value: Any) -> None:
    """Set what the open function returns. In a workspace, a later call replaces an earlier one."""
    result = as_expr(value)

    def set_result(draft: Draft) -> None:
        if draft.function.strict and draft.function.header.result is not None:
            raise WorkbenchError("the function already returns a value")
        draft.function.set_result(result)

    perform(set_result)


def emit(value: Any, annotate_struct_info: Any = None, *, annotate_ty: Any = None) -> Expr:
    """Bind a value to a variable. Inside a frame a call is bound anyway, so this is optional."""
    expr, stated = as_expr(value), annotate_struct_info or annotate_ty
    if stated is None and claim_if_latest(expr):
        return expr
    return _bound(lambda draft: draft.emit(expr, stated and as_struct_info(stated)))


def emit_te(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Expr:
    """Add the kernel that `func` describes to the module, and bind a call of it.

    `func` gets the arguments, with a `te.Tensor` for each tensor, and returns one or more from `te.compute`.
    The keywords `primfunc_name_hint` and `primfunc_attrs` are the kernel's name and attributes.
    """
    return _bound(emit_te_action(func, args, kwargs))


def match_cast(value: Any, struct_info: Any) -> Expr:
    """Check at run time that a value has this struct info, and bind the symbols that are new in it."""
    expr = as_expr(value)
    return _bound(lambda draft: draft.function.match_cast(expr, as_struct_info(struct_info)))


def dataflow() -> Frame:
    """Open a block of pure bindings. Only those given to `R.output` are visible after it."""
    return Frame(lambda draft: draft.function.begin_dataflow(), lambda draft: draft.function.end_dataflow())


def output(*values: Expr) -> None:
    """Make these values visible after the open dataflow block."""
    perform(lambda draft: draft.function.output(map(as_expr, values)))
    open_frames.get()[-1].output_vars += values


def If(condition: Any) -> Frame:
    """Open a conditional, which holds an `R.Then` and an `R.Else`. Afterwards, its `var` is the result."""
    expr = as_expr(condition)
    return Frame(lambda draft: draft.begin_if(expr), Draft.end_if)


def Then() -> Frame:
    """Open the branch of an `R.If` that runs when the condition is true. Its last value is its result."""
    return Frame(lambda draft: draft.begin_branch(0), Draft.end_branch)


def Else() -> Frame:
    """Open the branch of an `R.If` that runs when the condition is false. Its last value is its result."""
    return Frame(lambda draft: draft.begin_branch(1), Draft.end_branch)
