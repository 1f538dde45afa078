"""The signature of an imported `main`.

It takes the inputs, then the buffers that are state, then the weights. It returns the model's results, and
then the new value of each input or buffer that the model writes to.
"""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any

import torch
from torch.export.graph_signature import InputKind, InputSpec, OutputKind

from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.torch.exporting import Program
from workbench.frontends.torch.graph import GraphImporter
from workbench.frontends.torch.guards import InputSizes
from workbench.frontends.torch.sizes import SizeTable, as_tensor
from workbench.frontends.torch.weights import as_constant, has_values, identity
from workbench.ir import Attrs, Expr, IRModule, PrimStructInfo, Tuple, Var

_WRITES = (OutputKind.USER_INPUT_MUTATION, OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def imported(program: Program, weights_are_parameters: bool) -> IRModule:
    module, symbols = ModuleBuilder(), NameSupply()
    builder = FunctionBuilder(module, Header("main"), strict=False)
    emitter, table = Emitter(builder, symbols), SizeTable(builder, symbols)
    parameters = _Parameters(program, builder, InputSizes(program.exported, table, symbols))
    inputs = parameters.declare(weights_are_parameters)
    importer = GraphImporter(emitter, table, program.prefix)
    with emitter.scope():
        attrs = parameters.sizes.check()
        values = importer.results_of(program.exported.graph_module, inputs)
        importer.refusals.raise_if_any()
        results = list(_results(program, builder, values))
    if parameters.input_count < len(builder.params):
        attrs["num_input"] = parameters.input_count
    builder.update(attrs=Attrs(attrs))
    builder.set_result(results[0] if len(results) == 1 else Tuple(tuple(results)))
    module.add("main", builder.finish())
    return module.finish()


class _Parameters:
    def __init__(self, program: Program, builder: FunctionBuilder, sizes: InputSizes) -> None:
        self._program, self._builder, self.sizes = program, builder, sizes
        self._held: dict[Hashable, Any] = {}
        """The value of each of the model's own tensors. Tied weights have one."""
        self.input_count = 0

    def declare(self, weights_are_parameters: bool) -> list[Any]:
        """Adds the parameters, and gives the value of each placeholder of the graph."""
        exported, weights = self._program.exported, self._program.weights
        specs, names = exported.graph_signature.input_specs, iter(self._program.input_names)
        values, own = {}, {}
        for spec, node in zip(specs, exported.graph.find_nodes(op="placeholder"), strict=True):
            if spec.kind is not InputKind.USER_INPUT:
                own[node.name] = (str(spec.target).removeprefix(self._program.prefix), self._tensor(spec))
            elif isinstance(example := node.meta["val"], torch.Tensor | torch.SymInt):
                values[node.name] = self._add(next(names, node.name), example)
            else:  # the export has fixed it
                values[node.name] = example
        written = {str(each.target) for each in exported.graph_signature.output_specs if each.kind in _WRITES}
        saved = {identity(tensor): name for name, tensor in weights.items()}
        for (name, tensor), node in ((own[x.name], x) for x in exported.graph.nodes if x.name in own):
            is_missing = node.users and not has_values(tensor) and identity(tensor) not in saved
            if is_missing or self._program.prefix + name in written:
                self._hold(saved.get(identity(tensor), name), tensor)
        self.input_count = len(self._builder.params)
        for name, tensor in weights.items():
            if weights_are_parameters or not has_values(tensor):
                self._hold(name, tensor)
        for placeholder, (name, tensor) in own.items():
            values[placeholder] = self._held.get(identity(tensor), partial(as_constant, name, tensor))
        return [values[spec.arg.name] for spec in specs]

    def _tensor(self, spec: InputSpec) -> torch.Tensor:
        exported = self._program.exported
        tensor = exported.state_dict.get(spec.target, exported.constants.get(spec.target))
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError(
                "the model has side effects, such as printing, or uses an object of a custom C++ class"
            )
        return tensor

    def _hold(self, name: str, tensor: torch.Tensor) -> None:
        if identity(tensor) not in self._held:
            self._held[identity(tensor)] = self._add(name, tensor)

    def _add(self, name: str, example: Any) -> Any:
        try:
            param = self._builder.add_param(name, self.sizes.type_of(name, example))
        except WorkbenchError as error:
            raise type(error)(f"`{name}` cannot be imported: {error.message}") from None
        return param.struct_info.value if isinstance(param.struct_info, PrimStructInfo) else param


def _results(program: Program, builder: FunctionBuilder, values: list[Any]) -> Iterator[Expr]:
    outputs = list(zip(program.exported.graph_signature.output_specs, values, strict=True))
    returned = [value for spec, value in outputs if spec.kind is OutputKind.USER_OUTPUT and value is not None]
    for value, name in zip(map(as_tensor, returned), chain(program.output_names, repeat("")), strict=False):
        if name and isinstance(value, Var) and value not in builder.params:
            builder.rename(value, name)
        yield value
    for kind in _WRITES:
        yield from (x for spec, x in outputs if spec.kind is kind and not any(x is each for each in returned))
