"""Pickling of the nodes whose state cannot simply be copied. Importing this module registers them.

Pickle keeps shared objects shared, which is all that variables, buffers and origins need. An operator
travels by name (`Op.__reduce__`). `copy.deepcopy` needs none of this: an immutable node is its own copy.
"""

import copyreg
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from workbench.ir.arrays import read_only
from workbench.ir.attrs import Attrs
from workbench.ir.expr import Constant, Function, If, SeqExpr
from workbench.ir.global_info import DeviceMesh
from workbench.ir.kernel import Load, PrimFunc
from workbench.ir.kernel_exprs import COMPOUNDS
from workbench.ir.module import IRModule
from workbench.ir.origin import Origin
from workbench.ir.struct_info import FuncStructInfo, TensorStructInfo, TupleStructInfo
from workbench.symbolic import Apply, Symbol

_Reduced: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]

_MAX_CHAIN = 24
"""How many links of a chain of origins or scopes pickle may follow by recursion."""


def _by_constructor(node: Any) -> _Reduced:
    """The constructor recomputes what the node caches, such as its size."""
    return type(node), tuple(getattr(node, field.name) for field in fields(node) if field.init)


def _symbol(symbol: Symbol) -> _Reduced:
    is_interned = symbol is Symbol.named(symbol.name, symbol.dtype)
    return _interned if is_interned else Symbol, (symbol.name, symbol.dtype)


def _interned(name: str, dtype: str) -> Symbol:
    """A plain function, because cloudpickle would copy a classmethod and the table of symbols with it."""
    return Symbol.named(name, dtype)


class _SharedArray:
    """Stands for an array in a pickle, so that it is aligned once however many constants hold it."""

    def __init__(self, data: np.ndarray[Any, Any]) -> None:
        self.data = data

    def __reduce__(self) -> _Reduced:
        return read_only, (self.data,)


_shared_arrays: WeakValueDictionary[int, _SharedArray] = WeakValueDictionary()
"""By the array's `id`. A pickler's memo keeps an entry alive, and the entry keeps the `id` from reuse."""


def _constant(constant: Constant) -> _Reduced:
    data = _shared_arrays.setdefault(id(constant.data), _SharedArray(constant.data))
    return Constant, (data, constant.struct_info, constant.weight)


def _function(function: Function) -> _Reduced:
    return _build_function, (_checkpoints(function), *_by_constructor(function)[1])


def _build_function(checkpoints: object, *parts: Any) -> Function:
    return Function(*parts)


def _checkpoints(function: Function) -> list[object]:
    """What to pickle before `function`, deepest first, so that pickle's memo cuts every long chain short."""
    heights: dict[int, int] = {}
    found: list[object] = []
    pending: list[object] = [function.body]
    while pending:
        links = _links(pending[-1])
        if unseen := [link for link in links if id(link) not in heights]:
            pending += unseen
        elif id(node := pending.pop()) not in heights:
            heights[id(node)] = (1 + max((heights[id(link)] for link in links), default=0)) % _MAX_CHAIN
            if not heights[id(node)]:
                found.append(node)
    return found


def _links(node: object) -> Sequence[object]:
    match node:
        case Origin():
            return node.parents
        case If():
            return node.true_branch, node.false_branch
        case Function():
            return (node.body,)
        case SeqExpr():
            nested = [each.value for each in node.bindings if isinstance(each.value, If | Function)]
            return [*nested, *(each.origin for each in node.bindings)]
    return ()


_REDUCERS: dict[type, Callable[[Any], _Reduced]] = {
    **dict.fromkeys((Apply, Load, PrimFunc, *COMPOUNDS), _by_constructor),
    **dict.fromkeys((TensorStructInfo, TupleStructInfo, FuncStructInfo), _by_constructor),
    Symbol: _symbol,
    Constant: _constant,
    Function: _function,
    Attrs: lambda attrs: (Attrs, (dict(attrs),)),
    DeviceMesh: lambda mesh: (DeviceMesh, (mesh.shape, mesh.device_range or mesh.device_ids)),
    IRModule: lambda module: (IRModule, (dict(module.functions), module.attrs, module.global_infos)),
}
for _class, _reducer in _REDUCERS.items():
    copyreg.pickle(_class, _reducer)
