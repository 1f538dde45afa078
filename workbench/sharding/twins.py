"""Functions that differ only in their devices, as a layer does from one stage of a pipeline to the next."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from workbench.analysis import nested_bindings, reachable
from workbench.analysis.structure import Parts, StructureWalk
from workbench.ir import (
    BaseFunc,
    Binding,
    BindingBlock,
    Call,
    DeviceMesh,
    FuncStructInfo,
    Function,
    GlobalInfo,
    GlobalVar,
    IRModule,
    ObjectStructInfo,
    leaves,
)
from workbench.ops.microbatches import call_microbatched


class Twin(NamedTuple):
    """A function that does on `mesh` what the `original` does on `original_mesh`."""

    original: str
    original_mesh: DeviceMesh
    mesh: DeviceMesh


def twins_in(module: IRModule, settings: Mapping[str, Hashable]) -> dict[str, Twin]:
    """By name. A twin also has its original's `settings`."""
    if sum(isinstance(x, DeviceMesh) for infos in module.global_infos.values() for x in infos) < 2:
        return {}
    originals: dict[Hashable, tuple[str, DeviceMesh]] = {}
    twins: dict[str, Twin] = {}
    meshes: dict[str, set[DeviceMesh]] = {}
    passed_on: set[str] = set()
    for name in reachable(module, module):
        if not isinstance(function := module[name], Function):
            continue
        walk = _WithoutDevices(twins, meshes)
        tokens = walk.flatten(function)
        meshes[name] = walk.meshes
        passed_on |= walk.passed_on
        if len(walk.meshes) == 1 and function.is_private and is_self_contained(function):
            (mesh,) = walk.meshes
            original = originals.setdefault((tokens, settings[name]), (name, mesh))
            if original[1] != mesh:
                twins[name] = Twin(*original, mesh)
    # Only a call by name can be sent on to the original.
    return {name: twin for name, twin in twins.items() if name not in passed_on}


def is_self_contained(function: BaseFunc) -> bool:
    """Whether one call can stand for another: it passes no closure or storage, and has no microbatches."""
    if not isinstance(function, Function):
        return True
    types = (function.ret_struct_info, *(param.struct_info for param in function.params))
    if any(isinstance(leaf, ObjectStructInfo | FuncStructInfo) for each in types for leaf in leaves(each)):
        return False
    return all(getattr(each.value, "op", None) is not call_microbatched for each in nested_bindings(function))


class _WithoutDevices(StructureWalk):
    """Names and lines count, since a plan reports them."""

    def __init__(self, twins: Mapping[str, Twin], meshes: Mapping[str, set[DeviceMesh]]) -> None:
        super().__init__()
        self._twins, self._meshes_of = twins, meshes
        self.meshes: set[DeviceMesh] = set()
        self.passed_on: set[str] = set()
        """The functions that are mentioned other than to call them."""

    def visit_GlobalInfo(self, info: GlobalInfo) -> Parts:
        if not isinstance(info, DeviceMesh):
            return super().visit_GlobalInfo(info)
        self.meshes.add(info)
        self.tokens += DeviceMesh, info.shape
        return ()

    def visit_Call(self, call: Call) -> Parts:
        op, *operands = super().visit_Call(call)
        if not isinstance(op, GlobalVar):
            return op, *operands
        self.meshes |= self._meshes_of.get(op.name, set())
        return self._twins[op.name].original if op.name in self._twins else op.name, *operands

    def visit_GlobalVar(self, function: GlobalVar) -> Parts:
        self.passed_on.add(function.name)
        self.meshes |= self._meshes_of.get(function.name, set())
        return super().visit_GlobalVar(function)

    def visit_BindingBlock(self, block: BindingBlock) -> Parts:
        return (block.bindings,)  # which of them are a dataflow block's outputs changes no cost

    def visit_Binding(self, binding: Binding) -> Parts:
        self.tokens += binding.var.name, binding.origin.location
        return super().visit_Binding(binding)
