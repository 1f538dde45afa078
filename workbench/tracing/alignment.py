"""Matching the functions and the bindings of two modules, one to one."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

from workbench.analysis import structural_hash
from workbench.analysis.usage import child_scopes
from workbench.ir import (
    BaseFunc,
    Binding,
    DataflowBlock,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    Op,
    Tuple,
    Var,
)
from workbench.ir.relations import contradiction
from workbench.tracing.ancestry import Ancestry
from workbench.tracing.fingerprints import Fingerprints, allocates, operands_of, operator_of
from workbench.tracing.outlining import Outlined, outlined

Key: TypeAlias = Callable[[Binding, Fingerprints], Hashable]

_NUMBERED = re.compile(r"(lv|gv)[\d_]*")
"""TVM numbers these names afresh in each pass, so one alone is no sign of a counterpart."""


class BindingSite(NamedTuple):
    """Where a binding is nested: in which scope, and in which kind of block."""

    owner: Binding | None
    """The `if` or the local function that the binding is directly in."""
    arm: int
    role: str


def sites_in(expr: Expr, owner: Binding | None = None) -> Iterator[tuple[Binding, BindingSite]]:
    """The bindings of a function at every depth, in the order of its text."""
    for arm, scope in enumerate(child_scopes(expr)):
        for block in scope.blocks:
            outputs = block.outputs if isinstance(block, DataflowBlock) else None
            site = BindingSite(owner, arm, "plain" if outputs is None else "dataflow")
            for binding in block.bindings:
                is_output = outputs and binding.var in outputs
                yield binding, BindingSite(owner, arm, "output") if is_output else site
                if isinstance(binding.value, (If, Function)):
                    yield from sites_in(binding.value, binding)


def enclosing_functions(module: IRModule) -> dict[Binding, str]:
    """Maps every binding, at any depth, to the name of its global function."""
    return {binding: name for name, each in module.functions.items() for binding, _ in sites_in(each)}


def pair_functions(before: IRModule, after: IRModule) -> dict[str, str]:
    """The old name of each function of `after` that has one. Only a private function can be renamed."""
    names = {name: name for name in after if name in before}
    for key in (structural_hash, _outline):
        taken = set(names.values())
        removed = [name for name in before if name not in taken and before[name].is_private]
        added = [name for name in after if name not in names and after[name].is_private]
        if removed and added:
            alike = defaultdict(list)
            for name in reversed(removed):
                alike[key(before[name])].append(name)
            names |= {name: found.pop() for name in added if (found := alike[key(after[name])])}
    return names


def _outline(function: BaseFunc) -> Hashable:
    """A coarse key of a function that survives the renaming of its callees: its type and its operators."""
    if not isinstance(function, Function):
        return function
    operators = (operator_of(binding) for binding, _ in sites_in(function))
    return structural_hash(function.struct_info), *operators


class Alignment:
    """Pairs two versions' bindings one to one: by origin where they are related, and else by structure."""

    def __init__(
        self,
        before: Function,
        after: Function,
        function_names: dict[str, str],
        ancestry: Ancestry,
        module: IRModule,
    ) -> None:
        """`module` is the one that `after` is in. `function_names` has the old names of renamed functions."""
        self.before, self.after, self._function_names = before, after, function_names
        self.outlined: list[Outlined] = []
        """The calls that old bindings were moved into, where no origin says so."""
        self.old_sites, self.new_sites = dict(sites_in(before)), dict(sites_in(after))
        self.old = Fingerprints()
        self._start(by_position=True)
        self.is_in_step = self._pair_in_step()
        """Whether each binding is the same as the one at its position."""
        if not self.is_in_step:
            names = [{param.name for param in function.params} for function in (before, after)]
            self._start(by_position=len(before.params) == len(after.params) and names[0] != names[1])
            self._pair_by_origin(ancestry)
            self._pair_by_structure(ancestry, module)

    @cached_property
    def changed(self) -> set[Binding]:
        """The bindings of `after` that differ from their counterparts."""
        if self.is_in_step:
            return set()
        return {new for new, old in self.earlier.items() if self._differ(new, old)}

    def _differ(self, new: Binding, old: Binding) -> bool:
        """A pass shares the bindings that it leaves alone, and mostly gives the others a new operator."""
        if new is old and self.new.reads_as_written(new):
            return False
        mine, theirs = operator_of(new), operator_of(old)
        if isinstance(mine, Op) and isinstance(theirs, Op) and mine.name != theirs.name:
            return True
        return self.new.binding(new) != self.old.binding(old)

    def _start(self, *, by_position: bool) -> None:
        self.earlier: dict[Binding, Binding] = {}
        """For each binding of `after` that has one, its counterpart in `before`."""
        self.unpaired = dict.fromkeys(self.old_sites)
        self.new = Fingerprints(self._function_names)
        """Reads `after` in the variables and symbols of `before`."""
        named = {param.name: param for param in self.before.params}
        if by_position:
            self._pair_parameters(self.after, self.before)
            return
        for param in self.after.params:
            if param.name in named:
                self.new.identify(param, named[param.name], defines_symbols=True)

    def _pair_parameters(self, new: Function, old: Function) -> None:
        for params in zip(new.params, old.params, strict=False):
            self.new.identify(*params, defines_symbols=True)

    def _pair(self, new: Binding, old: Binding) -> None:
        del self.unpaired[old]
        self.earlier[new] = old
        self.new.identify(new.var, old.var, defines_symbols=isinstance(new, MatchCast))
        if isinstance(new.value, Function) and isinstance(old.value, Function):
            self._pair_parameters(new.value, old.value)

    def _pair_in_step(self) -> bool:
        """Pairs by position, if all then match. A renaming may swap names, and mislead the other ways."""
        if len(self.old_sites) != len(self.new_sites) or len(self.before.params) != len(self.after.params):
            return False
        nesting = []
        for new, old in zip(self.new_sites, self.old_sites, strict=True):
            self._pair(new, old)
            if child_scopes(new.value):
                nesting.append((new, old))  # its results are yet to be paired
            elif self._differ(new, old):
                return False
        return not any(self._differ(new, old) for new, old in nesting)

    def _pair_by_origin(self, ancestry: Ancestry) -> None:
        # If several bindings continue one, prefer the one that has kept its name.
        for must_keep_name in (True, False):
            for new in self._waiting():
                for old in ancestry.continued(new):
                    if old in self.unpaired and (old.var.name == new.var.name or not must_keep_name):
                        self._pair(new, old)
                        break

    def _pair_by_structure(self, ancestry: Ancestry, module: IRModule) -> None:
        """Tries the strictest keys first. A binding matches once its operands have been paired."""
        if not self.unpaired or not self._waiting():
            return
        same_and_named = self._finder(lambda b, read: (b.var.name, self._content(b, read)))
        same = self._finder(self._content)
        for find in (same_and_named, same):
            for new in self._waiting():
                is_ready = all(var in self.new.variables for var in operands_of(new.value))
                if is_ready and (old := find(new)):
                    self._pair(new, old)
        # The rest is guessing, which is only for bindings whose origins say nothing.
        unrelated = [new for new in self._waiting() if not ancestry.knows(new)]
        self.outlined = list(outlined(self.unpaired, unrelated, self.new.variables, module))
        for new, counterpart, _ in self.outlined:
            if counterpart and counterpart in self.unpaired:
                self._pair(new, counterpart)
        unrelated = [new for new in unrelated if new not in self.earlier]
        named_and_alike = self._finder(lambda b, _: (b.var.name, operator_of(b)))
        named = self._finder(lambda b, _: b.var.name)
        allocated = {new.var for new in unrelated if allocates(new)}
        for new in unrelated:
            old = same_and_named(new) or same(new) or named_and_alike(new)
            is_name_kept = not _NUMBERED.fullmatch(new.var.name) or _names_outputs(new, allocated)
            if old := old or (_fitting(named(new), new) if is_name_kept else None):
                self._pair(new, old)
        self._pair_by_consumers(unrelated)
        same_operands = self._finder(lambda b, read: tuple(map(read.value, operands_of(b.value))) or b)
        for new in unrelated:
            if new not in self.earlier and (old := same(new) or _fitting(same_operands(new), new)):
                self._pair(new, old)

    def _pair_by_consumers(self, candidates: list[Binding]) -> None:
        """Backward: two bindings that counterparts read in the same position are counterparts too."""
        added = {new.var: new for new in candidates if new not in self.earlier}
        removed = {old.var: old for old in self.unpaired}

        def pair_inputs(new: Expr, old: Expr) -> None:
            if len(mine := _inputs(new)) == len(theirs := _inputs(old)):
                for var, other in zip(mine, theirs, strict=True):
                    if var in added and _fitting(removed.get(other), added[var]):
                        self._pair(added.pop(var), removed.pop(other))

        pair_inputs(self.after, self.before)
        for new in reversed(self.new_sites) if added and removed else ():
            if new in self.earlier and operator_of(new) == operator_of(self.earlier[new]):
                pair_inputs(new.value, self.earlier[new].value)

    def _content(self, binding: Binding, read: Fingerprints) -> Hashable:
        owner, arm, _ = (self.old_sites if read is self.old else self.new_sites)[binding]
        return isinstance(binding, MatchCast), read.value(binding.value), owner and read.value(owner.var), arm

    def _finder(self, key: Key) -> Callable[[Binding], Binding | None]:
        """Finds the first unpaired old binding with a new one's key. The index is made on demand."""
        index: defaultdict[Hashable, deque[Binding]] = defaultdict(deque)
        unindexed = iter(list(self.unpaired))

        def find(new: Binding) -> Binding | None:
            for old in unindexed:
                if old in self.unpaired:
                    index[key(old, self.old)].append(old)
            found = index.get(key(new, self.new))
            while found and found[0] not in self.unpaired:
                found.popleft()
            return found[0] if found else None

        return find

    def _waiting(self) -> list[Binding]:
        return [new for new in self.new_sites if new not in self.earlier]


def _fitting(old: Binding | None, new: Binding) -> Binding | None:
    """`old`, unless its value cannot be that of `new`."""
    return old if old and not contradiction(old.var.struct_info, new.var.struct_info) else None


def _names_outputs(binding: Binding, allocated: set[Var]) -> bool:
    """A call whose outputs a pass has allocated leaves its variable behind, as another name for them."""
    return isinstance(binding.value, Var | Tuple) and not allocated.isdisjoint(operands_of(binding.value))


def _inputs(expr: Expr) -> list[Var]:
    """The variables that `expr` reads, and those that its scopes give."""
    return [
        var for part in (expr, *(scope.body for scope in child_scopes(expr))) for var in operands_of(part)
    ]
