"""The signature of an imported `main`.

It takes the inputs, then the buffers that are state, then the weights. It returns the model's results, and
then the new value of each input or buffer that the model writes to.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node

from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.gradients import without_idle_marks
from workbench.frontends.torch.exporting import Program
from workbench.frontends.torch.graph import GraphImporter
from workbench.frontends.torch.guards import InputSizes
from workbench.frontends.torch.sizes import SizeTable, as_tensor
from workbench.frontends.torch.weights import as_constant, has_values, identity
from workbench.ir import Attrs, Expr, IRModule, PrimStructInfo, Tuple, Var
from workbench.transform.cleanup.dead_code import without_dead_code

_Named: TypeAlias = tuple[str, torch.Tensor]

_GIVEN = (InputKind.USER_INPUT, InputKind.TOKEN)
"""A token only orders the operators that have side effects, which are refused."""
_WRITES = (OutputKind.USER_INPUT_MUTATION, OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def imported(program: Program, weights_are_parameters: bool) -> IRModule:
    module, symbols = ModuleBuilder(), NameSupply()
    builder = FunctionBuilder(module, Header("main"), strict=False)
    emitter, table = Emitter(builder, symbols), SizeTable(builder, symbols)
    sizes = InputSizes(program.exported, table, symbols)
    inputs = _add_parameters(builder, program, sizes, weights_are_parameters)
    importer = GraphImporter(emitter, table, program.prefix)
    with emitter.scope():
        builder.update(attrs=builder.header.attrs.updated(sizes.check(builder, program.assumptions)))
        values = importer.results_of(program.exported.graph_module, inputs)
        importer.refusals.raise_if_any()
        results = _results(program, builder, inputs, values)
    builder.set_result(results[0] if len(results) == 1 else Tuple(tuple(results)))
    module.add("main", builder.finish())
    # Attention does not read a mask that it has recognised, which can be the largest tensor of all.
    return without_idle_marks(without_dead_code(module.finish(), []))


def _add_parameters(
    builder: FunctionBuilder, program: Program, sizes: InputSizes, weights_are_parameters: bool
) -> list[Any]:
    """Gives the value of each placeholder of the graph."""
    exported = program.exported
    specs = dict(
        zip(exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    )
    own = {node: _own(program, spec) for node, spec in specs.items() if spec.kind not in _GIVEN}
    state = _state(program, own)
    weights = {
        name: tensor
        for name, tensor in program.weights.items()
        if name not in state and (weights_are_parameters or not has_values(tensor))
    }
    names, given_names = NameSupply(), iter(program.input_names)
    for name in state | weights:  # they must keep their names, so an input gives way
        names.take(name)

    def add(name: str, example: Any) -> Any:
        try:
            param = builder.add_param(name, sizes.type_of(name, example))
        except WorkbenchError as error:
            raise type(error)(f"`{name}` cannot be imported: {error.message}") from None
        return param.struct_info.value if isinstance(param.struct_info, PrimStructInfo) else param

    values = {
        node: None if spec.kind is InputKind.TOKEN else node.meta["val"]
        for node, spec in specs.items()
        if node not in own
    }
    for node, example in values.items():
        if isinstance(example, torch.Tensor | torch.SymInt):  # the export has fixed the others
            values[node] = add(names.take(next(given_names, node.name)), example)
    held = {identity(tensor): add(name, tensor) for name, tensor in (state | weights).items()}
    if weights:
        builder.update(attrs=Attrs({"num_input": len(builder.params) - len(weights)}))
    saved = {identity(tensor): name for name, tensor in program.weights.items()}
    for node, (name, tensor) in own.items():
        key = identity(tensor)
        values[node] = held.get(
            key, partial(as_constant, saved.get(key, name), tensor, is_weight=key in saved)
        )
    return [values[node] for node in specs]


def _own(program: Program, spec: InputSpec) -> _Named:
    """One of the model's own tensors: a parameter, a buffer or a constant."""
    tensor = program.exported.state_dict.get(spec.target, program.exported.constants.get(spec.target))
    if not isinstance(tensor, torch.Tensor):
        raise UnsupportedError("the model uses an object of a C++ class")
    return spec.target.removeprefix(program.prefix), tensor


def _state(program: Program, own: Mapping[Node, _Named]) -> dict[str, torch.Tensor]:
    """The tensors that are written to, and those that have no value and are in no checkpoint."""
    written = {each.target for each in program.exported.graph_signature.output_specs if each.kind in _WRITES}
    written.update(program.replaced)
    saved = {identity(tensor): name for name, tensor in program.weights.items()}
    state: dict[Hashable, _Named] = {}
    for node, (name, tensor) in own.items():
        key = identity(tensor)
        if program.prefix + name in written or (node.users and not has_values(tensor) and key not in saved):
            state.setdefault(key, (saved.get(key, name), tensor))
    return dict(state.values())


def _results(program: Program, builder: FunctionBuilder, inputs: list[Any], values: list[Any]) -> list[Expr]:
    signature = program.exported.graph_signature
    outputs = list(zip(signature.output_specs, values, strict=True))
    returned = [x for spec, x in outputs if spec.kind is OutputKind.USER_OUTPUT and x is not None]
    count = len(returned) - len(program.replaced)
    results = list(map(as_tensor, returned[:count]))
    for value, name in zip(results, program.output_names, strict=False):
        if isinstance(value, Var) and value not in builder.params:
            builder.rename(value, name)

    given = dict(zip((spec.target or spec.arg.name for spec in signature.input_specs), inputs, strict=True))
    given |= zip(program.input_names, (given[name] for name in signature.user_inputs), strict=False)
    changed = {given[spec.target]: x for spec, x in outputs if spec.kind in _WRITES}
    added = []
    for name, value in zip(program.replaced, returned[count:], strict=True):
        if name in given:
            changed[given[name]] = value
        else:
            added.append(value)
    new_values = [*(changed[param] for param in builder.params if param in changed), *added]
    return results + [value for value in new_values if not any(value is each for each in results)]
