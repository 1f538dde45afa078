"""Reading a differentiated function or a training step: the phase of a binding, and the role of a parameter.

`Gradient` says in each binding's origin which phase it is in and which forward binding it serves. Text has no
origins, so the names say it too: `y_adjoint` is the gradient of `y`, and `y_recomputed` its second copy.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

from workbench.analysis.usage import uses
from workbench.ir import Binding, Function, Origin, Var

PhaseKind: TypeAlias = Literal["forward", "recomputed", "backward"]
Role: TypeAlias = Literal["batch", "weights", "frozen", "state"]

GRADIENT = "Gradient"
ADJOINT, RECOMPUTED = "_adjoint", "_recomputed"
FORWARD_CALL, BACKWARD_CALL = "_forward", "_backward"
"""The endings of names. The last two are for the parts of a function, and for their calls."""
PARAMETER_ROLES = "parameter_roles"
"""The attribute of a step that gives, for each role, the positions of its parameters."""
NUM_GRADIENTS = "num_gradients"
"""The attribute of a microbatch's function that says how many gradients follow the loss in its results."""
OPTIMIZER = "optimizer"
"""The attribute that marks the function which updates a weight."""

_REASONS: dict[PhaseKind, str | None] = {
    "forward": None,
    "recomputed": "recomputed for the backward pass",
    "backward": "in the backward pass",
}
_KINDS = {reason: kind for kind, reason in _REASONS.items()}
_DERIVED_NAME = re.compile(rf"(.+)({ADJOINT}|{RECOMPUTED})(_\d+)?")


class Phase(NamedTuple):
    kind: PhaseKind
    forward: Binding
    """The binding of the forward pass that it is, repeats or differentiates."""


def origin_in(kind: PhaseKind, forward: Origin) -> Origin:
    """The origin of a binding that `Gradient` makes for a forward binding."""
    continues = () if kind == "backward" else (forward,)
    return Origin(forward.location, GRADIENT, (forward,), continues, _REASONS[kind])


def phase_of(origin: Origin) -> PhaseKind:
    """Which phase a binding is in, whatever passes have rewritten it since."""
    made = _made_by_gradient(origin)
    return _KINDS.get(made.reason, "forward") if made else "forward"


def _made_by_gradient(origin: Origin) -> Origin | None:
    """The binding's own history counts before that of what was merged into it, such as an annotation."""
    own = origin
    while own.pass_name != GRADIENT and own.parents:
        own = own.parents[0]
    return next((each for each in chain([own], origin.lineage()) if each.pass_name == GRADIENT), None)


def primal_name(name: str) -> str:
    """`y` for the name of its gradient or of its second copy. Any other name stays as it is."""
    return match[1] if (match := _DERIVED_NAME.fullmatch(name)) else name


def phases(function: Function) -> dict[Binding, Phase]:
    """The phase of each binding of a function's body, in order."""
    bindings = function.body.bindings
    made = [_made_by_gradient(binding.origin) for binding in bindings]
    if not any(made):
        return _phases_by_name(bindings)
    found: dict[Binding, Phase] = {}
    forward: dict[Origin, Binding] = {}
    last = Phase("forward", bindings[0])
    for binding, origin in zip(bindings, made, strict=True):
        kind = phase_of(origin) if origin else last.kind
        if kind == "forward":
            last = Phase(kind, binding)
            # Of a binding and the helpers that a later pass put around it, the binding counts.
            if origin and (origin not in forward or binding.origin.continues):
                forward[origin] = binding
        else:
            served = (forward[each] for each in (origin.lineage() if origin else ()) if each in forward)
            last = Phase(kind, next(served, last.forward))
        found[binding] = last
    return found


def _phases_by_name(bindings: Sequence[Binding]) -> dict[Binding, Phase]:
    """The backward pass visits the forward bindings in reverse, and reaches `y` when it reads `y_adjoint`."""
    start = next((at for at, each in enumerate(bindings) if each.var.name.endswith(ADJOINT)), len(bindings))
    if not start:
        start = len(bindings)
    positions = {binding.var.name: at for at, binding in enumerate(bindings[:start])}
    owners: dict[Binding, int] = {}
    reached = start - 1
    for binding in bindings[start:]:
        read = (use.name for use in uses(binding) if isinstance(use, Var) and ADJOINT in use.name)
        if found := [positions[name] for name in map(primal_name, read) if name in positions]:
            owners[binding] = reached = min(reached, *found)
    # What reads no gradient prepares for a later binding, or else finishes the work of an earlier one.
    varies, first_users = {bindings[start].var} if start < len(bindings) else set(), dict[object, int]()
    reached = start - 1
    for binding in bindings[start:]:
        if binding.var in varies or not varies.isdisjoint(uses(binding)):
            varies.add(binding.var)
            reached = owners.setdefault(binding, reached)
    result = {binding: Phase("forward", binding) for binding in bindings}
    for binding in reversed(bindings[start:]):
        owner, name = owners.get(binding, first_users.get(binding.var, reached)), binding.var.name
        first_users.update(dict.fromkeys(uses(binding), owner))
        if RECOMPUTED in name and ADJOINT not in name:
            result[binding] = Phase("recomputed", bindings[positions.get(primal_name(name), owner)])
        else:
            result[binding] = Phase("backward", bindings[owner])
    return result


def roles_attribute(roles: Iterable[Role], first: int = 0) -> dict[str, list[int]]:
    """For a function whose parameters have these roles, from the position `first` on."""
    positions: dict[str, list[int]] = {}
    for position, role in enumerate(roles, first):
        positions.setdefault(role, []).append(position)
    return positions


def parameter_roles(function: Function) -> dict[Var, Role]:
    """The role of each parameter of a training step, or of its microbatch. Other functions have none."""
    listed = function.attrs.get(PARAMETER_ROLES, {})
    roles = {int(position): role for role, positions in listed.items() for position in positions}
    return {param: roles[position] for position, param in enumerate(function.params) if position in roles}


def source_names(function: Function) -> Callable[[str], str]:
    """Gives `w` for the names of what is derived from it, such as `w_adjoint`, `w_exp_avg` and `new_w`."""
    given = {param.name for param, role in parameter_roles(function).items() if role != "state"}
    state = {param.name for param in parameter_roles(function)} - given

    def source(name: str) -> str:
        rest = name.partition("_")[2]
        if name not in given and name not in state and (rest in given or rest in state):
            name = rest
        stem = name
        while name in state and stem and stem not in given:
            stem = stem.rpartition("_")[0]
        return primal_name(stem or name)

    return source


def gradient_results(function: Function) -> range:
    """The positions of the gradients among the results of a microbatch's function."""
    return range(1, 1 + int(function.attrs.get(NUM_GRADIENTS, 0)))
