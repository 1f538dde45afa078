"""Retargeting one of a module's virtual devices."""

from workbench.builder import ModuleBuilder, Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Expr, FuncStructInfo, GlobalInfo, IRModule, StructInfo, VDevice
from workbench.ir.global_info import listed_at
from workbench.transform.passes import Pass, PassContext


def UpdateVDevice(new_vdevice: VDevice, index: int) -> Pass:
    """Put `new_vdevice` in the place of entry `index` of the module's vdevices, there and in every use."""
    if not isinstance(new_vdevice, VDevice):
        raise WorkbenchError(f"UpdateVDevice takes a wb.VDevice, not {new_vdevice!r}")

    def update(module: IRModule, context: PassContext) -> IRModule:
        vdevices = module.global_infos.get("vdevice", ())
        if not isinstance(index, int) or not 0 <= index < len(vdevices):
            raise WorkbenchError(
                f"UpdateVDevice: the module lists {len(vdevices)} vdevices, so none has the index {index}"
            )
        if repr(vdevices[index]) == repr(new_vdevice):
            return module  # the rewriter would see no change in the uses, which would then lose their entry
        return _Retargeter(module, vdevices[index], new_vdevice).rewrite_module()

    return Pass("UpdateVDevice", update)


class _RetargetedModule(ModuleBuilder):
    """The builder looks up every vdevice that it meets in its module, so one override changes them all."""

    def __init__(self, module: IRModule, old: VDevice, new: VDevice) -> None:
        super().__init__(module)
        self._old, self._new, self._listed = old, new, module.global_infos["vdevice"]
        self.global_infos = module.global_infos.updated(
            {"vdevice": [*map(self.global_info, module.global_infos["vdevice"])]}
        )

    def global_info(self, info: GlobalInfo) -> GlobalInfo:
        index = listed_at(info, self._listed)
        return self._new if index is not None and self._listed[index] is self._old else info


class _Retargeter(Rewriter):
    def __init__(self, module: IRModule, old: VDevice, new: VDevice) -> None:
        super().__init__(module)
        self.module = _RetargetedModule(module, old, new)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        # A function's type follows its new definition.
        return None if isinstance(binding.var.struct_info, FuncStructInfo) else binding.var.struct_info
