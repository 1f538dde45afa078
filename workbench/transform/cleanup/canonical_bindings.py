"""Canonicalising bindings: copy propagation, which leaves each value with one name.

A binding is trivial if a variable holds its value already: an alias, a cast that checks nothing, a field of
a tuple that was packed in sight, or a parameter's fields packed again in order.
"""

from workbench.analysis import children, nested_bindings, uses
from workbench.analysis.usage import child_scopes
from workbench.builder import Rewriter
from workbench.ir import Binding, Constant, Expr, Function, IRModule, MatchCast, Tuple, TupleGetItem, Var
from workbench.ir.relations import implies
from workbench.transform.cleanup.coalescing import Coalescer
from workbench.transform.cleanup.known_symbols import casts_a_call, with_known_symbols
from workbench.transform.passes import Pass


def CanonicalizeBindings() -> Pass:
    """Remove trivial bindings, put in constants and known sizes, and trim the outputs of dataflow blocks."""
    return Pass("CanonicalizeBindings", lambda module, _: canonicalized(module), opt_level=1)


def canonicalized(module: IRModule) -> IRModule:
    while (result := _Canonicalizer(module).rewrite_module()).functions != module.functions:
        if _is_settled(module, result):
            return result
        module = result
    return module


def _is_settled(before: IRModule, after: IRModule) -> bool:
    """Whether another round would change nothing, which is cheaper to ask than to try.

    Without an alias that forgot its type, a later cast may turn out to be trivial. And a recursive call has
    seen its callee's old signature.
    """
    return not any(
        (function.params, function.ret_struct_info) != (before[name].params, before[name].ret_struct_info)
        or any(isinstance(b, MatchCast) or child_scopes(b.value) for b in nested_bindings(function))
        or _sources(function, Coalescer(function))
        for name, function in after.relax_functions().items()
    )


class _Canonicalizer(Rewriter):
    _coalescer: Coalescer
    _sources: dict[Var, Var | Constant]

    def rewrite_module(self) -> IRModule:
        resolved = {
            name: with_known_symbols(self.module, function, self.pass_name)
            for name, function in self.original.relax_functions().items()
        }
        self.original = self.original.with_functions(resolved)
        return super().rewrite_module()

    def prepare(self, function: Function) -> None:
        self._coalescer = Coalescer(function)
        self._sources = _sources(function, self._coalescer)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        if isinstance(source := self._sources.get(binding.var), Var):
            self.replace_uses(binding.var, source)
            return None
        if casts_a_call(binding) and any(use in self._sources for use in uses(binding.value)):
            return self.builder.atom(binding.value)
        return binding.value

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        source = self._sources.get(binding.var)
        if isinstance(source, Constant) and not self._needs_its_variable(binding.var):
            self.replace_uses(binding.var, source)
        if isinstance(binding.value, Function):
            # TVM lets a closure capture only outputs, even inside their block.
            captured = (self.builder.normalize(use) for use in uses(binding.value) if isinstance(use, Var))
            self.builder.scope.outputs += [use for use in captured if isinstance(use, Var)]

    def stays_output(self, binding: Binding) -> bool:
        return False

    def _needs_its_variable(self, var: Var) -> bool:
        return self._coalescer.is_killed(var) or var in self.overwritable


def _sources(function: Function, coalescer: Coalescer) -> dict[Var, Var | Constant]:
    """For each variable that has one, the earlier variable or the constant that can take its place."""
    sources: dict[Var, Var | Constant] = {}
    known: dict[Expr, Expr] = {}
    for binding in nested_bindings(function):
        var, source = binding.var, _simplified(binding.value, known)
        known[var] = known.get(source, source)
        if not isinstance(source, (Var, Constant)) or not _adds_nothing(binding, source):
            continue
        if isinstance(source, Var) and isinstance(earlier := sources.get(source), Var):
            source = earlier
        if isinstance(source, Constant) or coalescer.merge(var, into=source):
            sources[var] = source
    return sources


def _adds_nothing(binding: Binding, source: Expr) -> bool:
    stated = binding.var.struct_info
    if isinstance(binding, MatchCast) and stated != binding.value.struct_info:
        return False
    return implies(source.struct_info, stated)


def _simplified(value: Expr, known: dict[Expr, Expr]) -> Expr:
    """`value`, seen through the packing and unpacking of tuples."""
    if isinstance(value, TupleGetItem):
        packed = known.get(value.tuple_value, value.tuple_value)
        is_packed_here = isinstance(packed, Tuple) and value.index < len(packed.fields)
        return children(packed)[value.index] if is_packed_here else value
    if isinstance(value, Tuple) and value.fields:
        tuples = {_taken_from(known.get(item, item), index, known) for index, item in enumerate(value.fields)}
        parameter = tuples.pop()  # nothing else is still a variable when all that is known is put in
        if not tuples and isinstance(parameter, Var) and implies(parameter.struct_info, value.struct_info):
            return parameter
    return value


def _taken_from(item: Expr, index: int, known: dict[Expr, Expr]) -> Expr | None:
    if isinstance(item, TupleGetItem) and item.index == index:
        return known.get(item.tuple_value, item.tuple_value)
    return None
