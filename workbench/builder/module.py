"""A module while it is being built."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.builder.function import FunctionBuilder, FunctionMark
from workbench.errors import WorkbenchError
from workbench.ir import (
    NO_ATTRS,
    Attrs,
    BaseFunc,
    FuncStructInfo,
    GlobalInfo,
    GlobalVar,
    InfoRef,
    IRModule,
    VDevice,
)
from workbench.ir.global_info import find_vdevice
from workbench.ir.module import as_global_infos


class Entry(NamedTuple):
    """What a module holds under one name, at one time."""

    function: BaseFunc | FunctionBuilder | None
    declared: GlobalVar | None
    mark: FunctionMark | None
    """How far the function had come, if it is a builder."""


class ModuleMark(NamedTuple):
    journal: int
    attrs: Attrs
    global_infos: Attrs


class ModuleBuilder:
    """A `strict` builder refuses a second setting of attributes or global infos, as TVM does.

    Otherwise settings merge, which is what cells need.
    """

    def __init__(self, start: IRModule | None = None, *, strict: bool = True) -> None:
        self.strict = strict
        self.functions: dict[str, BaseFunc | FunctionBuilder] = (
            dict(start.functions) if start is not None else {}
        )
        self.attrs = start.attrs if start is not None else NO_ATTRS
        self.global_infos = start.global_infos if start is not None else NO_ATTRS
        self.declared: dict[str, GlobalVar] = {}
        """Functions that can be called but are not defined yet."""
        self._journal: list[tuple[str, Entry]] = []
        """What each `touch` found, so that marking and rewinding cost no more than what has changed."""

    def declare(self, name: str, signature: BaseFunc | FuncStructInfo) -> GlobalVar:
        if name in self.functions or name in self.declared:
            raise WorkbenchError(f"function `{name}` already exists")
        if not isinstance(signature, BaseFunc | FuncStructInfo):
            raise WorkbenchError(
                f"`{name}` must be declared with a function or R.Callable(...), not {signature!r}"
            )
        self.touch(name)
        self.declared[name] = GlobalVar(
            name, signature.struct_info if isinstance(signature, BaseFunc) else signature
        )
        if isinstance(signature, BaseFunc):
            self.functions[name] = signature
        return self.declared[name]

    def define(self, name: str, function: BaseFunc) -> None:
        if name not in self.functions and name not in self.declared:
            raise WorkbenchError(f"function `{name}` does not exist. Declare it first, with I.decl_function.")
        if not isinstance(function, BaseFunc):
            raise WorkbenchError(f"`{name}` must be defined as a function, not {type(function).__name__}")
        self.touch(name)
        self.declared.pop(name, None)
        self.functions[name] = function

    def add(self, name: str, function: BaseFunc) -> None:
        """Define a function, whether or not it was declared."""
        if name not in self.declared:
            self.declare(name, function)
        self.define(name, function)

    def global_var(self, name: str) -> GlobalVar:
        if name in self.declared:
            return self.declared[name]
        if name not in self.functions:
            raise WorkbenchError(f"the module has no function `{name}`")
        function = self.functions[name]
        return GlobalVar(
            name, function.struct_info if isinstance(function, BaseFunc) else function.signature()
        )

    def name_of(self, function: BaseFunc) -> str | None:
        return next((name for name, held in self.functions.items() if held is function), None)

    def include(self, made: IRModule | BaseFunc, name: str) -> None:
        """Adds what a decorator has made, replacing any functions of the same names."""
        module = made if isinstance(made, IRModule) else IRModule({name: made})
        for each in module.functions:
            self.touch(each)
        self.functions.update(module.functions)
        self.attrs = self.attrs.updated(module.attrs)
        self.global_infos = self.global_infos.updated(module.global_infos)

    def global_info(self, info: GlobalInfo) -> GlobalInfo:
        return info.resolve(self.global_infos) if isinstance(info, InfoRef) else info

    def set_attrs(self, attrs: Mapping[str, Any], allow_overwrite: bool) -> None:
        if self.strict and self.attrs and not allow_overwrite:
            raise WorkbenchError(
                f"duplicate module attrs: they are already {self.attrs}. Pass allow_overwrite=True."
            )
        self.attrs = Attrs(attrs) if self.strict or allow_overwrite else self.attrs.updated(attrs)

    def set_attr(self, key: str, value: Any, allow_overwrite: bool) -> None:
        if self.strict and key in self.attrs and value is not None and not allow_overwrite:
            raise WorkbenchError(f"duplicate module attr {key!r}. Pass allow_overwrite=True.")
        self.attrs = self.attrs.without(key) if value is None else self.attrs.updated({key: value})

    def set_global_infos(self, infos: Mapping[str, Any]) -> None:
        if self.strict and self.global_infos:
            raise WorkbenchError(f"duplicate module global_infos: they are already {self.global_infos}")
        self.global_infos = self.global_infos.updated(as_global_infos(infos))

    def lookup_vdevice(self, kind: str, index: int) -> VDevice | None:
        if not self.global_infos:
            raise WorkbenchError(
                "the module's global infos are not defined. Set them with I.module_global_infos."
            )
        count = len(self.global_infos.get("vdevice", ()))
        if not 0 <= index < count:
            raise WorkbenchError(f"vdevice {index} was not found: the module's global infos list {count}")
        return find_vdevice(self.global_infos, kind, index)

    def finish(self) -> IRModule:
        for name in self.declared:
            if self.strict and name not in self.functions:
                raise WorkbenchError(f"function `{name}` is declared but never defined")
        functions = {name: f if isinstance(f, BaseFunc) else f.finish() for name, f in self.functions.items()}
        return IRModule(functions, self.attrs, self.global_infos)

    def builders(self) -> list[FunctionBuilder]:
        return [function for function in self.functions.values() if isinstance(function, FunctionBuilder)]

    def touch(self, name: str) -> None:
        """Must come before any change under this name that `rewind` is to undo."""
        self._journal.append((name, self.entry(name)))

    def entry(self, name: str) -> Entry:
        function = self.functions.get(name)
        mark = function.mark() if isinstance(function, FunctionBuilder) else None
        return Entry(function, self.declared.get(name), mark)

    def mark(self) -> ModuleMark:
        return ModuleMark(len(self._journal), self.attrs, self.global_infos)

    def touched_since(self, mark: ModuleMark) -> dict[str, Entry]:
        """The entries that may have changed, as they were at `mark`."""
        earliest: dict[str, Entry] = {}
        for name, entry in self._journal[mark.journal :]:
            earliest.setdefault(name, entry)
        return earliest

    def builders_since(self, mark: ModuleMark) -> list[FunctionBuilder]:
        touched = map(self.functions.get, self.touched_since(mark))
        return [function for function in touched if isinstance(function, FunctionBuilder)]

    def rewind(self, mark: ModuleMark) -> None:
        for name, entry in self.touched_since(mark).items():
            _restore(self.functions, name, entry.function)
            _restore(self.declared, name, entry.declared)
            if isinstance(entry.function, FunctionBuilder) and entry.mark:
                entry.function.rewind(entry.mark)
        self.attrs, self.global_infos = mark.attrs, mark.global_infos
        del self._journal[mark.journal :]


def _restore(table: dict[str, Any], name: str, value: object) -> None:
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value
