"""Following the passes that change how a model's weights reach it.

`LiftTransformParams` moves work on the weights to a function of its own. The lazy passes have a function ask
for its weights one at a time, and hand over its results in the same way.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from workbench.analysis import structural_equal, subexpressions
from workbench.analysis.kernel_calls import callee_name
from workbench.ir import (
    VOID,
    Call,
    ExternFunc,
    FuncStructInfo,
    Function,
    IRModule,
    PrimValue,
    TupleStructInfo,
)
from workbench.ops.externs import registered_for_now
from workbench.tracing.workloads.trees import types_of

CallByName: TypeAlias = Callable[[str, Sequence[Any]], Any]
LiftedCall: TypeAlias = Callable[[CallByName, Sequence[Any]], Any]

_SUFFIX = "_transform_params"


def lifted_call(before: IRModule, after: IRModule, name: str, new_name: str) -> LiftedCall | None:
    """How to get the old function's result from the new module. None if the step is not one of these."""
    old, new = before[name], after[new_name]
    if transform := _new_transform(before, after, name, new):
        return partial(_through_transform, transform, new_name, _input_count(old, new))
    if old is new:
        return None
    if _callbacks(new) > _callbacks(old):
        return partial(_through_callbacks, new_name, old, new)
    if len(old.params) == 1 and not any(isinstance(each, TupleStructInfo) for each in types_of(new)):
        getter, setter = (_new_accessor(old, new, arity) for arity in (1, 2))
        if getter and not new.params:
            return partial(_through_globals, new_name, getter, setter)
    return None


def _input_count(old: Function, new: Function) -> int:
    """How many parameters come before the weights."""
    shared = (before.name == after.name for before, after in zip(old.params, new.params, strict=False))
    return int(old.attrs.get("num_input", [*shared, False].index(False)))


def _new_transform(before: IRModule, after: IRModule, name: str, new: Function) -> str | None:
    """The function that the step added to turn the old weights into the new ones."""
    old, own = before[name], name + _SUFFIX
    count = _input_count(old, new)
    added = after.functions.keys() - before.functions.keys()
    for candidate in sorted(filter(added.__contains__, after.functions), key=lambda each: each != own):
        function, is_anothers = (
            after[candidate],
            candidate != own and candidate.removesuffix(_SUFFIX) in before,
        )
        if not isinstance(function, Function) or function.is_private or is_anothers:
            continue
        match types_of(function), function.ret_struct_info:
            case [TupleStructInfo(fields=weights)], TupleStructInfo(fields=transformed):
                fits = (count + len(weights), count + len(transformed)) == (len(old.params), len(new.params))
                if fits and (candidate == own or not structural_equal(old, new)):
                    return candidate
    return None


def _through_transform(transform: str, name: str, count: int, call: CallByName, args: Sequence[Any]) -> Any:
    return call(name, (*args[:count], *call(transform, [tuple(args[count:])])))


def _callbacks(function: Function) -> int:
    return sum(isinstance(each, FuncStructInfo) for each in types_of(function))


def _through_callbacks(name: str, old: Function, new: Function, call: CallByName, args: Sequence[Any]) -> Any:
    """A new parameter that returns nothing is handed the results, and any other is asked for the weights."""
    given, outputs = dict(zip((param.name for param in old.params), args, strict=True)), dict[int, Any]()
    weights = args[_input_count(old, new) :]

    def callback(struct_info: Any) -> Callable[..., Any]:
        return outputs.__setitem__ if struct_info.ret == VOID else lambda index, *_: weights[index]

    result = call(name, [given[p.name] if p.name in given else callback(p.struct_info) for p in new.params])
    if not outputs:
        return result
    return _in_order(outputs) if isinstance(old.ret_struct_info, TupleStructInfo) else outputs.get(0)


def _new_accessor(old: Function, new: Function, arity: int) -> str | None:
    """A packed function that only `new` calls, with an index and `arity - 1` more arguments."""
    known = set(map(callee_name, subexpressions(old)))
    for part in subexpressions(new):
        match part:
            case Call(op=ExternFunc(global_symbol=name), args=(PrimValue(), *rest)) if name not in known:
                if len(rest) == arity - 1:
                    return name
    return None


def _through_globals(
    name: str, getter: str, setter: str | None, call: CallByName, args: Sequence[Any]
) -> Any:
    outputs: dict[int, Any] = {}
    with registered_for_now(
        {getter: args[0].__getitem__, **({setter: outputs.__setitem__} if setter else {})}
    ):
        result = call(name, ())
    return _in_order(outputs) if setter else result


def _in_order(outputs: dict[int, Any]) -> tuple[Any, ...]:
    return tuple(outputs[index] for index in sorted(outputs))
