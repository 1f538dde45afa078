"""The entries of a workspace's log: the actions that each cell performed, and the values that they gave."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from workbench.builder.frames import Action
from workbench.errors import Location, WorkbenchError
from workbench.ir import Expr, Handle, Origin, StructInfo, TupleStructInfo, Var

if TYPE_CHECKING:
    from workbench.builder.workspace.history import History
    from workbench.builder.workspace.notebook import CellRun


@dataclass(eq=False, slots=True)
class Cell:
    """One run of a notebook cell, or of a block with a key. A later run with the same `slot` replaces it."""

    slot: Hashable
    key: str | None
    run: "CellRun | None"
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
    """A removed cell keeps its position in the log, in case it is pasted back and run."""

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
        """The value of this run that replaces `value` from another run: the one with the same names."""
        found = {self.names[name] for name in value.cell.names_of(value) if name in self.names}
        if not found:
            params = value.cell.params.items()
            found = {self.params[name] for name, held in params if held is value and name in self.params}
        if not found and value is value.cell.unnamed_result:
            return self.unnamed_result
        return found.pop() if len(found) == 1 else None


def _identity(struct_info: StructInfo) -> StructInfo:
    return struct_info


def _field_count(struct_info: StructInfo) -> int | None:
    return len(struct_info.fields) if isinstance(struct_info, TupleStructInfo) else None


class Value(Handle):
    """A handle to a variable of a workspace's function. It stays valid when the function is rebuilt."""

    __slots__ = ("_history", "cell", "hint")

    def __init__(self, history: "History", cell: Cell, hint: str) -> None:
        self._history, self.cell, self.hint = history, cell, hint

    def current(self) -> Var:
        return self._history.resolve(self)

    def check(self, computation: Expr) -> None:
        self._history.check(self, computation)

    def is_succeeded_by(self, other: "Value") -> bool:
        return other is self or (
            other._history is self._history
            and other.cell.slot == self.cell.slot
            and other.cell.successor(self) is other
        )

    @property
    def name(self) -> str:
        return self.current().name

    @property
    def struct_info(self) -> StructInfo:
        """A cell that reads this goes stale when it changes, because its Python may have built on it."""
        struct_info: StructInfo = self._history.read(self, _identity)
        return struct_info

    def __iter__(self) -> Iterator[Expr]:
        count = self._history.read(self, _field_count)  # unpacking does not depend on the fields' sizes
        return super().__iter__() if count is None else iter([self[index] for index in range(count)])

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" Use `.struct_info.{name}`." if name in ("shape", "dtype", "ndim") else ""
        raise AttributeError(f"a Relax value has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        return f"{self.name or 'a value'}: {self.current().struct_info}"


@dataclass(eq=False, slots=True)
class LogStep:
    action: Action
    origin: Origin
    value: Value | None


class Observation(Protocol):
    """Something that the user's Python read from a workspace. A replay does not rerun that Python."""

    def change(self, substitutions: Mapping[Value, Value]) -> WorkbenchError | None:
        """An error that says how it has changed, after `substitutions`; None if it has not."""


@dataclass(frozen=True, slots=True, eq=False)
class TypeRead:
    value: Value
    aspect: Callable[[StructInfo], Any]
    seen: Any
    location: Location

    def change(self, substitutions: Mapping[Value, Value]) -> WorkbenchError | None:
        try:
            return self.change_in(substitutions.get(self.value, self.value).current())
        except WorkbenchError:  # the value is gone or stale, which its own cell reports
            return None

    def change_in(self, var: Var) -> WorkbenchError | None:
        if (now := self.aspect(var.struct_info)) == self.seen:
            return None
        what = "struct info" if self.aspect is _identity else "length"
        return WorkbenchError(
            f"it read the {what} of `{var.name or self.value.hint}`, which has changed\n"
            f"  then: {self.seen}\n  now:  {now}",
            self.location,
        )


@dataclass(eq=False, slots=True)
class LogBlock:
    """One `with` statement on a workspace. Its steps do not change once the statement has ended."""

    cell: Cell
    function: str | None
    steps: list[LogStep] = field(default_factory=list)
    reads: list[TypeRead] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    """What was read before the block began, and any read of the module. `reads` has its own reads."""
    follows: "LogBlock | None" = None
    """An earlier block whose observations it shares, so that a loop need not copy them for each layer."""
    params: list[Value] = field(default_factory=list)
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
