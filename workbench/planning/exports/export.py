"""What the exports for JAX and for PyTorch have in common."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill

from workbench.analysis.name_patterns import numbered_runs
from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh
from workbench.planning.code import displayed, quoted
from workbench.planning.exports.parameters import ParameterLayouts
from workbench.sharding.layout import Split

_COMMENT_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Export:
    meshes: Mapping[str, DeviceMesh]
    """The mesh of each parameter. In a pipeline, it is that of the parameter's stage."""
    axis_names: tuple[str, ...]
    differences: tuple[str, ...]
    """Where the library will not place a tensor as the plan does. The code has these as comments."""
    code: str

    @property
    def mesh(self) -> DeviceMesh:
        """The mesh that all parameters are on."""
        distinct = set(self.meshes.values())
        if len(distinct) != 1:
            raise WorkbenchError(f"the parameters are on {len(distinct)} meshes; `meshes` has that of each")
        return distinct.pop()

    def __repr__(self) -> str:
        return self.code


def checked_axis_names(given: Sequence[str] | None, meshes: Mapping[str, DeviceMesh]) -> tuple[str, ...]:
    """A mesh with fewer axes than another takes the first of the names."""
    count = max((len(mesh.shape) for mesh in meshes.values()), default=0)
    if given is None:
        return tuple(f"axis{axis}" for axis in range(count))
    are_names = isinstance(given, list | tuple) and all(isinstance(name, str) and name for name in given)
    if not are_names or not len(given) == len(set(given)) == count:
        raise WorkbenchError(
            f"`axis_names` needs a different name for each of {count} mesh axes, not {given!r}"
        )
    return tuple(given)


def differences(
    parameters: ParameterLayouts, mismatch: Callable[[Split, DeviceMesh], str | None]
) -> tuple[str, ...]:
    """`mismatch` says how the library cuts a dimension of a known size, if not as the workbench does."""
    names = defaultdict(list)
    for name, complaint in parameters.differences.items():
        names[complaint].append(name)
    for name, layout in parameters.layouts.items():
        for split in layout.splits:
            if isinstance(split.size, int) and (complaint := mismatch(split, layout.mesh) or ""):
                names[complaint].append(name)
    return tuple(
        f"{first}{f', like {len(others)} more,' * bool(others)} {complaint}."
        for complaint, (first, *others) in names.items()
    )


def commented(sentences: Sequence[str]) -> Iterator[str]:
    for sentence in sentences:
        yield fill(sentence, _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ")


def mesh_definitions(meshes: Mapping[str, DeviceMesh], code: Callable[[DeviceMesh], str]) -> Iterator[str]:
    """Defines `mesh`. If there are several, it defines `meshes`, with that of each parameter."""
    variables = {mesh: f"mesh{number}" for number, mesh in enumerate(dict.fromkeys(meshes.values()))}
    if len(variables) == 1:
        yield f"mesh = {code(*variables)}"
    else:
        yield from (f"{variable} = {code(mesh)}" for mesh, variable in variables.items())
        yield f"meshes = {dictionary_code({name: variables[mesh] for name, mesh in meshes.items()})}"


def mesh_of_name(meshes: Mapping[str, DeviceMesh]) -> str:
    """Code for the mesh of the parameter `name`."""
    return "mesh" if len(set(meshes.values())) == 1 else "meshes[name]"


def dictionary_code(values: Mapping[str, str]) -> str:
    """The `values` are code. Repeated layers share a line."""
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    runs = {run.names[0]: run for alike in names.values() for run in numbered_runs(alike)}
    entries = []
    for name in filter(runs.__contains__, values):
        prefix, numbers, suffix = runs[name]
        if numbers is None:
            entries.append(f"{quoted(name)}: {values[name]}")
            continue
        before, after = (text.replace("{", "{{").replace("}", "}}") for text in (prefix, suffix))
        layers = repr(numbers) if numbers.start or numbers.step > 1 else f"range({numbers.stop})"
        entries.append(f"**{{f{quoted(f'{before}{{i}}{after}')}: {values[name]} for i in {layers}}}")
    return displayed("{}", entries)
