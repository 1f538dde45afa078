"""What differs between two modules: as bindings, as links between them, in words, and side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Function, IRModule, as_module
from workbench.ir.node import Savable
from workbench.script.printer import Listing, listing
from workbench.tracing import details
from workbench.tracing.alignment import Alignment, enclosing_functions, pair_functions, sites_in
from workbench.tracing.ancestry import Ancestry
from workbench.tracing.details import Detail
from workbench.tracing.inferred_links import inferred_sources
from workbench.tracing.rows import Row, SideBySide, unified

_NOTES_SHOWN = 40


@dataclass(frozen=True, slots=True, repr=False)
class Change:
    """A binding that was added (no `before`), removed (no `after`) or changed."""

    function: str
    name: str
    before: Binding | None
    after: Binding | None

    def __repr__(self) -> str:
        return f"{self.function}.{self.name}"


@dataclass(frozen=True, slots=True, repr=False)
class Link:
    """Bindings of the old module, and those of the new one that they became."""

    before: tuple[Binding, ...]
    after: tuple[Binding, ...]

    def __repr__(self) -> str:
        return " -> ".join(" + ".join(b.var.name for b in side) for side in (self.before, self.after))


class Diff(Savable):
    """What changed from the module `before` to the module `after`. It is false if nothing did.

    `added`, `removed` and `changed` list bindings, `merged`, `split` and `moved` link them, and `details`
    describes each difference. A rename is not a difference, but a changed signature or attribute is.
    """

    def __init__(self, before: IRModule, after: IRModule) -> None:
        self.before, self.after = before, after
        self._old_names = pair_functions(before, after)
        self._old_owners, self._new_owners = enclosing_functions(before), enclosing_functions(after)
        self._ancestry = Ancestry(self._old_owners)
        self._alignments: dict[str, Alignment] = {}
        self._earlier: dict[Binding, Binding] = {}
        renamed = {name: old_name for name, old_name in self._old_names.items() if name != old_name}
        for name, old_name in self._old_names.items():
            old, new = before[old_name], after[name]
            if isinstance(old, Function) and old is new:
                self._earlier.update((binding, binding) for binding, _ in sites_in(old))
            elif isinstance(old, Function) and isinstance(new, Function):
                self._alignments[name] = Alignment(old, new, renamed, self._ancestry, after)
                self._earlier.update(self._alignments[name].earlier)
        self._paired = set(self._earlier.values())
        changed = {binding for each in self._alignments.values() for binding in each.changed}
        olds, news = self._old_owners.items(), self._new_owners.items()
        self.removed = [Change(owner, b.var.name, b, None) for b, owner in olds if b not in self._paired]
        self.added = [Change(owner, b.var.name, None, b) for b, owner in news if b not in self._earlier]
        self.changed = [Change(owner, b.var.name, self._earlier[b], b) for b, owner in news if b in changed]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self._outer_details)

    # Following bindings

    def counterparts(self, binding: Binding) -> list[Binding]:
        """The bindings of `before` whose value a binding of `after` should hold."""
        if binding not in self._new_owners:
            raise WorkbenchError("this is not a binding of the diff's second module")
        paired = [self._earlier[binding]] if binding in self._earlier else []
        if paired == [binding]:
            return paired
        return list(dict.fromkeys([*paired, *self._ancestry.continued(binding)]))

    def sources(self, binding: Binding) -> list[Binding]:
        """All the bindings of `before` that a binding of `after` came from, its counterparts first."""
        found = self.counterparts(binding)
        for origin in self._ancestry.origins(binding):
            group = self._ancestry.with_origin[origin]
            if origin is not binding.origin or not found:
                found += group if len(group) == 1 else self._sources_among(group, binding)
        return list(dict.fromkeys([*found, *self._inferred_sources.get(binding, ())]))

    def _sources_among(self, group: list[Binding], new: Binding) -> list[Binding]:
        """Of bindings that share an origin, those that carried on unchanged gave rise to nothing. Nor did
        one that has a counterpart of its own give rise to a neighbour's counterpart.
        """
        has_counterpart = not set(self.counterparts(new)).isdisjoint(group)
        taken = self._carried_into[self._new_owners[new]] if has_counterpart else ()
        return [old for old in group if old not in self._intact and old not in taken]

    @cached_property
    def merged(self) -> list[Link]:
        """Many to one: bindings that were fused, or found to be the same."""
        links = (Link(tuple(self.sources(new)), (new,)) for new in self._new_owners if self.counterparts(new))
        return [link for link in links if len(link.before) > 1]

    @cached_property
    def split(self) -> list[Link]:
        """One to many: a binding that was legalised, decomposed, lowered or inlined into several."""
        return [link for link in self._links_from(self.sources, within_function=True) if len(link.after) > 1]

    @cached_property
    def moved(self) -> list[Link]:
        """A binding, and its copies in other functions: it was lifted, grouped for fusion, or inlined."""
        return self._links_from(self.counterparts, within_function=False)

    def _links_from(self, sources: Callable[[Binding], list[Binding]], within_function: bool) -> list[Link]:
        successors = defaultdict(list)
        for new, owner in self._new_owners.items():
            for old in sources(new):
                if (self._old_owners[old] == self._old_names.get(owner)) == within_function:
                    successors[old].append(new)
        return [Link((old,), tuple(found)) for old, found in successors.items()]

    @cached_property
    def _intact(self) -> set[Binding]:
        return {old for new, old in self._earlier.items() if new.origin is old.origin}

    @cached_property
    def _carried_into(self) -> dict[str, set[Binding]]:
        """For each function of `after`, the bindings of `before` that have a counterpart in it."""
        found = defaultdict(set)
        for new, owner in self._new_owners.items():
            found[owner].update(self.counterparts(new))
        return found

    @cached_property
    def _inferred_sources(self) -> dict[Binding, list[Binding]]:
        found = defaultdict(list)
        for alignment in self._alignments.values():
            if not any(map(self._ancestry.knows, alignment.new_sites)):
                for new, old in inferred_sources(alignment):
                    found[new].append(old)
        return found

    # In words

    @cached_property
    def details(self) -> list[Detail]:
        """Each difference in the module, its functions, its kernels and its changed bindings."""
        return self._outer_details + [
            replace(detail, function=change.function, binding=change.name)
            for change in self.changed
            if change.after is not None
            for detail in details.of_binding(self._alignments[change.function], change.after)
        ]

    @cached_property
    def _outer_details(self) -> list[Detail]:
        before, after = self.before, self.after
        return [
            *details.of_attributes("module attribute", before.attrs, after.attrs),
            *details.of_attributes("global infos", before.global_infos, after.global_infos),
            *(replace(each, function=name) for name, found in self._by_function() for each in found),
        ]

    def _by_function(self) -> Iterator[tuple[str, Iterable[Detail]]]:
        kept = set(self._old_names.values())
        for name in self.before:
            if name not in kept:
                yield name, details.of_unaligned(self.before[name], None)
        for name, new in self.after.functions.items():
            old = self.before[self._old_names[name]] if name in self._old_names else None
            if name in self._alignments:
                yield name, details.of_function(self._alignments[name])
            elif old is not new:
                yield name, details.of_unaligned(old, new)

    def summary(self) -> str:
        """One line, such as `2 added, 1 changed`."""
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        parts = [f"{len(changes)} {kind}" for kind, changes in counts.items() if changes]
        return ", ".join(parts) or (
            "the bindings are the same, but the modules differ" if self else "no differences"
        )

    def __repr__(self) -> str:
        if not self:
            return self.summary()
        links = {"split": self.split, "merged": self.merged, "moved": self.moved}
        notes = [*map(repr, self.details), *(f"{how}: {link}" for how in links for link in links[how])]
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [f"and {len(notes) - _NOTES_SHOWN} more"]
        return "\n".join([self.summary(), *(f"  * {note}" for note in notes), *unified(self.rows)])

    # Side by side

    @cached_property
    def listings(self) -> tuple[Listing, Listing]:
        return listing(self.before), listing(self.after)

    @cached_property
    def rows(self) -> list[Row]:
        """The lines of both scripts, each beside its counterpart."""
        differing = {each.function for each in self._outer_details}
        differing |= {change.function for change in (*self.added, *self.changed)}
        shrunk = {change.function for change in self.removed}
        names = self._old_names
        same = {new: old for new, old in names.items() if new not in differing and old not in shrunk}
        unchanged = {*same, *same.values()}
        rows = SideBySide(self.listings, names, self._alignments, unchanged).rows()
        return list(rows) if self else [replace(row, kind="same") for row in rows]


@bulk_work()
def diff(a: IRModule, b: IRModule) -> Diff:
    """Compare two modules: which bindings were added, removed or changed from `a` to `b`, and how."""
    return Diff(as_module(a), as_module(b))
