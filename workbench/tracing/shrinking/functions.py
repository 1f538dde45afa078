"""Reductions of a module's functions and attributes."""

from collections.abc import Iterator
from functools import partial

from workbench.ir import IRModule
from workbench.tracing.shrinking.search import Candidate
from workbench.transform import InlinePrivateFunctions
from workbench.transform.cleanup.dead_code import without_unreachable


def fewer_functions(module: IRModule) -> Iterator[Candidate]:
    """Keeps one entry point, or drops one. A private function or a kernel may become the only one."""
    public = public_functions(module)
    if len(public) > 1:
        yield from (partial(without_unreachable, module, [name]) for name in public)
        yield from (partial(without_unreachable, module, {*public} - {name}) for name in public)
    yield partial(without_unreachable, module, public)


def callees_alone(module: IRModule) -> Iterator[Candidate]:
    """Inlines the private functions, or makes one of them the whole program."""
    yield partial(InlinePrivateFunctions(), module)
    for name in module.relax_functions():
        if module[name].is_private:
            exposed = module.with_functions({name: module[name].with_attr("global_symbol", name)})
            yield partial(without_unreachable, exposed, [name])


def fewer_attributes(module: IRModule) -> Iterator[Candidate]:
    for key in module.attrs:
        yield partial(IRModule, module.functions, module.attrs.without(key), module.global_infos)
    for name, function in module.functions.items():
        for key in (key for key in function.attrs if key != "global_symbol"):
            yield partial(module.with_functions, {name: function.without_attr(key)})


def public_functions(module: IRModule) -> list[str]:
    return [name for name in module if not module[name].is_private]
