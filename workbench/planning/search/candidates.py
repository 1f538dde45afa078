"""A sharding that a search found or was shown, and the annotations that reproduce it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from workbench.ir import DeviceMesh, IRModule, Placement
from workbench.planning.plans import Plan
from workbench.planning.text import in_bytes, in_seconds


@dataclass(frozen=True, slots=True, repr=False)
class Annotation:
    """One line to write, in a model that loops over its layers."""

    names: tuple[str, ...]
    """The tensor, in each layer."""
    placement: Placement
    users: tuple[str, ...] = ()
    """If it is for one use of the tensor only: the binding that is to take the result, in each layer."""

    def __repr__(self) -> str:
        name, *others = self.names
        call = f'R.dist.annotate_sharding({name}, mesh, "{self.placement}")'
        remarks = [f"for {self.users[0]} only"] if self.users else []
        if others:
            alike = self.users[1:] if self.users and others[0] == name else others
            remarks.append(
                "likewise " + (", ".join(alike) if len(alike) < 3 else f"{alike[0]} .. {alike[-1]}")
            )
        target = f"{name}_for_{self.users[0]}" if self.users else name
        return f"{target} = {call}" + (f"  # {'; '.join(remarks)}" if remarks else "")


@dataclass(frozen=True, slots=True, repr=False)
class Annotations:
    mesh: DeviceMesh
    lines: tuple[Annotation, ...]
    module: IRModule
    """The user's module with them written in, for `PropagateSharding`."""
    is_exact: bool
    """False if their plan has another time or more memory, as when one function was laid out in two ways."""

    def __iter__(self) -> Iterator[Annotation]:
        return iter(self.lines)

    def __len__(self) -> int:
        return len(self.lines)

    def __repr__(self) -> str:
        ids = self.mesh.device_range or list(self.mesh.device_ids)
        caveat = (
            [] if self.is_exact else ["# Propagation comes close with these, but not to the very same plan."]
        )
        return "\n".join([*caveat, f"mesh = wb.DeviceMesh({self.mesh.shape}, {ids})", *map(repr, self.lines)])


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    label: str
    mesh: DeviceMesh | None
    """None only for a module of the user's that is not sharded."""
    module: IRModule
    plan: Plan
    gap: float | None = None
    """The share of its time that a plan within its limit might still save. None for the user's own."""
    timed_out: bool = False
    _annotate: Callable[[], Annotations] | None = field(default=None)

    @property
    def is_found(self) -> bool:
        """False for a module of the user's, which is only there to be compared with."""
        return self._annotate is not None

    @cached_property
    def annotations(self) -> Annotations | None:
        """None for a module of the user's. Finding them propagates a few dozen times."""
        return self._annotate() if self._annotate else None

    def __repr__(self) -> str:
        cost = f"{in_seconds(self.plan.seconds)} predicted, {in_bytes(self.plan.peak_bytes)} a device"
        return f"<{self.label}: {cost}, on {mesh_text(self.mesh)}>"


def mesh_text(mesh: DeviceMesh | None) -> str:
    return "one device" if mesh is None else f"a mesh of {shape_text(mesh)}"


def shape_text(mesh: DeviceMesh | None) -> str:
    return "-" if mesh is None else " x ".join(map(str, mesh.shape))
