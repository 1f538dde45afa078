"""Writing a product with matrices that `take` has chosen as one `expert_matmul`, so that experts stay."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple

from workbench.analysis.usage import leaf_operands, nested_bindings
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Expr, Function, IRModule, MatchCast, Tuple, Var
from workbench.ir.dtypes import widened_dtype
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.ops.einsum import einsum
from workbench.ops.experts import expert_matmul
from workbench.ops.gradients import R, cast, dtype_of, expanded, permuted, rank_of, summed
from workbench.ops.indexing import take
from workbench.ops.linear_algebra import matmul
from workbench.ops.rearranging import permute_dims


def chooses_matrices(value: Expr) -> bool:
    """Whether this is a `take` of whole matrices, by a tensor of indices."""
    if not isinstance(value, Call) or value.op is not take or value.attrs.mode != "fast":
        return False
    table, indices = (getattr(arg.struct_info, "ndim", -1) for arg in value.args)
    return table == 3 and indices > 0 and value.attrs.axis in (0, -3)


def with_expert_products(module: IRModule, names: Iterable[str]) -> IRModule:
    """The module itself, if none of these functions has such a product."""
    choices = {
        binding.var
        for name in names
        if isinstance(function := module[name], Function)
        for binding in nested_bindings(function)
        if chooses_matrices(binding.value)
    }
    return _Fuser(module, choices).rewrite_module() if choices else module


class _Chosen(NamedTuple):
    chain: Sequence[Expr]
    """The variables from the product's operand back to the `take`. Those between transpose or cast."""
    order: Sequence[int]
    """For each dimension of the operand, the one of the `take` that it is."""
    table: Expr
    indices: Expr


class _Fuser(Rewriter):
    def __init__(self, module: IRModule, choices: Container[Var]) -> None:
        super().__init__(module)
        self.pass_name, self._choices = "PropagateSharding", choices

    def prepare(self, function: Function) -> None:
        bindings = [each for each in nested_bindings(function) if not isinstance(each, MatchCast)]
        self._values: dict[Expr, Expr] = {each.var: each.value for each in bindings}
        self._fused: dict[Var, Expr] = {}
        self._dead: set[Expr] = set()
        reads = Counter[Expr](leaf_operands(function.body))
        for binding in bindings:
            if isinstance(call := binding.value, Call) and call.op in (matmul, einsum):
                for var in self._fuse(binding.var, call):
                    reads[var] -= 1
                    if reads[var]:
                        break
                    self._dead.add(var)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        return None if binding.var in self._dead else self._fused.get(binding.var, binding.value)

    def _fuse(self, var: Var, call: Call) -> Sequence[Expr]:
        """Note what replaces the call, if anything can, and return the chain that it then no longer reads."""
        assert isinstance(call.op, Operator)
        operands = call.args[0].fields if isinstance(call.args[0], Tuple) else call.args
        factors = call.op.factors(call, call.struct_info) if len(operands) == 2 else None
        for position in range(2) if factors else ():
            assert factors is not None
            if chosen := self._chosen(operands[position]):
                labels = [factors.operands[position][chosen.order.index(dim)] for dim in sorted(chosen.order)]
                other = operands[1 - position], factors.operands[1 - position]
                if product := _product(*other, chosen, labels, factors.results[0], dtype_of(var)):
                    self._fused[var] = product
                    return chosen.chain
        return ()

    def _chosen(self, x: Expr) -> _Chosen | None:
        if not isinstance(call := self._values.get(x), Call):
            return None
        if x in self._choices:
            return _Chosen([x], range(rank_of(x)), *call.args)
        if call.op not in (permute_dims, astype) or not (inner := self._chosen(call.args[0])):
            return None
        inner = inner._replace(chain=[x, *inner.chain])
        if call.op is astype:
            return inner._replace(table=astype.call(inner.table, call.attrs.dtype))
        return inner._replace(
            order=[inner.order[axis] for axis in call.attrs.axes or range(rank_of(x))[::-1]]
        )


def _product(
    x: Expr,
    of_x: Sequence[Hashable],
    chosen: _Chosen,
    of_chosen: Sequence[Hashable],
    of_result: Sequence[Hashable],
    dtype: str,
) -> Expr | None:
    """The product whose tensors have these factors, if it sums over one dimension of each chosen matrix."""
    *picks, inner, columns = of_chosen
    if transposed := inner not in of_x:
        inner, columns = columns, inner
    if None in (*of_chosen, *of_result) or inner not in of_x or inner in of_result:
        return None
    named = [label for label in of_x if label is not None]
    rows = [label for label in named if label not in of_chosen]
    broadcast = [dim for dim, label in enumerate(of_x) if label is None]
    if columns in of_x or not {*rows, columns} <= set(of_result) or not _are_ones(x, broadcast):
        return None
    x = R.squeeze(x, broadcast) if broadcast else x
    x = permuted(x, [named.index(label) for label in (*picks, *rows, inner) if label in named])
    x = expanded(x, [dim for dim, label in enumerate(picks) if label not in named])
    added = [dim for dim, label in enumerate(picks) if label not in of_result]
    product = expert_matmul(
        x, chosen.table, chosen.indices, widened_dtype(dtype) if added else dtype, transposed
    )
    left = [label for label in (*picks, *rows, columns) if label in of_result]
    return cast(permuted(summed(product, added), list(map(left.index, of_result))), dtype)


def _are_ones(x: Expr, dims: Sequence[int]) -> bool:
    sizes = getattr(x.struct_info, "dims", None)
    return sizes is not None and all(sizes[dim] == 1 for dim in dims)
