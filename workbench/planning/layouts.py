"""The placement of each tensor of a sharded program, with one entry for all the repeated layers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench.analysis import nested_bindings, reachable
from workbench.ir import Call, DTensorStructInfo, Function, IRModule, StructInfo, TupleStructInfo
from workbench.ops.placement import redistribute
from workbench.planning.sizes import bytes_of
from workbench.planning.text import without_numbers
from workbench.sharding.explanation import Trails
from workbench.symbolic import Dim


@dataclass(frozen=True, slots=True)
class TensorLayout:
    function: str
    names: tuple[str, ...]
    """The tensor's name in each layer. A field of a parameter is written `weights[0]`."""
    role: str
    """Either "parameter" or "value"."""
    struct_info: DTensorStructInfo
    reason: str
    """A short form of `wb.why_sharded` for the first name. Empty if the module has no record of it."""

    @property
    def bytes(self) -> "Dim | None":
        """The size of one device's shard, in one layer."""
        return bytes_of(self.struct_info)


def tensor_layouts(module: IRModule, entry: str, propagated: IRModule) -> list[TensorLayout]:
    """`propagated` is `module` before any sizes were bound, which drops the record of the reasons."""
    alike: dict[tuple[object, ...], list[TensorLayout]] = defaultdict(list)
    functions, recorded = module.relax_functions(), propagated.relax_functions()
    for function in filter(functions.__contains__, reversed(reachable(module, [entry]))):
        for name, role, producer, struct_info in _values(functions[function]):
            if isinstance(struct_info, DTensorStructInfo):
                reason = _reason(recorded[function].notes, name, is_resharded=producer is redistribute)
                layout = TensorLayout(function, (name,), role, struct_info, reason)
                alike[function, producer, struct_info, without_numbers(f"{name} {reason}")].append(layout)
    return [replace(group[0], names=tuple(each.names[0] for each in group)) for group in alike.values()]


def _values(function: Function) -> Iterator[tuple[str, str, object, StructInfo]]:
    """Each value's name, role, producer and type. Only the producer tells unnamed values apart."""
    for param in function.params:
        for name, struct_info in named_fields(param.name, param.struct_info):
            yield name, "parameter", None, struct_info
    for binding in nested_bindings(function):
        producer = binding.value.op if isinstance(binding.value, Call) else type(binding.value)
        yield binding.var.name, "value", producer, binding.var.struct_info


def named_fields(name: str, struct_info: StructInfo) -> Iterator[tuple[str, StructInfo]]:
    if isinstance(struct_info, TupleStructInfo):
        for index, field in enumerate(struct_info.fields):
            yield from named_fields(f"{name}[{index}]", field)
    else:
        yield name, struct_info


def _reason(notes: object, name: str, *, is_resharded: bool) -> str:
    if not isinstance(notes, Trails) or name not in notes.positions:
        return ""
    explanation = notes.explain(name)
    annotations = [*dict.fromkeys(f"`{cause.annotation}`" for cause in explanation.axes if cause.annotation)]
    if explanation.reason:
        return explanation.reason
    if annotations == [f"`{name}`"]:
        return "it is annotated"
    if is_resharded:
        return "a copy, resharded for a use that needs this placement"
    if annotations:
        return f"it follows the annotation{'s' * (len(annotations) > 1)} {' and '.join(annotations)}"
    return "no split reached it"
