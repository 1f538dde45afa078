"""The meshes among a module's global infos."""

from workbench.ir import DeviceMesh, IRModule


def with_mesh(module: IRModule, mesh: DeviceMesh) -> IRModule:
    if mesh in (meshes := module.global_infos.get("mesh", ())):
        return module
    return IRModule(module.functions, module.attrs, module.global_infos.updated({"mesh": (*meshes, mesh)}))
