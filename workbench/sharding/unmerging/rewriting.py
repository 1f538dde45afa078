"""Rewriting the calls of the chosen regions. Their variables keep their names, and get more dimensions."""

from collections.abc import Sequence

from workbench.builder import Rewriter
from workbench.ir import Binding, Expr, IRModule, StructInfo, Tuple, TupleGetItem, TupleStructInfo, Var
from workbench.sharding.unmerging.regions import Regions, tensor_operands
from workbench.sharding.unmerging.shapes import merged_dims, reshaped, unmerged_dims
from workbench.symbolic import Dim


class Unmerger(Rewriter):
    def __init__(self, module: IRModule, regions: Regions, pass_name: str) -> None:
        super().__init__(module)
        self.pass_name, self._regions = pass_name, regions
        self.successors: dict[Expr, Var] = {}
        """For the variable of each call that was rewritten."""

    def rewrite_binding(self, binding: Binding) -> Expr:
        if (call := self._regions.calls.get(binding.var)) is None:
            return binding.value
        wanted = map(unmerged_dims, call.operands)
        return call.build(list(map(self._operand, tensor_operands(binding.value), wanted)), self.add_function)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        return None if binding.var in self._regions.shapes else super().rewrite_annotation(binding, value)

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        old = binding.var
        if var is not None and old in self._regions.calls:
            self.successors[old] = var
        if var is not None and old in self._regions.escaping:
            shapes = list(map(merged_dims, self._regions.shapes[old]))
            if isinstance(var.struct_info, TupleStructInfo):
                merged: Expr = Tuple(tuple(reshaped(TupleGetItem(var, at), x) for at, x in enumerate(shapes)))
            else:
                merged = reshaped(var, shapes[0])
            self.builder.replacements[old] = self.builder.emit(merged, f"{old.name}_merged")

    def stays_output(self, binding: Binding) -> bool:
        return binding.var not in self._regions.shapes

    def _operand(self, operand: Expr, dims: Sequence[Dim]) -> Expr:
        name = getattr(operand, "name", "constant")
        if isinstance(operand, TupleGetItem) and isinstance(source := operand.tuple_value, Var):
            operand = TupleGetItem(self.successors.get(source, source), operand.index)
        elif isinstance(operand, Var):
            operand = self.successors.get(operand, operand)
        value = reshaped(operand, dims)
        return value if value is operand else self.builder.emit(value, f"{name}_unmerged")
