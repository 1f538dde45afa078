"""A model's tensor-parallel layout, as annotations on a mesh of data x tensor that can take any shape."""

from collections.abc import Collection, Mapping

from workbench.analysis import nested_bindings
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, DeviceMesh, DTensorStructInfo, Expr, IRModule, Placement
from workbench.ops.placement import annotate_sharding
from workbench.planning.hardware import Hardware
from workbench.planning.plans import plan
from workbench.planning.search import auto_shard
from workbench.planning.sizes import bytes_of, numbers
from workbench.sharding.graph import nodes_in
from workbench.transform.autodiff.activity import called_name
from workbench.transform.autodiff.residuals import is_free, operands
from workbench.transform.distributed.annotate_sharding import AnnotateSharding
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.batch_factor import BatchFactor, batch_dim
from workbench.transform.training.microbatching import microbatched

_ANY_MESH = DeviceMesh((1, 1), [0])


def annotated_meshes(module: IRModule) -> set[DeviceMesh]:
    return {call.attrs.device_mesh for each in nested_bindings(module) if (call := _annotation(each))}


def _annotation(binding: Binding) -> Call | None:
    value = binding.value
    return value if isinstance(value, Call) and value.op is annotate_sharding else None


def with_patterns(module: IRModule, patterns: Mapping[str, str | Placement]) -> IRModule:
    """The placements are for the tensor axis alone."""
    if annotated_meshes(module):
        raise WorkbenchError("the model has annotations of its own, so it takes no `tensor_layout`")
    return AnnotateSharding(DeviceMesh((1,), [0]), patterns)(module)


def found_patterns(
    module: IRModule,
    name: str,
    batch: list[str],
    weights: list[str],
    samples: int,
    tensor: int,
    hardware: Hardware,
    seconds: float,
) -> dict[str, Placement]:
    """How `auto_shard` splits the weights for one sample, if a device has room for only its share of them."""
    one_sample = microbatched(module, name, samples, batch, weights).module
    params = relax_function(one_sample, name).params
    whole = sum(numbers("the weights", *(bytes_of(x.struct_info) or 0 for x in params if x.name in weights)))
    limit = plan(one_sample, hardware, function=name).peak_bytes - whole * (1 - 1 / tensor)
    mesh = DeviceMesh((tensor,), range(tensor))
    found = auto_shard(one_sample, mesh, limit, hardware=hardware, function=name, time_limit=seconds)
    # A weight that is only added, such as a table of positions, would pass its split on to the activations.
    kept = _in_products(module, name).intersection(weights)
    placed = ((x.name, x.struct_info) for x in relax_function(found, name).params if x.name in kept)
    return {key: each.placement for key, each in placed if isinstance(each, DTensorStructInfo)}


def _in_products(module: IRModule, name: str) -> set[str]:
    """The parameters that a product or a callee takes, as they are or after a transpose or a cast."""
    function = relax_function(module, name)
    sources, found = {param: param.name for param in function.params}, set[str]()
    for binding in nested_bindings(function):
        value = binding.value
        read = [sources[var] for var in operands(value) if var in sources]
        if called_name(module, value) or getattr(getattr(value, "op", None), "fusion", None) == "product":
            found.update(read)
        elif is_free(value) and len(read) == len(operands(value)) == 1:
            sources[binding.var] = read[0]
    return found


def with_data_axis(module: IRModule, name: str, batch: Collection[str], weights: Collection[str]) -> IRModule:
    """Annotations on one axis are for the tensor axis. The data axis then splits whatever has the batch."""
    meshes = annotated_meshes(module)
    if len(meshes) > 1 or any(len(mesh.shape) > 2 for mesh in meshes):
        raise WorkbenchError(
            "the model's annotations must be on one mesh, whose axes are (data, tensor) or only (tensor,); "
            f"they are on {' and '.join(sorted(str(mesh.shape) for mesh in meshes))}"
        )
    params, dims = relax_function(module, name).params, dict[Binding, int | None]()
    if any(len(mesh.shape) == 1 for mesh in meshes):
        given = ([x for x in params if x.name in names] for names in (batch, weights))
        instances = [BatchFactor(module, name, *given).root]
        for instance in instances:
            instances += instance.callees.values()
            for binding in filter(_annotation, nested_bindings(instance.function)):
                dims[binding] = next(map(batch_dim, nodes_in(instance.trees[binding.var])), None)
    by_samples = {f"{name}:{each}": "S[0], R" for each in batch}
    return AnnotateSharding(_ANY_MESH, by_samples)(_Remeshing(module, _ANY_MESH, dims).rewrite_module())


def on_mesh(module: IRModule, mesh: DeviceMesh) -> IRModule:
    return _Remeshing(module, mesh, {}).rewrite_module()


class _Remeshing(Rewriter):
    def __init__(self, module: IRModule, mesh: DeviceMesh, batch_dims: Mapping[Binding, int | None]) -> None:
        super().__init__(
            IRModule(module.functions, module.attrs, module.global_infos.updated({"mesh": (mesh,)}))
        )
        self._mesh, self._batch_dims = mesh, batch_dims

    def rewrite_binding(self, binding: Binding) -> Expr:
        if (call := _annotation(binding)) is None:
            return binding.value
        dims = [self._batch_dims.get(binding), *call.attrs.placement][-2:]
        return annotate_sharding.call(call.args[0], self._mesh, Placement(dims))
