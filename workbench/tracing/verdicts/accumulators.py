"""The precision in which a module adds up its sums, and whether a step has lowered it.

Small inputs do not show a narrowed accumulator, so this reads the programs. A kernel that keeps its name is
compared with itself. Fusion and legalisation rename, so all other sums are compared as one pool.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from workbench.analysis import nested_bindings, reachable
from workbench.analysis.kernel_calls import kernel_call
from workbench.analysis.usage import callees
from workbench.errors import Location
from workbench.ir import Binding, Call, Expr, IRModule, PrimFunc, leaves, tensor_of
from workbench.ir.dtypes import BITS, element_dtype, float_info, is_float, numpy_dtype
from workbench.ir.kernel import Buffer, For, IfThenElse, Let, Load, Store, While, loads
from workbench.ops import Operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import free, opaque
from workbench.symbolic import Apply, PrimExpr, Symbol, substitute
from workbench.tir.accesses import Nest, walk
from workbench.tir.reductions import match_reduction
from workbench.tir.visitors import post_order
from workbench.tracing.steps import Step
from workbench.tracing.verdicts.kernel_cache import KernelCache

_MOST_PATHS = 1000
"""Calls can nest so that the number of paths doubles at each level."""


@dataclass(frozen=True, slots=True)
class Accumulator:
    """One sum or product of floats: a store of a kernel, or a call of an operator."""

    owner: PrimFunc | Operator
    dtype: str
    name: str = field(compare=False)
    """The buffer's or the operator's."""
    location: Location | None = field(default=None, compare=False)

    @property
    def digits(self) -> int:
        return int(float_info(numpy_dtype(self.dtype)).nmant)

    @property
    def is_narrow(self) -> bool:
        return BITS[self.dtype] < 32


class Narrowing(NamedTuple):
    accumulator: Accumulator
    was: str
    kernel: str | None
    function: str | None = None
    binding: Binding | None = None


class Accumulators:
    """The accumulators of the stages of one trace."""

    def __init__(self, kernels: KernelCache) -> None:
        self._kernels = kernels
        self._in_canonical = cache(kernel_accumulators)
        self.in_module = cache(self._in_module)

    def narrowing(self, step: Step, *, spares_operators: bool) -> Narrowing | None:
        """An accumulator that the step made narrower than it was, if there is one."""
        old, new = self._kernels.kernels(step.before), self._kernels.kernels(step.after)
        for name in (name for name in new if old.get(name, new[name]) is not new[name]):
            if found := _narrowed(self._in_canonical(old[name]), self._in_canonical(new[name])):
                return Narrowing(*found, name)
        removed, added = self.exchanged(step)
        added = [each for each in added if not (spares_operators and isinstance(each.owner, Operator))]
        return self._narrowed_binding(step, set(added)) if _narrowed(removed, added) else None

    def exchanged(self, step: Step) -> tuple[list[Accumulator], list[Accumulator]]:
        """Those that the step removed, and those that it added."""
        before, after = self.in_module(step.before), self.in_module(step.after)
        return list((before - after).elements()), list((after - before).elements())

    def _narrowed_binding(self, step: Step, added: set[Accumulator]) -> Narrowing | None:
        """The pool misleads if a pass drops one sum and adds another. The diff tells which are related."""
        for name, function in step.after.relax_functions().items():
            for binding in nested_bindings(function):
                own = [each for each in self._in_binding(step.after, binding) if each in added]
                if not own:
                    continue
                sources = step.diff.sources(binding)
                earlier = [x for old in sources for x in self._in_calls(step.before, old)]
                if found := _narrowed(earlier or self.exchanged(step)[0], own):
                    call = kernel_call(step.after.functions, binding.value)
                    return Narrowing(*found, call.callee if call else None, name, binding)
        return None

    def _in_module(self, module: IRModule) -> Counter[Accumulator]:
        """Each counts once for every path of calls to it, so that inlining and outlining change nothing."""
        functions = module.relax_functions()
        paths = Counter(name for name, each in functions.items() if not each.is_private or name == "main")
        found: Counter[Accumulator] = Counter()
        for name in reversed([name for name in reachable(module, paths) if name in functions]):
            count = min(paths[name], _MOST_PATHS)
            for callee in callees(functions[name]):
                paths[callee] += count
            for binding in nested_bindings(functions[name]):
                for accumulator in self._in_binding(module, binding):
                    found[accumulator] += count
        return found

    def _in_calls(self, module: IRModule, binding: Binding) -> Iterator[Accumulator]:
        """Those of a binding, and of the Relax functions that it calls."""
        called = [module[name] for name in reachable(module, callees(binding))]
        inner = (
            b for function in called if not isinstance(function, PrimFunc) for b in nested_bindings(function)
        )
        for each in binding, *inner:
            yield from self._in_binding(module, each)

    def _in_binding(self, module: IRModule, binding: Binding) -> Sequence[Accumulator]:
        if call := kernel_call(module.functions, binding.value):
            return self._in_canonical(self._kernels.canonical(call.kernel))
        return operator_accumulators(binding)


def _narrowed(old: Sequence[Accumulator], new: Sequence[Accumulator]) -> tuple[Accumulator, str] | None:
    """One of `new`, and the dtype that it had.

    A schedule may split a sum in two. So where there were narrow ones already, a wide one must have gone.
    """
    for each in sorted({x.dtype: x for x in reversed(new)}.values(), key=lambda x: x.digits):
        wide_before, wide_after = ([x for x in side if x.digits > each.digits] for side in (old, new))
        narrow_before, narrow_after = len(old) - len(wide_before), len(new) - len(wide_after)
        if (
            wide_before
            and narrow_after > narrow_before
            and (not narrow_before or len(wide_after) < len(wide_before))
        ):
            namesakes = (x for x in new if x.dtype == each.dtype and x.name in {y.name for y in wide_before})
            return next(namesakes, each), wide_before[0].dtype
    return None


def sums(binding: Binding) -> bool:
    """Whether the binding calls an operator that adds or multiplies along an axis, such as `R.matmul`."""
    match binding.value:
        case Call(op=Operator() as op) as call if op.factor_rule not in (None, pointwise):
            factors = op.factors(call, binding.var.struct_info)
            return factors is not None and factors.reduction in ("sum", "prod", "avg")
    return False


def float_dtypes(*values: Expr) -> list[str]:
    """The dtypes of the float tensors among some expressions."""
    tensors = (tensor_of(leaf) for value in values for leaf in leaves(value.struct_info))
    return [x.dtype for x in tensors if x and x.dtype and is_float(x.dtype)]


def operator_accumulators(binding: Binding) -> list[Accumulator]:
    """An operator accumulates in the dtype of its result.

    A softmax or a norm has sums that its declaration does not show. It counts where it is narrow, since the
    kernel that replaces it may then be narrow too.
    """
    match binding.value:
        case Call(op=Operator() as op) if op.factor_rule is not pointwise and op.flops_rule not in (
            free,
            opaque,
        ):
            found = [
                Accumulator(op, x, repr(op), binding.origin.location) for x in float_dtypes(binding.var)[:1]
            ]
            return [each for each in found if each.is_narrow or sums(binding)]
    return []


def kernel_accumulators(kernel: PrimFunc) -> list[Accumulator]:
    statements = list(walk(kernel.body))
    lets = {each.var: each.value for each, _ in statements if isinstance(each, Let)}
    stores = {x: nest for x, nest in statements if isinstance(x, Store) and is_float(x.target.dtype)}
    dtypes = {store: _accumulated_in(store, lets) for store in stores}
    resets = [(x, nest) for x, nest in stores.items() if not dtypes[x] and _is_unconditional(nest)]
    found = [
        Accumulator(kernel, dtype, store.target.buffer.name, store.location)
        for store, dtype in dtypes.items()
        if dtype and _repeats(store, stores[store], resets)
    ]
    # A tensor core adds up with no store that shows it.
    fragments = (x for x in post_order(kernel) if isinstance(x, Buffer) and x.scope == "wmma.accumulator")
    return found + [Accumulator(kernel, x.dtype, x.name) for x in fragments if is_float(x.dtype)]


def _accumulated_in(store: Store, lets: Mapping[Symbol, PrimExpr]) -> str | None:
    """If the store adds to or multiplies its element, the narrowest dtype that the total goes through."""
    dtypes, value = [store.target.dtype], substitute(store.value, lets)
    while isinstance(value, Apply) and value.op == "cast" and is_float(value.args[0].dtype):
        dtypes.append((value := value.args[0]).dtype)
    reduction = match_reduction(Store(store.target, _without_casts_of(store.target, value)))
    if reduction is None or reduction.combiner not in ("add", "mul"):
        return None
    return min(map(element_dtype, dtypes), key=lambda dtype: float_info(numpy_dtype(dtype)).nmant)


def _without_casts_of(element: Load, expr: PrimExpr) -> PrimExpr:
    if not isinstance(expr, Apply) or not any(load.buffer is element.buffer for load in loads(expr)):
        return expr
    args = tuple(_without_casts_of(element, arg) for arg in expr.args)
    return args[0] if expr.op == "cast" and isinstance(args[0], Load) else Apply(expr.op, args, expr.dtype)


def _is_unconditional(nest: Nest) -> bool:
    return not nest.is_init and not any(isinstance(each, IfThenElse) for each in nest.enclosing)


def _repeats(store: Store, nest: Nest, resets: Iterable[tuple[Store, Nest]]) -> bool:
    """Whether some loop comes back to the same element, and does not start it afresh."""
    if nest.reduction_loops():
        return True
    spatial: set[For] = set(nest.loops_in(*nest.inlined_load(store.target).indices))
    spatial.update(
        loop for x, outer in resets if x.target.buffer is store.target.buffer for loop in outer.loops
    )
    return any(loop not in spatial and loop.kind != "thread_binding" for loop in nest.loops) or any(
        isinstance(each, While) for each in nest.enclosing
    )
