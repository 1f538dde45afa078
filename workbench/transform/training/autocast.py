"""Mixed precision for a float32 model: its products take and give 16 bits, as under `torch.autocast`.

16-bit values stay so where they are only moved or added. Any other arithmetic is in float32, since a sum of
squares or an exponential may not fit float16. A branch or a loop gives its result in its old dtype.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from workbench.builder import Header, ModuleBuilder
from workbench.builder.function import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.builder.substitution import Copier
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    MatchCast,
    Origin,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.sharding.trees import tensors_in, with_tensors
from workbench.transform.autodiff.activity import Activity, called_name
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.tensors import map_tensors, with_dtype

_WIDE = "float32"


def autocast(module: IRModule, name: str, dtype: str, weights: Collection[str]) -> IRModule:
    """The function `name` takes those of these `weights` that were float32 in `dtype`."""
    variants, params = _Variants(module, name, dtype), relax_function(module, name).params
    dtypes = [
        dtype if param.name in weights and x.dtype == _WIDE else x.dtype
        for param in params
        for x in tensors_in(param.struct_info)
    ]
    variants.module.functions[name] = variants.copy(name, dtypes)
    return variants.module.finish()


class _Variants:
    """A copy of a function for each choice of the dtypes of its arguments."""

    def __init__(self, module: IRModule, entry: str, dtype: str) -> None:
        self.original, self.module, self.dtype = module, ModuleBuilder(module), dtype
        self.activity, self._names, self._entry = Activity(module), NameSupply(), entry
        self._made: dict[Hashable, GlobalVar] = {}
        for name in module:
            self._names.take(name)

    def callee(self, name: str, args: Sequence[Expr]) -> GlobalVar:
        dtypes = tuple(x.dtype for x in tensors_in(Tuple(tuple(args)).struct_info))
        if (name, dtypes) not in self._made:
            variant = self._names.take(f"{name}_{self.dtype}")
            if self.activity.is_recursive(name):
                self._made[name, dtypes] = self.module.declare(variant, self.original[name].struct_info)  # type: ignore[arg-type]
            self.module.add(variant, self.copy(name, dtypes).without_attr("global_symbol"))
            self.module.declared.pop(variant, None)
            self._made[name, dtypes] = self.module.global_var(variant)
        return self._made[name, dtypes]

    def copy(self, name: str, dtypes: Sequence[str | None]) -> Function:
        function, given = relax_function(self.original, name), iter(dtypes)
        header = Header(is_pure=function.is_pure, attrs=function.attrs)
        copier = _Autocaster(self, FunctionBuilder(self.module, header, strict=False))
        for param in function.params:
            tensors = [with_dtype(x, next(given)) for x in tensors_in(param.struct_info)]
            stated = with_tensors(copier.struct_info(param.struct_info), iter(tensors))
            copier.values[param] = copier.builder.adopt_param(Var(param.name, stated))
        if name == self._entry or self.activity.is_recursive(name):
            return copier.finish(function)
        copier.builder.set_result(Copier.scope(copier, function.body))
        return copier.builder.finish()


class _Autocaster(Copier):
    def __init__(self, variants: _Variants, builder: FunctionBuilder) -> None:
        super().__init__(builder, {})
        self._variants = variants
        self._casts: dict[tuple[Expr, str], Expr] = {}

    def scope(self, scope: SeqExpr) -> Expr:
        super().scope(scope)
        return self._as_before(scope.body)

    def value(self, binding: Binding) -> Expr:
        value, variants = binding.value, self._variants
        self.builder.origin = Origin.helping("training_step", binding.origin)
        if isinstance(binding, MatchCast) or binding.var.struct_info != value.struct_info:
            if isinstance(value, Var | Tuple | TupleGetItem):
                return self._as_before(value)
            if isinstance(value, Call) and not called_name(variants.original, value):
                return self._in_float32(value)
        if not isinstance(value, Call):
            return super().value(binding)
        if name := called_name(variants.original, value):
            cast = self._as_before if variants.activity.is_recursive(name) else self.expr
            args = tuple(map(cast, value.args))
            call = Call(variants.callee(name, args), args)
            return call if binding.var.struct_info == value.struct_info else self._like(call, value)
        if isinstance(op := value.op, Operator) and op.fusion == "product":
            args = tuple(map_tensors(self.expr(arg), self._narrowed) for arg in value.args)
            return replace(self.expr(value), args=args)  # type: ignore[type-var]
        return self.expr(value) if self._keeps_dtypes(value) else self._in_float32(value)

    def _keeps_dtypes(self, call: Call) -> bool:
        op, given = call.op, self.expr(Tuple(call.args)).struct_info
        if not isinstance(op, Operator) or call.sinfo_args:
            return False
        adds = op.linear == "jointly" and op.fusion == "elementwise"
        moves = op.memory == "view" or op.fusion in ("injective", "gather")
        return (adds or moves) and all(x.dtype != _WIDE for x in tensors_in(given))

    def _in_float32(self, call: Call) -> Expr:
        return replace(self.expr(call), args=tuple(map(self._as_before, call.args)))  # type: ignore[type-var]

    def _as_before(self, expr: Expr) -> Expr:
        """The copy of `expr`, with each tensor in the dtype that it had."""
        return self._like(self.expr(expr), expr)

    def _like(self, copy: Expr, old: Expr) -> Expr:
        dtypes = (x.dtype for x in tensors_in(old.struct_info))
        return map_tensors(copy, lambda x: self._cast(x, next(dtypes, None)))

    def _narrowed(self, x: Expr) -> Expr:
        return self._cast(x, self._variants.dtype) if x.struct_info.dtype == _WIDE else x

    def _cast(self, x: Expr, dtype: str | None) -> Expr:
        """The builder binds one call once, so all of a value's users share its cast."""
        if dtype is None or x.struct_info.dtype == dtype:
            return x
        return self._casts.setdefault((x, dtype), astype.call(x, dtype))
