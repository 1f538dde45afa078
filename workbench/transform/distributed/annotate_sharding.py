"""Adding sharding annotations to a finished module, by the names of its tensors."""

from collections import deque
from collections.abc import Mapping
from fnmatch import fnmatchcase

from workbench.builder.rewriter import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    DeviceMesh,
    Expr,
    IRModule,
    Origin,
    Placement,
    StructInfo,
    TensorStructInfo,
    Var,
)
from workbench.ops.placement import annotate_sharding
from workbench.transform.passes import Pass


def AnnotateSharding(mesh: DeviceMesh, placements: Mapping[str, str | Placement]) -> Pass:
    """Annotate parameters and bindings by name, as `R.dist.annotate_sharding` does, for `PropagateSharding`.

    A key of `placements` is a name, or a pattern with `*`, `?` and `[01]`. A tensor gets the first that it
    matches, and a key that is left with no tensor is an error. The mesh joins the module's global infos.
    """
    if not isinstance(mesh, DeviceMesh):
        raise WorkbenchError(
            f"AnnotateSharding takes a mesh such as wb.DeviceMesh((4,), range(4)), not {mesh!r}"
        )
    if not isinstance(placements, Mapping) or not all(isinstance(key, str) for key in placements):
        raise WorkbenchError(f'the placements go by name, as in {{"x": "S[0]"}}; not {placements!r}')
    wanted = {pattern: Placement(placement) for pattern, placement in placements.items()}
    return Pass("AnnotateSharding", lambda module, context: _ByName(module, mesh, wanted).rewrite_module())


def with_mesh(module: IRModule, mesh: DeviceMesh) -> IRModule:
    if mesh in (meshes := module.global_infos.get("mesh", ())):
        return module
    return IRModule(module.functions, module.attrs, module.global_infos.updated({"mesh": (*meshes, mesh)}))


class Annotator(Rewriter):
    """Calls `annotate` on each parameter and binding, at the point where its annotation can be emitted."""

    def __init__(self, module: IRModule, mesh: DeviceMesh) -> None:
        super().__init__(with_mesh(module, mesh))
        self.mesh = mesh
        self._waiting: deque[Var] = deque()
        """Parameters, until the block that their annotations go in is open."""

    def annotate(self, var: Var) -> None:
        raise NotImplementedError

    def add_annotation(self, var: Var, placement: Placement) -> None:
        annotation = annotate_sharding(var, self.mesh, placement)
        self.builder.replacements[var] = self.builder.emit(annotation, f"{var.name}_annotated")

    def rewrite_param(self, param: Var) -> StructInfo:
        self._waiting.append(param)
        return param.struct_info

    def rewrite_binding(self, binding: Binding) -> Expr:
        self._annotate_params()
        return binding.value

    def rewrite_result(self, result: Expr) -> Expr:
        self._annotate_params()
        return result

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        self.annotate(binding.var)

    def _annotate_params(self) -> None:
        origin, self.builder.origin = self.builder.origin, Origin(pass_name=self.pass_name)
        while self._waiting:
            self.annotate(self._waiting.popleft())
        self.builder.origin = origin


class _ByName(Annotator):
    def __init__(self, module: IRModule, mesh: DeviceMesh, placements: Mapping[str, Placement]) -> None:
        super().__init__(module, mesh)
        self._placements, self._matched = placements, set[str]()

    def rewrite_module(self) -> IRModule:
        module = super().rewrite_module()
        if unmatched := [pattern for pattern in self._placements if pattern not in self._matched]:
            raise WorkbenchError(f"no tensor is left to match {', '.join(map(repr, unmatched))}")
        return module

    def annotate(self, var: Var) -> None:
        pattern = next((each for each in self._placements if fnmatchcase(var.name, each)), None)
        if pattern is None or not isinstance(var.struct_info, TensorStructInfo):
            return
        self._matched.add(pattern)
        try:
            self.add_annotation(var, self._placements[pattern])
        except WorkbenchError as error:
            error.message = f"{pattern!r} matches `{var.name}`, but {error.message}"
            raise
