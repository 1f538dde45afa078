"""Recognising bindings that a pass with no origins, such as TVM's `FuseOps`, has moved into a function."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from workbench.analysis import nested_bindings
from workbench.ir import Binding, Call, Expr, Function, GlobalVar, IRModule, TupleGetItem, Var
from workbench.tracing.fingerprints import operands_of, operator_of


class Outlined(NamedTuple):
    new: Binding
    """The call of the function, or one field of its result."""
    counterpart: Binding | None
    """The old binding whose value it holds, unless it is a tuple of several."""
    moved: list[Binding]


def outlined(
    olds: Iterable[Binding], news: Iterable[Binding], paired: Mapping[Var, Var], module: IRModule
) -> Iterator[Outlined]:
    """`olds` and `news` have no counterparts yet, and `paired` gives the old variable of each other new one.

    A callee's body is read in the old variables, so each of its bindings is found by its operands.
    """
    named = {old.var: old for old in olds}
    waiting: defaultdict[Hashable, deque[Binding]] = defaultdict(deque)
    for old in named.values():
        waiting[_work(old), tuple(operands_of(old.value))].append(old)
    stands_for: dict[Var, tuple[Var, ...]] = {new: (old,) for new, old in paired.items()}

    def operands(expr: Expr) -> tuple[Var, ...]:
        return tuple(old for var in operands_of(expr) for old in stands_for.get(var, (var,)))

    def recognised(binding: Binding) -> Binding | None:
        read = operands(binding.value)
        old = alike.popleft() if (alike := waiting.get((_work(binding), read))) else None
        if old or not isinstance(binding.value, Call):
            stands_for[binding.var] = (old.var,) if old else read
        return old

    groups: dict[Var, tuple[Var, ...]] = {}
    for new in news:
        match new.value:
            case TupleGetItem(tuple_value=Var() as group, index=index) if index < len(groups.get(group, ())):
                stands_for[new.var] = (groups[group][index],)
                yield Outlined(new, named.get(groups[group][index]), [])
            case _ if recognised(new):
                pass
            case Call(op=GlobalVar(name=name)) if isinstance(callee := module.functions.get(name), Function):
                stands_for.update(zip(callee.params, map(operands, new.value.args), strict=False))
                if moved := list(filter(None, map(recognised, nested_bindings(callee)))):
                    stands_for[new.var] = results = operands(callee.body.body)
                    if len(results) > 1:
                        groups[new.var] = results
                    yield Outlined(new, named.get(results[0]) if len(results) == 1 else None, moved)


def _work(binding: Binding) -> Hashable:
    """Its operator, and the kernel or the function that it calls."""
    callees = (binding.value.op, *binding.value.args[:1]) if isinstance(binding.value, Call) else ()
    return operator_of(binding), *(each.name for each in callees if isinstance(each, GlobalVar))
