"""What a workspace remembers: the actions that each cell performed, and the values that they gave."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from workbench.builder.frames import Action
from workbench.errors import Location, WorkbenchError
from workbench.ir import Expr, Handle, Origin, StructInfo, TupleStructInfo, Var

if TYPE_CHECKING:
    from workbench.builder.workspace.notebook import Run


@dataclass(eq=False, slots=True)
class Cell:
    """One run of a notebook cell, or of a block with a key. A later run with the same `slot` replaces it."""

    slot: Hashable
    key: str | None
    run: "Run | None"
    """The execution of a notebook cell that made it, if that cell has an id."""
    serial: int
    """Counts all runs of all cells."""
    rank: int
    """The `serial` of the slot's first run. It orders the parameters of a script or of one cell."""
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
        return self.run.name if self.run else f"the block at {self.location}"

    @property
    def cell_id(self) -> str | None:
        return self.run.cell_id if self.run else None

    @property
    def is_rerun(self) -> bool:
        return self.rank != self.serial

    def names_of(self, value: "Value") -> list[str]:
        return [name for name, held in self.names.items() if held is value]

    def successor(self, value: "Value") -> "Value | None":
        """What has taken the place of a value from another run of this cell: that which has its names."""
        found = {self.names[name] for name in value.cell.names_of(value) if name in self.names}
        if not found:
            params = value.cell.params.items()
            found = {self.params[name] for name, held in params if held is value and name in self.params}
        if not found and value is value.cell.unnamed_result:
            return self.unnamed_result
        return found.pop() if len(found) == 1 else None


class Resolver(Protocol):
    def resolve(self, value: "Value") -> Var: ...
    def read(self, value: "Value", aspect: Callable[[StructInfo], Any]) -> Any: ...
    def check(self, value: "Value", computation: Expr) -> None: ...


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

    def check(self, computation: Expr) -> None:
        self._resolver.check(self, computation)

    def is_succeeded_by(self, other: "Value") -> bool:
        return other is self or (
            other._resolver is self._resolver
            and other.cell.slot == self.cell.slot
            and other.cell.successor(self) is other
        )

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


class Reading(Protocol):
    """What Python has read of a workspace. It may have built on that, and a replay does not run it."""

    def change(self, followed: Mapping[Value, Value]) -> WorkbenchError | None:
        """How it differs now, with the values of `followed` replaced."""


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    value: Value
    aspect: Callable[[StructInfo], Any]
    seen: Any
    location: Location

    def change(self, followed: Mapping[Value, Value]) -> WorkbenchError | None:
        try:
            return self.change_in(followed.get(self.value, self.value).current())
        except WorkbenchError:  # the value is gone or stale, which is told where that happened
            return None

    def change_in(self, var: Var) -> WorkbenchError | None:
        if (now := self.aspect(var.struct_info)) == self.seen:
            return None
        what = "struct info" if self.aspect is whole else "length"
        return WorkbenchError(
            f"it read the {what} of `{var.name or self.value.hint}`, which has changed\n"
            f"  then: {self.seen}\n  now:  {now}",
            self.location,
        )


@dataclass(eq=False, slots=True)
class Block:
    """One `with` statement on a workspace. Its steps do not change once the statement has ended."""

    cell: Cell
    function: str | None
    steps: list[Step] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    """What was read before it began, and any reading of the whole module. Its own `reads` are apart."""
    inputs: dict[Value, tuple[str, ...]] = field(default_factory=dict)
    """The values that it takes from other cells, each with the Python names that it reached it by."""
    builds_on: set[Hashable] = field(default_factory=set)
    """The slots of the cells that those values have come from, in any replay."""
    defines: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    returns_from: list[str] = field(default_factory=list)
    only_settings: bool = False
    is_new: bool = True
    """Whether the log is yet to be replayed with it."""
