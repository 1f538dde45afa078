"""A module: named functions, with attributes and global infos."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Union

from workbench.errors import WorkbenchError
from workbench.ir.attrs import Attrs
from workbench.ir.expr import BaseFunc, Function, GlobalVar
from workbench.ir.foreign import native
from workbench.ir.global_info import GlobalInfo, InfoRef
from workbench.ir.node import Node


class MissingFunction(WorkbenchError, KeyError):
    """A module was asked for a function that it does not have."""


@dataclass(frozen=True, slots=True, eq=False, repr=False, init=False, weakref_slot=True)
class IRModule(Node):
    """An immutable module of named functions and kernels. `mod["main"]` is one of them."""

    functions: Mapping[str, BaseFunc]
    attrs: Attrs
    global_infos: Attrs

    def __init__(
        self,
        functions: Mapping[str, BaseFunc] | None = None,
        attrs: Mapping[str, Any] | None = None,
        global_infos: Mapping[str, Iterable[GlobalInfo]] | None = None,
    ) -> None:
        members = {name: native(function) for name, function in (functions or {}).items()}
        for name, function in members.items():
            if not isinstance(name, str) or not isinstance(function, BaseFunc):
                raise WorkbenchError(
                    f"a module maps names to functions, not {name!r} to {type(function).__name__}"
                )
        frozen = MappingProxyType(members)
        self._fill(functions=frozen, attrs=Attrs(attrs), global_infos=as_global_infos(global_infos))

    def __getitem__(self, name: str | GlobalVar) -> Union[Function, Any]:  # noqa: UP007 (Jedi cannot read `| Any`)
        """The function or kernel of this name. `Any` spares the caller a check of which it is."""
        name = name.name if isinstance(name, GlobalVar) else name
        if name not in self.functions:
            raise MissingFunction(
                f"the module has no function {name!r}; it has {', '.join(self.functions) or 'none'}"
            )
        return self.functions[name]

    def __contains__(self, name: object) -> bool:
        return name in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def get_global_var(self, name: str) -> GlobalVar:
        """A reference to one of its functions, with which another function can call it."""
        return GlobalVar(name, self[name].struct_info)

    def relax_functions(self) -> dict[str, Function]:
        """Its functions by name, without the kernels."""
        return {name: function for name, function in self.functions.items() if isinstance(function, Function)}

    def with_functions(self, functions: Mapping[str, BaseFunc]) -> "IRModule":
        """A module that also has these functions, in place of any with the same names."""
        return IRModule({**self.functions, **functions}, self.attrs, self.global_infos)

    def with_attr(self, key: str, value: Any) -> "IRModule":
        """A copy with one more attribute."""
        return IRModule(self.functions, self.attrs.updated({key: value}), self.global_infos)


def as_global_infos(infos: Mapping[str, Any] | None) -> Attrs:
    frozen = Attrs(infos)
    for key, entries in frozen.items():
        if not isinstance(entries, tuple) or not all(
            isinstance(entry, GlobalInfo) and not isinstance(entry, InfoRef) for entry in entries
        ):
            raise WorkbenchError(f'the global infos under "{key}" must be a list of meshes or vdevices')
    return frozen


def as_module(value: Any) -> IRModule:
    """A module from what users hand to a pass or an executor: a module or a lone function, or TVM's."""
    value = native(value)
    if isinstance(value, IRModule):
        return value
    if isinstance(value, BaseFunc):
        return IRModule({value.attrs.get("global_symbol", "main"): value})
    hint = " Pass its `.module`." if hasattr(type(value), "module") else ""
    raise WorkbenchError(f"expected an IRModule, not {type(value).__name__}.{hint}")
