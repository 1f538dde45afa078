"""Slimming the backward function of a loop, whose arguments are what it keeps for each step."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis import uses
from workbench.analysis.usage import callees
from workbench.builder import ModuleBuilder, Rewriter
from workbench.ir import Binding, Call, Expr, FuncStructInfo, Function, GlobalVar, IRModule, MatchCast
from workbench.ir.relations import defined_symbols
from workbench.transform.cleanup.dead_code import Eliminator


def drop_unread_parameters(module: ModuleBuilder, name: str, count: int) -> list[int]:
    """Of the first `count` parameters, remove those that the function only passes on to itself.

    Such is the stack of a scan's outputs, of which each step would keep a copy. It gives those that stay.
    """
    functions = {each: f for each, f in module.functions.items() if isinstance(f, Function)}
    function = functions[name]
    if any(name in callees(other) for other in functions.values() if other is not function):
        return list(range(count))
    kept, sizes = list(range(count, len(function.params))), set[object]()
    for at in (*kept, *range(count)):
        if not sizes.issuperset(own := list(defined_symbols(function.params[at].struct_info))):
            kept, sizes = sorted({*kept, at}), sizes.union(own)
    while True:
        slimmed = _passing_only(module, name, function, kept)
        read = set(uses(slimmed.body))
        if not (more := [at for at, x in enumerate(function.params) if x in read and at not in kept]):
            module.functions[name] = replace(slimmed, params=tuple(slimmed.params[at] for at in kept))
            return [at for at in kept if at < count]
        kept = sorted([*kept, *more])


def _passing_only(module: ModuleBuilder, name: str, function: Function, kept: Sequence[int]) -> Function:
    """The function with only these arguments in its calls of itself, and without what is then dead."""
    signature = FuncStructInfo([function.params[at].struct_info for at in kept], function.ret_struct_info)
    empty = IRModule({}, module.attrs, module.global_infos)
    for rewriter in (_Passer(empty, name, kept), Eliminator(empty, lambda each: isinstance(each, MatchCast))):
        rewriter.module.functions = module.functions
        rewriter.module.declared = module.declared | {name: GlobalVar(name, signature)}
        function = rewriter.rewrite_function(function)
    return function


class _Passer(Rewriter):
    def __init__(self, module: IRModule, name: str, kept: Sequence[int]) -> None:
        super().__init__(module)
        self._name, self._kept = name, kept

    def rewrite_binding(self, binding: Binding) -> Expr:
        match binding.value:
            case Call(op=GlobalVar(name=self._name), args=args):
                return Call(self.module.global_var(self._name), tuple(args[at] for at in self._kept))
        return binding.value
