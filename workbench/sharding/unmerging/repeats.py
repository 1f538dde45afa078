"""Writing a broadcast that is then merged into its neighbour as the `repeat` that it is.

Models with grouped heads expand keys from (b, 8, 1, s, d) to (b, 8, 4, s, d), and reshape those to
(b, 32, s, d). No placement splits the tensor in between over 16 devices, but a `repeat` can be split so.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from workbench.analysis import nested_bindings
from workbench.analysis.usage import leaf_operands
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Expr, IRModule, TensorStructInfo, Var
from workbench.ops.rearranging import broadcast_to, repeat
from workbench.ops.reshaping import reshape
from workbench.ops.rules import with_size
from workbench.sharding.unmerging.shapes import regrouped, reshaped
from workbench.symbolic import Dim, product, same_size


class Repeat(NamedTuple):
    expanded: Var
    """The result of the broadcast."""
    dims: list[Dim]
    """Of the tensor that is repeated."""
    copies: int
    axis: int


def repeats_in(module: IRModule) -> dict[Var, Repeat]:
    """By the variable of each reshape that completes one."""
    calls = {
        binding.var: binding.value
        for binding in nested_bindings(module)
        if type(binding) is Binding and isinstance(binding.value, Call)
    }
    pairs = [
        (var, expanded)
        for var, call in calls.items()
        if call.op is reshape and isinstance(expanded := call.args[0], Var) and expanded in calls
        if calls[expanded].op is broadcast_to
    ]
    if not pairs:
        return {}
    counts = Counter(
        use for function in module.relax_functions().values() for use in leaf_operands(function.body)
    )
    found = ((var, _repeat(calls[x].args[0], x, var)) for var, x in pairs if counts[x] == 1)
    return {var: each for var, each in found if each}


def _repeat(source: Expr, expanded: Var, result: Var) -> Repeat | None:
    types = [x.struct_info for x in (source, expanded, result)]
    shapes = [list(x.dims) for x in types if isinstance(x, TensorStructInfo) and x.dims is not None]
    if len(shapes) != len(types):
        return None
    small, large, dims = shapes
    small = [1] * (len(large) - len(small)) + small
    stretched = [at for at, sizes in enumerate(zip(small, large, strict=True)) if not same_size(*sizes)]
    if len(stretched) != 1 or small[at := stretched[0]] != 1 or not isinstance(count := large[at], int):
        return None
    for axis, parts in enumerate(regrouped(large, dims) or ()):
        if (
            len(parts) > 1
            and parts[-1] == count
            and same_size(product(dims[axis + 1 :]), product(large[at + 1 :]))
        ):
            return Repeat(expanded, list(with_size(dims, axis, product(parts[:-1]))), count, axis)
    return None


def with_repeats(module: IRModule, repeats: Mapping[Var, Repeat], pass_name: str) -> IRModule:
    return _Repeater(module, repeats, pass_name).rewrite_module() if repeats else module


class _Repeater(Rewriter):
    def __init__(self, module: IRModule, repeats: Mapping[Var, Repeat], pass_name: str) -> None:
        super().__init__(module)
        self.pass_name, self._repeats = pass_name, repeats
        self._expanded = {each.expanded for each in repeats.values()}

    def rewrite_binding(self, binding: Binding) -> Expr:
        if binding.var in self._expanded:
            assert isinstance(binding.value, Call)
            return binding.value.args[0]
        if (found := self._repeats.get(binding.var)) is None:
            return binding.value
        source = reshaped(self.builder.atom(found.expanded), found.dims)
        return repeat.call(self.builder.emit(source, f"{binding.var.name}_once"), found.copies, found.axis)
