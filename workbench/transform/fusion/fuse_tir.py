"""Kernel fusion: turning each primitive function into one kernel."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from workbench.analysis import structural_key, subexpressions
from workbench.builder import Rewriter
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.substitution import Substitution
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    Origin,
    PrimValue,
    StructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ir.expr import nested_like
from workbench.ir.relations import defined_symbols, substitute_symbols
from workbench.ops.kernel_calls import call_tir
from workbench.symbolic import as_prim
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.functions.arguments import sizes_given_by
from workbench.transform.fusion.composition import Composition, compose
from workbench.transform.fusion.fuse_ops import PRIMITIVE
from workbench.transform.passes import Pass, PassContext


def FuseTIR() -> Pass:
    """Make one kernel of each `Primitive` function that only calls kernels, and remove the unused kernels.

    The kernel takes the function's place. A function that must remain, because it is public, is used as a
    value, or is given tensors of unknown shape, becomes a call of the kernel.
    """

    def fuse(module: IRModule, context: PassContext) -> IRModule:
        if not (compositions := _compositions(module)):
            return module
        fused = _Fuser(module, compositions).rewrite_module()
        roots = [name for name, f in fused.functions.items() if isinstance(f, Function) or not f.is_private]
        return without_unreachable(fused, roots)

    return Pass("FuseTIR", fuse)


def _compositions(module: IRModule) -> dict[str, Composition]:
    """Layers repeat, and equal functions share one, which is in the terms of the first of them."""
    by_structure: dict[Hashable, Composition | None] = {}
    compositions = {}
    for name, function in module.relax_functions().items():
        if function.attrs.get(PRIMITIVE) and "Codegen" not in function.attrs:
            if (structure := structural_key(function)) not in by_structure:
                by_structure[structure] = compose(module, function)
            if composition := by_structure[structure]:
                compositions[name] = composition
    return compositions


class _Fuser(Rewriter):
    def __init__(self, module: IRModule, compositions: Mapping[str, Composition]) -> None:
        self._functions, self._compositions = module.relax_functions(), compositions
        remaining = self._must_remain(module)
        self._replaced = {name for name in compositions if name not in remaining}
        kept = {name: module[name] for name in module if name not in self._replaced}
        super().__init__(IRModule(kept, module.attrs, module.global_infos))
        self._kernels = {name: self.add_function(name, each.kernel) for name, each in compositions.items()}

    def _must_remain(self, module: IRModule) -> set[str]:
        remaining = {name for name, function in self._functions.items() if not function.is_private}
        for part in (parts := subexpressions(module)):
            if isinstance(part, GlobalVar):
                remaining.add(part.name)
            elif isinstance(part, Call) and self._can_call_kernel(part):
                next(parts)  # the callee, which comes next and is not used as a value
        return remaining

    def _can_call_kernel(self, call: Call) -> bool:
        """Whether the callee is fused, and the arguments give all of its sizes."""
        if not isinstance(call.op, GlobalVar) or call.op.name not in self._compositions:
            return False
        function = self._functions[call.op.name]
        known = sizes_given_by(function.params, call.args)
        return all(s in known for param in function.params for s in defined_symbols(param.struct_info))

    def rewrite_module(self) -> IRModule:
        # No signature changes, so any order will do.
        for name, function in self.original.relax_functions().items():
            is_fused = name in self._compositions
            self.module.functions[name] = self._wrapper(name) if is_fused else self.rewrite_function(function)
        return self.module.finish()

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        match binding.value:
            case Call(op=GlobalVar(name=name), args=args) if name in self._replaced:
                self.absorb(*self._functions[name].body.bindings)
                return self._kernel_call(name, args)
        return binding.value

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        return binding.var.struct_info

    def _wrapper(self, name: str) -> Function:
        function = self._functions[name]
        header = Header(
            is_pure=function.is_pure,
            attrs=function.attrs.without(PRIMITIVE),
            ret_struct_info=function.ret_struct_info,
        )
        self.builder = builder = FunctionBuilder(self.module, header, strict=False)
        for param in function.params:
            builder.adopt_param(param)
        result, bindings = function.body.body, function.body.bindings
        origins = [binding.origin for binding in sorted(bindings, key=lambda each: each.var is not result)]
        origin = Origin.derived(self.pass_name, *origins)
        builder.origin = replace(origin, continues=())
        value = builder.normalize(self._kernel_call(name, function.params))
        builder.origin = origin if isinstance(result, Var) else builder.origin
        builder.set_result(builder.emit(value, getattr(result, "name", "")))
        return builder.finish()

    def _kernel_call(self, name: str, args: Sequence[Expr]) -> Expr:
        composition = self._compositions[name]
        function, sizes = composition.function, sizes_given_by(composition.function.params, args)
        arguments = Substitution(dict(zip(function.params, args, strict=True)))
        operands = [
            *map(arguments.expr, composition.inputs),
            *(PrimValue(as_prim(sizes[symbol], symbol)) for symbol in composition.scalars),
        ]
        outputs = [substitute_symbols(output, sizes) for output in composition.outputs]
        call = call_tir.call(self._kernels[name], operands, outputs)
        result = function.body.body.struct_info
        if not isinstance(result, TupleStructInfo):
            return call
        if len(outputs) == 1:
            return nested_like(result, iter([call]))
        if not any(isinstance(field, TupleStructInfo) for field in result.fields):
            return call
        return nested_like(result, (TupleGetItem(call, index) for index in range(len(outputs))))
