"""What a workspace remembers: the actions that each cell performed, and the values that they gave."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from workbench.builder.frames import Action
from workbench.errors import Location
from workbench.ir import Expr, Handle, Origin, StructInfo, TupleStructInfo, Var


@dataclass(eq=False, slots=True)
class Cell:
    """One run of a notebook cell, or of a block with a key. A later run with the same `slot` replaces it."""

    slot: Hashable
    key: str | None
    cell_id: str | None
    run: object
    """Tells one execution of a notebook cell from the next."""
    serial: int
    """Counts all runs of all cells."""
    rank: int
    """The `serial` of the slot's first run. It orders parameters, so that no edit reorders a signature."""
    python_scope: str
    location: Location
    names: dict[str, "Value"] = field(default_factory=dict)
    """How Python reached the cell's values when it ended: `h`, `outputs[0]`, `model.logits`."""
    params: dict[str, "Value"] = field(default_factory=dict)
    unnamed_result: "Value | None" = None
    """Its last value if no name holds it, as when a helper ends its block with `return layer(h)`."""
    is_removed: bool = False
    """A removed cell keeps its place in the log, for when it is pasted back and run."""

    def __str__(self) -> str:
        if self.key is not None:
            return f"the block with key {self.key!r}"
        return self.location.source if self.cell_id else f"the block at {self.location}"

    @property
    def is_rerun(self) -> bool:
        return self.rank != self.serial

    def names_of(self, value: "Value") -> list[str]:
        return [name for name, held in self.names.items() if held is value]


class Resolver(Protocol):
    def resolve(self, value: "Value") -> Var: ...
    def read(self, value: "Value", aspect: Callable[[StructInfo], Any]) -> Any: ...


def whole(struct_info: StructInfo) -> StructInfo:
    return struct_info


def _field_count(struct_info: StructInfo) -> int | None:
    return len(struct_info.fields) if isinstance(struct_info, TupleStructInfo) else None


class Value(Handle):
    """A value of a workspace's function. It stays valid when the function is rebuilt."""

    __slots__ = ("_resolver", "cell", "hint")

    def __init__(self, resolver: Resolver, cell: Cell, hint: str) -> None:
        self._resolver, self.cell, self.hint = resolver, cell, hint

    def current(self) -> Var:
        return self._resolver.resolve(self)

    @property
    def name(self) -> str:
        return self.current().name

    @property
    def struct_info(self) -> StructInfo:
        """A cell that reads this goes stale when it changes, because its Python may have built on it."""
        struct_info: StructInfo = self._resolver.read(self, whole)
        return struct_info

    def __iter__(self) -> Iterator[Expr]:
        count = self._resolver.read(self, _field_count)  # unpacking does not depend on the fields' sizes
        return super().__iter__() if count is None else iter([self[index] for index in range(count)])

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" Use `.struct_info.{name}`." if name in ("shape", "dtype", "ndim") else ""
        raise AttributeError(f"a Relax value has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        return f"{self.name or 'a value'}: {self.current().struct_info}"


@dataclass(frozen=True, slots=True)
class Step:
    action: Action
    origin: Origin
    value: Value | None


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    value: Value
    aspect: Callable[[StructInfo], Any]
    seen: Any
    location: Location


@dataclass(eq=False, slots=True)
class Block:
    """One `with` statement on a workspace. Its steps do not change once the statement has ended."""

    cell: Cell
    function: str | None
    steps: list[Step] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    inputs: dict[Value, tuple[str, ...]] = field(default_factory=dict)
    """The values that it takes from other cells, each with the Python names that it reached it by."""
    builds_on: set[Hashable] = field(default_factory=set)
    """The slots of the cells that those values have come from, in any replay."""
    defines: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    returns_from: list[str] = field(default_factory=list)
    only_settings: bool = False
