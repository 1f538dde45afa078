"""Bringing a function into the form that is differentiated: plain tensors, and no local functions."""

from dataclasses import replace

from workbench.analysis import typed_values
from workbench.analysis.usage import leaf_operands
from workbench.builder import Rewriter
from workbench.builder.substitution import Substitution
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DTensorStructInfo,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    Origin,
    StructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.relations import map_leaves
from workbench.ops.ccl import redistribute_replica_to_shard
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.ops.rearranging import permute_dims
from workbench.sharding.propagation import propagate
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.functions.inline_private import with_local_functions_inlined


def prepared(module: IRModule, name: str) -> IRModule:
    """The function and its callees, where annotations say what DTensor types have said."""
    module = with_local_functions_inlined(without_unreachable(module, [name]))
    return _Annotations(propagate(module)).rewrite_module() if has_dtensors(module) else module


def has_dtensors(module: IRModule) -> bool:
    parts = (leaf for value in typed_values(module) for leaf in leaves(value.struct_info))
    return any(isinstance(leaf, DTensorStructInfo) for leaf in parts)


def _plain(struct_info: StructInfo) -> StructInfo:
    return map_leaves(struct_info, lambda leaf: tensor_of(leaf) or leaf)


class _Annotations(Rewriter):
    """Annotates each DTensor where it is computed, or is first taken out of a tuple."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        for name, function in module.relax_functions().items():  # for those that call themselves
            self.module.declared[name] = GlobalVar(name, _plain(function.struct_info))
        self._params: list[Var] = []

    def rewrite_param(self, param: Var) -> StructInfo:
        self._params.append(param)
        return _plain(param.struct_info)

    def rewrite_return_type(self, function: Function) -> StructInfo:
        return _plain(function.ret_struct_info)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo:
        return _plain(binding.var.struct_info)

    def rewrite_result(self, result: Expr) -> Expr:
        self._annotate_params()
        return _with_plain_constants(result)

    def rewrite_binding(self, binding: Binding) -> Expr:
        self._annotate_params()
        value, stated = binding.value, binding.var.struct_info
        if isinstance(value, If | Function):
            return value
        if isinstance(value, Call) and value.op in (redistribute, redistribute_replica_to_shard):
            assert isinstance(stated, DTensorStructInfo)
            value = annotate_sharding.call(value.args[0], stated.mesh, stated.placement)
        if isinstance(value, Call) and value.sinfo_args:
            value = replace(value, sinfo_args=tuple(map(_plain, value.sinfo_args)))
        return _with_plain_constants(value)

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        op = getattr(binding.value, "op", None)
        if op is permute_dims:
            return  # Its layout follows. With an annotation, the backward pass would keep it as a copy.
        if op not in (annotate_sharding, redistribute, redistribute_replica_to_shard):
            self._annotate(binding.var)

    def _annotate_params(self) -> None:
        origin, self.builder.origin = self.builder.origin, Origin(pass_name=self.pass_name)
        for param in self._params:
            self._annotate(param)
        self._params, self.builder.origin = [], origin

    def _annotate(self, var: Var) -> None:
        if isinstance(stated := var.struct_info, DTensorStructInfo):
            annotated = annotate_sharding.call(var, stated.mesh, stated.placement)
            self.builder.replacements[var] = self.builder.emit(annotated, f"{var.name}_annotated")


def _with_plain_constants(value: Expr) -> Expr:
    constants = (x for x in leaf_operands(value) if isinstance(x, Constant))
    plain = {x: x.retyped(_plain(x.struct_info)) for x in constants if _plain(x.struct_info) != x.struct_info}
    return Substitution(plain).expr(value)
