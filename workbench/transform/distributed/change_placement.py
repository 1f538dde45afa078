"""Giving one tensor of a sharded module another placement, and leaving the rest to propagation."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.analysis import nested_bindings
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DTensorStructInfo,
    Expr,
    Function,
    IRModule,
    Placement,
    StructInfo,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.script.printer import listing
from workbench.sharding import propagate
from workbench.sharding.explanation import Trails
from workbench.transform.distributed.annotate_sharding import Annotator
from workbench.transform.functions.arguments import relax_function
from workbench.transform.passes import Pass

_PROPAGATION = "PropagateSharding"


def ChangePlacement(name: str, placement: str | Placement, function: str = "main") -> Pass:
    """Annotate the tensor with this printed name with another placement on its mesh.

    The annotations that gave it its present placement give way to it, and all others stay. The module
    may be annotated or propagated. The result is annotated, for `PropagateSharding` to work out the rest.
    """
    wanted = Placement(placement)

    def run(module: IRModule, context: object) -> IRModule:
        relax_function(module, function)
        if (variable := listing(module).variables[function].get(name)) is None:
            raise WorkbenchError(f"`{function}` has no variable `{name}`")
        present = propagated_types(module, propagate(module, only_annotated=True), function).get(variable.var)
        if not isinstance(present, DTensorStructInfo):
            raise WorkbenchError(f"`{name}` is not a tensor on a mesh. AnnotateSharding puts one there.")
        wanted.check(present.mesh, present.ndim)
        return _Changer(module, function, variable.var, present, wanted).rewrite_module()

    return Pass("ChangePlacement", run)


def propagated_types(module: IRModule, propagated: IRModule, function: str) -> dict[Var, StructInfo]:
    """The type that propagation gives each variable of a function, as far as the variable is still there."""
    before, after = (_by_name(relax_function(each, function)) for each in (module, propagated))
    types = {
        old: new.struct_info
        for name, olds in before.items()
        if len(olds) == len(after[name])
        for old, new in zip(olds, after[name], strict=True)
    }
    for binding in nested_bindings(module[function]):
        call, tensor = binding.value, tensor_of(binding.var.struct_info)
        if isinstance(call, Call) and call.op is annotate_sharding and tensor:
            types[binding.var] = DTensorStructInfo(tensor, call.attrs["device_mesh"], call.attrs["placement"])
    return types


def _by_name(function: Function) -> defaultdict[str, list[Var]]:
    found = defaultdict(list)
    for var in (*function.params, *(binding.var for binding in nested_bindings(function))):
        found[var.name].append(var)
    return found


def _plain(struct_info: StructInfo) -> StructInfo:
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(map(_plain, struct_info.fields))
    return struct_info.tensor_sinfo if isinstance(struct_info, DTensorStructInfo) else struct_info


def _stated(function: Function) -> Iterator[Var]:
    """The variables whose DTensor types the user asked for, as opposed to those that propagation chose."""
    trails = function.notes
    for param in () if function.is_private else function.params:
        position = trails.positions.get(param.name) if isinstance(trails, Trails) else None
        if position is None or (isinstance(trails, Trails) and trails.entries[position].is_fixed):
            yield param
    for binding in nested_bindings(function):
        origins = binding.origin.same_value()
        # Propagation merges an annotation into its operand, if that has the placement already.
        if any(each.pass_name == _PROPAGATION and len(each.continues) > 1 for each in origins):
            yield binding.var


def _is_inserted(binding: Binding) -> bool:
    origins = binding.origin.same_value()
    return any(each.pass_name == _PROPAGATION and not each.continues for each in origins)


class _Changer(Annotator):
    """Turns DTensors back into tensors and annotations, with the one placement changed."""

    def __init__(
        self, module: IRModule, function: str, target: Var, present: DTensorStructInfo, wanted: Placement
    ) -> None:
        super().__init__(module, present.mesh)
        self.pass_name, self._function = "ChangePlacement", function
        self._target, self._wanted = target, wanted
        self._superseded = (present.mesh, present.placement), (present.mesh, wanted)
        self._is_annotation = False

    def prepare(self, function: Function) -> None:
        self._stated = set(_stated(function))

    def rewrite_param(self, param: Var) -> StructInfo:
        stated = super().rewrite_param(param)
        if self._is_target(param):
            self._waiting.rotate()  # first, where it would be if the others were annotated already
        return _plain(stated)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        stated = super().rewrite_annotation(binding, value)
        return stated and _plain(stated)

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        stated = super().rewrite_return_type(function)
        return stated and _plain(stated)

    def rewrite_binding(self, binding: Binding) -> Expr | None:  # type: ignore[override]
        if not isinstance(value := super().rewrite_binding(binding), Call):
            return value
        if value.op in (annotate_sharding, redistribute):
            return self._annotation(
                binding, value.args[0], tuple(value.attrs.values()), value.op is redistribute
            )
        if "device_mesh" in value.attrs:
            raise WorkbenchError(
                "the module is lowered to a per-device program, whose placements are settled"
            )
        types = tuple(map(_plain, value.sinfo_args))
        return value if types == value.sinfo_args else replace(value, sinfo_args=types)

    def _annotation(
        self, binding: Binding, operand: Expr, layout: tuple[Any, ...], is_move: bool
    ) -> Expr | None:
        if self._is_target(binding.var):
            self._is_annotation = True
            return annotate_sharding.call(operand, self.mesh, self._wanted)
        if (self._is_target(operand) and layout in self._superseded) or (is_move and _is_inserted(binding)):
            self.replace_uses(binding.var, operand)
            return None
        return annotate_sharding.call(operand, *layout)

    def _is_target(self, expr: Expr) -> bool:
        return expr is self._target and self.function_name == self._function

    def annotate(self, var: Var) -> None:
        if self._is_target(var):
            if not self._is_annotation:
                self.add_annotation(var, self._wanted)
        elif var in self._stated and isinstance(stated := var.struct_info, DTensorStructInfo):
            self.add_annotation(var, stated.placement, stated.mesh)

    def annotate_operand(self, operand: Expr, user: Var, position: int) -> Expr:
        if not isinstance(operand, Constant) or not isinstance(
            stated := operand.struct_info, DTensorStructInfo
        ):
            return operand
        plain = operand.retyped(stated.tensor_sinfo)
        if all(dim is None for dim in stated.placement):
            return plain
        annotation = annotate_sharding.call(plain, stated.mesh, stated.placement)
        return self.builder.emit(annotation, f"constant_for_{user.name}")
