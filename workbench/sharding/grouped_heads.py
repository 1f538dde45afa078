"""Giving attention its keys and values as they were before the model repeated their heads.

Most models repeat each KV head for the query heads that it serves. Sharded as written, the copies would be
gathered, and a cache could not stay split over more devices than it has heads.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.analysis.usage import leaf_operands, nested_bindings
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Expr, Function, IRModule, MatchCast, TensorStructInfo
from workbench.ops import Operator
from workbench.ops.nn.attention.forward import attention, attention_bias
from workbench.ops.nn.attention.shapes import HEAD
from workbench.ops.placement import annotate_sharding
from workbench.ops.rearranging import broadcast_to, permute_dims, repeat
from workbench.ops.reshaping import expand_dims, reshape
from workbench.symbolic import Dim, exact_quotient, same_size


class _Repetition(NamedTuple):
    chain: Sequence[Expr]
    """The variables that repeat the heads, last first."""
    source: Expr
    heads: Dim


def with_grouped_heads(module: IRModule, names: Iterable[str]) -> IRModule:
    """The module itself, if none of these functions repeats heads for attention alone."""
    rewriter = _Grouper(module)
    functions = {name: rewriter.grouped(x) for name in names if isinstance(x := module[name], Function)}
    changed = {name: function for name, function in functions.items() if function is not module[name]}
    return module.with_functions(changed) if changed else module


class _Grouper(Rewriter):
    def grouped(self, function: Function) -> Function:
        self.pass_name = "PropagateSharding"
        self._values: dict[Expr, Expr] = {
            x.var: x.value for x in nested_bindings(function) if not isinstance(x, MatchCast)
        }
        calls = [
            x for x in self._values.values() if isinstance(x, Call) and x.op in (attention, attention_bias)
        ]
        self._reads = Counter[Expr](leaf_operands(function.body) if calls else ())
        self._shortcuts: dict[Expr, Expr | None] = {}
        """The bindings that repeat heads. The last of each chain gives way to its source, and the rest go."""
        for call in calls:
            self._note(call.args[1], call.args[2])
        return self.rewrite_function(function) if self._shortcuts else function

    def _note(self, key: Expr, value: Expr) -> None:
        (key, key_parts), (value, value_parts) = map(self._unannotated, (key, value))
        first, second = self._repetition(key), self._repetition(value)
        if not first or not second or first.heads != second.heads:
            return
        if exact_quotient(first.heads, math.lcm(key_parts, value_parts)) is not None:
            for chain, source, _ in first, second:
                self._shortcuts |= {**dict.fromkeys(chain[1:]), chain[0]: source}

    def _unannotated(self, x: Expr) -> tuple[Expr, int]:
        """The tensor under the annotations of `x`, and how many equal parts of its heads they need."""
        parts = 1
        while call := self._call(x, annotate_sharding):
            own = call.attrs.device_mesh.count_along(call.attrs.placement.axes_splitting(HEAD))
            x, parts = call.args[0], math.lcm(parts, own)
        return x, parts

    def _repetition(self, x: Expr) -> _Repetition | None:
        """How `x` comes from a tensor with fewer heads, if nothing else reads the tensors in between."""
        axis = HEAD
        if transposed := self._call(x, permute_dims):
            x, axis = transposed.args[0], (transposed.attrs.axes or (3, 2, 1, 0))[HEAD] % 4
        if (repeated := self._call(x, repeat)) and repeated.attrs.axis in (axis, axis - 4):
            return _Repetition([x], repeated.args[0], _dims(repeated.args[0])[axis])
        merged = self._call(x, reshape)
        spread = merged and self._call(merged.args[0], broadcast_to)
        if not merged or not spread or len(own := _dims(spread.args[0])) != 5:
            return None
        wanted, kept = _dims(x), [*own[: axis + 1], *own[axis + 2 :]]
        copies = _dims(merged.args[0])[axis + 1]
        if own[axis + 1] != 1 or not _same(wanted, [*kept[:axis], kept[axis] * copies, *kept[axis + 1 :]]):
            return None
        widened = self._call(spread.args[0], expand_dims) or self._call(spread.args[0], reshape)
        if not widened or not _same(_dims(widened.args[0]), kept):
            return None
        return _Repetition([x, merged.args[0], spread.args[0]], widened.args[0], kept[axis])

    def _call(self, x: Expr, op: Operator) -> Call | None:
        """The call of `op` that gives `x`, if `x` is a plain tensor with one reader."""
        value = self._values.get(x)
        if not isinstance(value, Call) or value.op is not op or self._reads[x] != 1:
            return None
        return (
            value
            if isinstance(x.struct_info, TensorStructInfo) and value.struct_info == x.struct_info
            else None
        )

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        if binding.var not in self._shortcuts:
            return binding.value
        if (source := self._shortcuts[binding.var]) is not None:
            self.replace_uses(binding.var, source)
        return None


def _dims(x: Expr) -> Sequence[Dim]:
    return getattr(x.struct_info, "dims", None) or ()


def _same(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    return len(left) == len(right) and all(map(same_size, left, right))
