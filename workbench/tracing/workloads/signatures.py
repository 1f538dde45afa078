"""Following a pass that changes how a function is called, by the shape of what it did and not by its name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.analysis import structural_equal
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    BaseFunc,
    Function,
    IRModule,
    PrimFunc,
    ShapeStructInfo,
    StructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ir.relations import sizes_of
from workbench.ops.numerics import holds_floats
from workbench.runtime import Shape
from workbench.runtime.machine import match_arguments
from workbench.runtime.values import Environment, map_typed
from workbench.symbolic import Symbol, evaluate, symbols_in
from workbench.tracing.alignment import pair_functions
from workbench.tracing.workloads.bound_values import BoundValues, bound_values, same_signature
from workbench.tracing.workloads.lifting import lifted_call
from workbench.tracing.workloads.trees import assembled, only_regroups, part_at, typed_paths, types_of


class NewSignature(UnsupportedError):
    """A pass has changed a signature, or removed a function, so that no call suits both sides of it."""


class Caller(NamedTuple):
    """The module after a step, and the way that its runner converts floats."""

    call: Callable[[str, Sequence[Any]], Any]
    cast: Callable[[Any, str], Any]


Adapter: TypeAlias = Callable[[Caller, Sequence[Any]], Any]
"""Given the arguments of a function before a step, it gives the result from the module after it."""


def successor(before: IRModule, after: IRModule, name: str) -> str:
    """The name that a function goes on under."""
    if name in after:
        return name
    paired = [new for new, old in pair_functions(before, after).items() if old == name]
    alike = [new for new in after if new not in before and _are_alike(before[name], after[new])]
    equal = [new for new in alike if structural_equal(before[name].body, after[new].body, map_free_vars=True)]
    for candidates in (paired, equal, alike):
        if len(candidates) == 1:
            return candidates[0]
    if name == "main":
        after[name]  # raises, since a module that has lost its entry point is broken
    raise NewSignature(f"`{name}` is removed")


def _are_alike(old: BaseFunc, new: Any) -> bool:
    return isinstance(old, Function | PrimFunc) and type(new) is type(old) and same_signature(old, new)


def adapter(before: IRModule, after: IRModule, name: str, trusts_arguments: bool) -> Adapter | None:
    """None if the function is called just as it was."""
    new_name = successor(before, after, name)
    old, new = before[name], after[new_name]
    if not isinstance(new, Function):
        raise NewSignature(f"`{name}` is no longer a Relax function")
    if lifted := lifted_call(before, after, name, new_name):
        return lambda caller, args: lifted(caller.call, args)
    if same_signature(old, new):
        return None if new_name == name else lambda caller, args: caller.call(new_name, args)
    return _Rearranged(new_name, old, new, None if trusts_arguments else bound_values(old, new))


@dataclass(frozen=True, slots=True)
class _Rearranged:
    """The same arguments, grouped into other tuples, in other dtypes, or with some left out."""

    name: str
    old: Function
    new: Function
    bound: BoundValues | None
    """What the pass fixed, if the arguments have to agree with that."""

    def __call__(self, caller: Caller, args: Sequence[Any]) -> Any:
        env: Environment = {}
        match_arguments(self.name, self.old, _as_stated(self.old, args), env)
        sizes = {symbol.name: size for symbol, size in env.items() if isinstance(symbol, Symbol)}
        if self.bound and not self.bound.agree_with(args, sizes):
            raise NewSignature(
                f"it binds a parameter or a size of `{self.name}` to a value that is not known"
            )
        if only_regroups(self.old, self.new):
            parts = (part_at(args, path) for path, _ in typed_paths(types_of(self.old)))
            given = assembled(types_of(self.new), parts)
        else:
            given = tuple(self._argument(param, args, sizes) for param in self.new.params)
        try:
            match_arguments(self.name, self.new, _as_stated(self.new, given), {})
        except WorkbenchError as error:
            raise NewSignature(f"the inputs do not fit the new signature: {error.message}") from None
        return caller.call(self.name, _with_floats(self.new, given, caller.cast))

    def _argument(self, param: Var, args: Sequence[Any], sizes: dict[str, Any]) -> Any:
        names = [each.name for each in self.old.params]
        if names.count(param.name) == 1:
            return args[names.index(param.name)]
        # A pass that removes a tensor passes on the sizes that only it gave.
        stated = None if tensor_of(param.struct_info) else sizes_of(param.struct_info)
        symbols = [symbol for size in stated or () for symbol in symbols_in(size)]
        if stated is None or any(symbol.name not in sizes for symbol in symbols):
            raise NewSignature(
                f"nothing says what to pass for `{param.name}`, a new parameter of `{self.name}`"
            )
        values = [evaluate(size, {symbol: sizes[symbol.name] for symbol in symbols}) for size in stated]
        return Shape(values) if isinstance(param.struct_info, ShapeStructInfo) else values[0]


def _as_stated(function: Function, args: Sequence[Any]) -> Sequence[Any]:
    """Stand-ins with the stated float dtypes, since a runner may have widened the arguments."""

    def stand_in(array: Any, dtype: str) -> Any:
        return np.broadcast_to(np.zeros((), numpy_dtype(dtype)), array.shape)

    return _with_floats(function, args, stand_in)


def _with_floats(function: Function, args: Sequence[Any], cast: Callable[[Any, str], Any]) -> Sequence[Any]:
    def converted(struct_info: StructInfo, array: Any) -> Any:
        dtype = getattr(struct_info, "dtype", None)
        return cast(array, dtype) if dtype and is_float(dtype) and holds_floats(array) else array

    pairs = zip(types_of(function), args, strict=False)
    return [*(map_typed(*pair, converted) for pair in pairs), *args[len(function.params) :]]
