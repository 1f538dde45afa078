"""Inferring which bindings were merged or split, from structure alone, when origins are unrelated."""

from collections.abc import Hashable, Iterator

from workbench.analysis import impure_call
from workbench.analysis.usage import child_scopes
from workbench.ir import Binding, Var
from workbench.tracing.alignment import Alignment
from workbench.tracing.fingerprints import Fingerprints, allocates, operands_of, operator_of


def inferred_sources(alignment: Alignment) -> Iterator[tuple[Binding, Binding]]:
    """Pairs of a new binding and an old one that it came from, other than its own counterpart."""
    removed = {old.var: old for old in alignment.unpaired}
    added = {new.var: new for new in alignment.new_sites if new not in alignment.earlier}
    for new, old in _duplicates(alignment) if removed else ():
        del removed[old.var]
        yield new, old
    for call, _, moved in alignment.outlined:
        added.pop(call.var, None)
        for old in reversed(moved):
            removed.pop(old.var, None)
            yield call, old
    # Where the operator changed, producers on one side only were fused into it or split off from it.
    for new, old in alignment.earlier.items():
        if operator_of(new) != operator_of(old):
            yield from ((new, absorbed) for absorbed in _take_producers(old, removed))
            yield from ((helper, old) for helper in _take_producers(new, added))


def _duplicates(alignment: Alignment) -> Iterator[tuple[Binding, Binding]]:
    """Pairs each removed common subexpression with the new version of the binding that survived."""
    later = {old: new for new, old in alignment.earlier.items()}
    read = Fingerprints()
    # An alias's content is the variable that it stands for.
    survivors: dict[Hashable, Binding] = {old.var: old for old in later}
    for old in filter(_can_merge, alignment.old_sites):
        content = read.value(old.value)
        if old in later:
            survivors.setdefault(content, old)
        elif survivor := survivors.get(content):
            read.identify(old.var, survivor.var)
            yield later[survivor], old


def _can_merge(binding: Binding) -> bool:
    return not (allocates(binding) or child_scopes(binding.value) or impure_call(binding.value))


def _take_producers(consumer: Binding, available: dict[Var, Binding]) -> list[Binding]:
    found = [consumer]
    for binding in found:
        found += [available.pop(var) for var in operands_of(binding.value) if var in available]
    return found[1:]
