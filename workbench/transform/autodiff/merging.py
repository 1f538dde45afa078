"""Putting a function that was made from a changed copy of a module back into the module itself."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from workbench.analysis import reachable, structural_equal
from workbench.analysis.usage import callees
from workbench.builder import Rewriter
from workbench.builder.names import NameSupply
from workbench.ir import (
    Binding,
    Call,
    Expr,
    GlobalVar,
    IRModule,
)


def merged(module: IRModule, made: IRModule, entry: str) -> IRModule:
    """`module` with `entry` and its callees. One that differs from its namesake gets a new name."""
    names: dict[str, str] = {}
    for name in reachable(made, [entry]):
        if name in module and name != entry:
            calls_changed = not names.keys().isdisjoint(callees(made[name]))
            if calls_changed or not structural_equal(made[name], module[name]):
                names[name] = unused_name([*module, *made, *names.values()], name)
    made = with_renamed(made, names)
    added = {name: made[name] for name in made if name not in module or name == entry}
    return IRModule({**module.functions, **added}, module.attrs, made.global_infos)


def unused_name(taken: Iterable[str], hint: str) -> str:
    supply = NameSupply()
    for name in taken:
        supply.take(name)
    return supply.take(hint, "")


def with_renamed(module: IRModule, names: Mapping[str, str]) -> IRModule:
    """These Relax functions become private ones with the new names."""
    if not names:
        return module
    rewritten = _Renamer(module, names).rewrite_module()
    kept = {name: rewritten[name] for name in module if name not in names}
    moved = {new: rewritten[old].without_attr("global_symbol") for old, new in names.items()}
    return IRModule(kept | moved, module.attrs, module.global_infos)


class _Renamer(Rewriter):
    def __init__(self, module: IRModule, names: Mapping[str, str]) -> None:
        super().__init__(module)
        self._names = names
        self.module.functions.update({new: module[old] for old, new in names.items()})

    def rewrite_binding(self, binding: Binding) -> Expr:
        match binding.value:
            case Call(op=GlobalVar(name=name)) as call if name in self._names:
                return replace(call, op=self.module.global_var(self._names[name]))
        return binding.value
