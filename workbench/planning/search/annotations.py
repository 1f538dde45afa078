"""A candidate's annotations as a call of `AnnotateSharding`, which names tensors and needs no edit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from workbench.analysis.name_patterns import NamePattern, patterns_for
from workbench.ir import Constant, DeviceMesh, Expr, IRModule, Placement, Var, Weight
from workbench.planning.code import displayed, ids_code, quoted
from workbench.planning.search.anchors import Anchor, AnchoredPlacement, operand_placements
from workbench.transform.distributed.annotate_sharding import THEN, AnnotateSharding, Annotator

_Name = tuple[str, str]
"""A function, and a variable or a weight in it."""


@dataclass(frozen=True, slots=True, repr=False)
class Annotations:
    """The arguments of the `AnnotateSharding` that reproduces a candidate. It prints as its `code`."""

    mesh: DeviceMesh
    placements: Mapping[str, str]
    operands: Mapping[str, Mapping[int, str]]
    module: IRModule
    """The searched module with the annotations written in, ready for `PropagateSharding`."""
    is_exact: bool
    """False if their plan has another time or more memory, as when one function was sharded in two ways."""

    @property
    def code(self) -> str:
        """Python that defines `annotate`, a pass to apply to the module that was searched."""
        mesh = f"wb.DeviceMesh({self.mesh.shape}, {ids_code(self.mesh.device_ids)})"
        placements = (f"{quoted(key)}: {quoted(each)}" for key, each in self.placements.items())
        operands = [
            f"{quoted(key)}: {{{', '.join(f'{at}: {quoted(x)}' for at, x in each.items())}}}"
            for key, each in self.operands.items()
        ]
        arguments = [
            mesh,
            displayed("{}", placements),
            *[f"operands={displayed('{}', operands)}"] * bool(operands),
        ]
        caveat = "# Propagation comes close with these, but not to the very same plan.\n" * (
            not self.is_exact
        )
        return (
            f"import workbench as wb\n\n{caveat}# Apply it to your module: annotated = annotate(module)\n"
            f"annotate = wb.transform.AnnotateSharding{displayed('()', arguments)}"
        )

    def __len__(self) -> int:
        return len(self.placements) + sum(map(len, self.operands.values()))

    def __repr__(self) -> str:
        return self.code


def by_name(
    module: IRModule,
    mesh: DeviceMesh,
    found: Sequence[AnchoredPlacement],
    is_reproduced_by: Callable[[IRModule], bool],
) -> Annotations:
    """What is judged is the result of the pass itself, and so what the user gets by pasting it."""
    names = _Names(module, mesh)
    anchored = {anchor: placement for anchors, placement in found for anchor in anchors}
    weights = names.weight_placements(anchored)
    placements, operands = dict[str, str](), defaultdict[str, dict[int, str]](dict)
    written = set[object]()
    for anchors, _ in found:
        alike = defaultdict[tuple[int | None, str], list[_Name]](list)
        for anchor in anchors:
            for name, position, text in names.entries(anchor, anchored, weights):
                if (name, position) not in written:
                    written.add((name, position))
                    alike[position, text].append(name)
        for (position, text), group in alike.items():
            for key in names.keys(group):
                if position is None:
                    placements[key] = text
                else:
                    operands[key][position] = text
    annotated = AnnotateSharding(mesh, placements, operands=operands)(module)
    return Annotations(mesh, placements, dict(operands), annotated, is_reproduced_by(annotated))


class _Names(Annotator):
    """Collects what the pass will be asked to match, by going over the module as the pass does."""

    def __init__(self, module: IRModule, mesh: DeviceMesh) -> None:
        super().__init__(module, mesh)
        self._functions: dict[Var, str] = {}
        self._weights: dict[tuple[Var, int], Weight] = {}
        self._names = defaultdict[str, set[str]](set)
        self.rewrite_module()

    def annotate(self, var: Var) -> None:
        self._functions[var] = self.function_name
        self._names[self.function_name].add(var.name)

    def annotate_operand(self, operand: Expr, user: Var, position: int) -> Expr:
        if isinstance(operand, Constant) and operand.weight:
            self._weights[user, position] = operand.weight
            self._names[self.function_name].add(operand.weight.name)
        return operand

    def weight_placements(self, anchored: Mapping[Anchor, Placement]) -> dict[_Name, Placement]:
        """For the weights whose constants are all stored alike, which can be annotated by their own names."""
        stored = defaultdict[_Name, set[Placement | None]](set)
        for (user, position), weight in self._weights.items():
            first = next(iter(operand_placements(anchored, user, position)), None)
            own = first and weight.from_constant(first)
            stored[self._functions[user], weight.name].add(
                own if own and weight.to_constant(own) == first else None
            )
        return {name: first for name, (first, *others) in stored.items() if first and not others}

    def entries(
        self, anchor: Anchor, anchored: Mapping[Anchor, Placement], weights: Mapping[_Name, Placement]
    ) -> Iterator[tuple[_Name, int | None, str]]:
        """Each entry is a name, the position of the operand if it is for one, and the placements."""
        var, position, _ = anchor
        function = self._functions[var]
        if position is None:
            yield (function, var.name), None, str(anchored[anchor])
            return
        chain, weight = operand_placements(anchored, var, position), self._weights.get((var, position))
        if weight and (name := (function, weight.name)) in weights:
            yield name, None, str(weights[name])
            del chain[0]
        if chain:
            yield (function, var.name), position, THEN.join(map(str, chain))

    def keys(self, names: Sequence[_Name]) -> Iterator[str]:
        """A key starts with its function's name only if it would match in another function too."""
        for function, group in groupby(sorted(names, key=lambda name: name[0]), lambda name: name[0]):
            elsewhere = {x for other, each in self._names.items() if other != function for x in each}
            for pattern in patterns_for([name for _, name in group], self._names[function]):
                is_shared = ":" in pattern or any(map(NamePattern(pattern).matches, elsewhere))
                yield f"{function}:{pattern}" if is_shared else pattern
