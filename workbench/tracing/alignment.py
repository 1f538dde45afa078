"""Which binding of one function is which binding of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from workbench.analysis import structural_hash, uses
from workbench.ir import Binding, Call, Function, GlobalVar, Op, Origin
from workbench.ir.relations import defined_symbols


class Alignment:
    """Pairs bindings by origin where one function came from the other, and else by what they compute."""

    def __init__(self, before: Function, after: Function) -> None:
        self.earlier: dict[Binding, Binding] = {}
        """For each binding of `after` that has one, its counterpart in `before`."""
        self._counterparts: dict[Any, Any] = {}
        self._pair_parameters(before, after)
        self._unpaired = dict.fromkeys(before.body.bindings)
        bindings = after.body.bindings
        self._pair_by_origin(bindings)
        # In one sweep, because a binding is recognised by its operands having been paired before it.
        by_content = self._index(lambda old: self._content(old, {}))
        by_name = self._index(lambda old: (old.var.name, _operator(old)))
        by_operands = self._index(lambda old: _operands(old, {}))
        wanted_names = {(new.var.name, _operator(new)) for new in bindings}
        for new in bindings:
            if new not in self.earlier:
                same = by_content[self._content(new, self._counterparts)]
                alike = by_operands[_operands(new, self._counterparts)]
                self._pair(
                    new,
                    *sorted(same, key=lambda old: old.var.name != new.var.name),
                    *by_name[new.var.name, _operator(new)],
                    *(
                        old
                        for old in alike
                        if old.var.name == new.var.name or (old.var.name, _operator(old)) not in wanted_names
                    ),
                )

    def is_changed(self, new: Binding) -> bool:
        return self._content(new, self._counterparts) != self._content(self.earlier[new], {})

    def _pair_parameters(self, before: Function, after: Function) -> None:
        named = {param.name: param for param in before.params}
        by_position = len(before.params) == len(after.params) and set(named) != {p.name for p in after.params}
        for position, new in enumerate(after.params):
            if (old := before.params[position] if by_position else named.get(new.name)) is not None:
                self._pair_variables(new, old)

    def _pair_variables(self, new: Any, old: Any) -> None:
        self._counterparts[new] = old
        for symbols in zip(defined_symbols(new.struct_info), defined_symbols(old.struct_info), strict=False):
            self._counterparts.setdefault(*symbols)

    def _pair_by_origin(self, bindings: list[Binding]) -> None:
        by_origin: defaultdict[Origin, list[Binding]] = self._index(lambda old: old.origin)
        # A pass may make several bindings from one. The one that has kept its variable's name is the heir.
        for must_keep_name in (True, False):
            for new in bindings:
                if new not in self.earlier:
                    related = (old for origin in new.origin.lineage() for old in by_origin.get(origin, ()))
                    if must_keep_name:
                        self._pair(new, *(old for old in related if old.var.name == new.var.name))
                    else:
                        self._pair(new, *(old for old in related if _operator(old) == _operator(new)))

    def _pair(self, new: Binding, *candidates: Binding) -> None:
        if (old := next((old for old in candidates if old in self._unpaired), None)) is not None:
            del self._unpaired[old]
            self.earlier[new] = old
            self._pair_variables(new.var, old.var)

    def _index(self, key: Callable[[Binding], Any]) -> defaultdict[Any, list[Binding]]:
        index = defaultdict(list)
        for old in self._unpaired:
            index[key(old)].append(old)
        return index

    @staticmethod
    def _content(binding: Binding, counterparts: dict[Any, Any]) -> Hashable:
        return structural_hash(binding, map_free_vars=True), _operands(binding, counterparts)


def _operands(binding: Binding, counterparts: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(
        use.name if isinstance(use, GlobalVar) else counterparts.get(use, use) for use in uses(binding.value)
    )


def _operator(binding: Binding) -> object:
    value = binding.value
    return value.op if isinstance(value, Call) and isinstance(value.op, Op) else type(value)
