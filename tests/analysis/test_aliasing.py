"""Alias analysis against the storages that the interpreter really shares and writes."""

import random
from itertools import combinations

import numpy as np
import pytest
from cleanup_programs import KERNEL, impure

from workbench.analysis import nested_bindings
from workbench.analysis.aliasing import Aliases, overwritable, reached
from workbench.ops.storage import StorageView
from workbench.runtime.machine import Machine

FUNCTIONS = """
@R.function(private=True)
def second(p: VEC, q: VEC) -> VEC:
    return q

@R.function(private=True, pure=False)
def bumping(p: VEC) -> VEC:
    Module.bump(p)
    return R.sin(p)
"""
STATEMENTS = [
    "{new} = R.add({a}, {b})",
    "{new} = R.sin({a})",
    "{new} = R.const([1.0, 2, 3, 4])",
    "{new} = {a}",
    "{new} = R.reshape({a}, (4,))",
    "{new}_pair = ({a}, ({b}, c))\n{new} = {new}_pair[1][0]",
    "{new}_pair = R.match_cast(({a}, {b}), R.Tuple(VEC, VEC))\n{new} = {new}_pair[0]",
    "if c:\n    {new} = {a}\nelse:\n    {new} = {b}",
    "{new} = Module.second({a}, {b})",
    "@R.function\ndef {new}_f() -> VEC:\n    return {a}\n{new} = {new}_f()",
    "{new}_f = R.make_closure(Module.second, ({a},))\n{new} = R.invoke_closure({new}_f, ({b},), ty_args=VEC)",
]


def random_module(seed):
    rng, names, lines = random.Random(seed), ["x"], []
    for new in map("v{}".format, range(12)):
        a, b = rng.choices(names, k=2)
        lines.append(rng.choice(STATEMENTS).format(new=new, a=a, b=b))
        names.append(new)
    write = rng.choice(["Module.bump({})", "Module.bumping({})"]).format(rng.choice(names))
    return impure("\n".join([*lines, write, "return x"]), others=KERNEL + FUNCTIONS)


class Observer(Machine):
    """Notes the storage of each tensor variable, and its value when it is bound."""

    def __init__(self, module):
        super().__init__(module)
        self.seen = {}

    def bind(self, binding, value, env):
        super().bind(binding, value, env)
        if isinstance(view := env[binding.var], StorageView):
            self.seen[binding.var] = view, np.array(self.to_host(view))


@pytest.mark.parametrize("seed", range(25))
def test_what_a_run_shares_or_overwrites_is_foreseen(seed):
    module = random_module(seed)
    observer = Observer(module)
    observer.function("main")(np.arange(4, dtype="float32"), np.array(seed % 2 == 0))
    changed = {var for var, (view, first) in observer.seen.items() if (observer.to_host(view) != first).any()}
    assert changed <= overwritable(module)

    bindings = list(nested_bindings(module["main"]))
    aliases = Aliases(module, bindings)
    tensors = [binding.var for binding in bindings if binding.var in observer.seen]
    sources = {var: reached(aliases.locations(var), aliases.sources).keys() - set(module) for var in tensors}
    shared = [(a, b) for a, b in combinations(tensors, 2) if storage(observer, a) is storage(observer, b)]
    assert shared
    assert all(sources[a] & sources[b] for a, b in shared)


def storage(observer, var):
    return observer.seen[var][0].storage


def test_a_write_reaches_one_field_of_a_tuple_and_no_computed_value():
    module = impure(
        "a = R.exp(x); b = R.sin(a); t = (a, b); v = t[0]; w = R.reshape(v, (4,)); Module.bump(w); return b",
        others=KERNEL,
    )
    assert {var.name for var in overwritable(module)} == {"a", "t", "v", "w"}


def test_a_long_chain_of_calls_needs_no_recursion_and_one_edge_for_each_operand():
    calls = (f'v{i + 1} = R.call_packed("f", v{i}, ty_args=VEC)' for i in range(1200))
    module = impure("\n".join(["v0 = x", *calls, "Module.bump(v1200)", "return x"]), others=KERNEL)
    aliases = Aliases(module, nested_bindings(module["main"]))
    assert sum(map(len, aliases.sources.values())) < 3 * 1200
    assert module["main"].params[0] in overwritable(module)
