"""An XLA program that writes its results over the arguments that are donated to it.

JAX gives each result the first donated argument of its shape and dtype, whatever it is computed from. If new
keys got the memory of old values, XLA would copy both caches. So results are paired by dataflow here.

A check that fails is only reported when the program has run, and by then the donated arrays are gone. So the
checks that take little work, such as that a position is within a cache, run first in a program of their own.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.sharding import Sharding

from workbench.ir import StructInfo
from workbench.runtime.device_spec import DeviceSpec
from workbench.runtime.devices import Devices
from workbench.runtime.executable import Executable
from workbench.runtime.transfers import fetched
from workbench.runtime.values import map_typed

_Fact = TypeVar("_Fact")
_CALLS = frozenset(("jit", "shard_map", "custom_jvp_call", "custom_vjp_call"))
_COSTLY = frozenset(("dot_general", "conv_general_dilated", "scan", "while", "cond"))
_ALL = -1
"""In place of the bits of the arguments that a value is computed from, if that is costly."""
_NEAREST = 4
"""How many donated arguments each value is traced back to. A weight's update starts from three."""


class InPlaceProgram:
    """`function` returns its results and a list of checks. `donated` counts the leaves of its arguments."""

    def __init__(
        self,
        function: Callable[..., tuple[Any, list[Any]]],
        args: Sequence[Any],
        donated: Collection[int],
        shardings_of: Callable[[Any], Sequence[Sharding | None]],
    ) -> None:
        """`args` are abstract. `shardings_of` takes abstract results, and gives each leaf's sharding."""
        self._arguments, tree = jax.tree.flatten(tuple(args))
        self._traced = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
        traced = self._traced.trace(*self._arguments)
        results, self._result_tree = jax.tree.flatten(traced.out_info[0])
        self._jaxpr, self._result_count = traced.jaxpr.jaxpr, len(results)
        offered = {at: _kind(self._arguments[at], self._arguments[at].sharding) for at in sorted(donated)}
        wanted = list(map(_kind, results, shardings_of(traced.out_info[0])))
        self.pairs = _paired(offered, wanted, self._sources(donated))
        """For each argument that is overwritten, the result that takes its memory. In order."""
        paired = dict.fromkeys(self.pairs.values())
        self._order = [*paired, *(at for at in range(len(results)) if at not in paired)]

    def lower(self) -> jax.stages.Lowered:
        """It takes the leaves of the arguments. `results` puts together what it returns."""

        def in_place(*leaves: Any) -> tuple[list[Any], Any]:
            results, checks = self._traced(*leaves)
            flat = jax.tree.leaves(results)
            return [flat[at] for at in self._order], jnp.stack(checks) if checks else None

        shardings = [self._arguments[at].sharding for at in self.pairs]
        shardings += [None] * (self._result_count - len(shardings))
        options: dict[str, Any] = {"donate_argnums": tuple(self.pairs), "out_shardings": (shardings, None)}
        return jax.jit(in_place, keep_unused=True, **options).lower(*self._arguments)

    def lower_early_checks(self) -> tuple[jax.stages.Lowered, list[int]] | None:
        """A program that says of each check whether it holds, and takes the costly ones to, and the positions
        of the arguments that it reads. None if all checks are costly."""

        def follow(equation: Any, operands: Sequence[int]) -> list[int]:
            reads = _ALL if equation.primitive.name in _COSTLY else reduce(or_, operands, 0)
            return [reads] * len(equation.outvars)

        bits = [1 << at for at in range(len(self._arguments))]
        reads = _propagated(self._jaxpr, bits, 0, follow)[self._result_count :]
        if not (early := [each for each in reads if each != _ALL]):
            return None
        read = reduce(or_, early)
        positions = [at for at, bit in enumerate(bits) if read & bit]

        def early_checks(*given: Any) -> Any:
            known = dict(zip(positions, given, strict=True))
            unread = cache(lambda shape, dtype: jnp.zeros(shape, dtype))
            leaves = (
                known[at] if at in known else unread(x.shape, x.dtype) for at, x in enumerate(self._arguments)
            )
            checks = zip(self._traced(*leaves)[1], reads, strict=True)
            return jnp.stack([True if each == _ALL else holds for holds, each in checks])

        return jax.jit(early_checks).lower(*(self._arguments[at] for at in positions)), positions

    def results(self) -> Callable[[Sequence[Any]], Any]:
        """A function from the program's list of results to their tree. It does not keep the trace alive."""
        positions, tree = np.argsort(self._order).tolist(), self._result_tree
        return lambda flat: jax.tree.unflatten(tree, [flat[at] for at in positions])

    def _sources(self, donated: Collection[int]) -> list[Mapping[int, int]]:
        """For each result, its distance from donated arguments, along steps that keep the size."""

        def follow(equation: Any, operands: Sequence[Mapping[int, int]]) -> list[Mapping[int, int]]:
            sized = [(_size(var), each) for var, each in zip(equation.invars, operands, strict=True) if each]
            found = []
            for size in map(_size, equation.outvars):
                ways = sorted((n + 1, at) for own, each in sized if own == size for at, n in each.items())
                found.append({at: steps for steps, at in reversed(ways[:_NEAREST])})
            return list(found)

        starts: list[Mapping[int, int]] = [
            {at: 0} if at in donated else {} for at in range(len(self._arguments))
        ]
        return _propagated(self._jaxpr, starts, {}, follow)[: self._result_count]


class InPlaceExecutable(Executable):
    """Called as the plain executable is. If an early check fails, it returns no results and loses nothing."""

    def __init__(self, program: InPlaceProgram, *, is_multi_device: bool) -> None:
        super().__init__(program.lower(), is_multi_device=is_multi_device)
        early = program.lower_early_checks() if program.pairs else None
        self._early_checks = early and Executable(early[0], is_multi_device=is_multi_device)
        self._checked = early[1] if early else []
        self._results = program.results()

    @property
    def has_failed(self) -> bool:
        return super().has_failed or bool(self._early_checks and self._early_checks.has_failed)

    def wait(self) -> None:
        super().wait()
        if self._early_checks:
            self._early_checks.wait()

    def __call__(self, *args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        held = self._early_checks and self._early_checks(*(leaves[at] for at in self._checked))
        if held is not None and not np.asarray(fetched(held)).all():
            return None, held
        results, checks = super().__call__(*leaves)
        return self._results(results), checks


def result_shardings(
    devices: Devices, device: DeviceSpec, struct_info: StructInfo, results: Any
) -> list[Sharding | None]:
    """For each leaf of the abstract `results` of a program on `device`, as far as `struct_info` says."""
    known: dict[int, Sharding] = {}

    def note(leaf: StructInfo, array: Any) -> None:
        known[id(array)] = devices.sharding_for(leaf, array.shape, device)

    map_typed(struct_info, results, note)
    return [known.get(id(leaf)) for leaf in jax.tree.leaves(results)]


def _kind(array: Any, sharding: Sharding | None) -> Hashable:
    """Arrays of one kind have the same block on each device."""
    return array.shape, array.dtype, sharding


def _size(var: Any) -> int:
    return math.prod(getattr(var.aval, "shape", ()))


def _paired(
    offered: Mapping[int, Hashable], wanted: Sequence[Hashable], sources: Sequence[Mapping[int, int]]
) -> dict[int, int]:
    """Nearest first, and then in order."""
    pairs: dict[int, int] = {}
    unpaired = dict.fromkeys(range(len(wanted)))
    for _, result, argument in sorted(
        (n, to, at) for to, each in enumerate(sources) for at, n in each.items()
    ):
        if argument not in pairs and result in unpaired and offered[argument] == wanted[result]:
            pairs[argument] = result
            del unpaired[result]
    left: dict[Hashable, deque[int]] = defaultdict(deque)
    for result in unpaired:
        left[wanted[result]].append(result)
    pairs |= {at: left[kind].popleft() for at, kind in offered.items() if at not in pairs and left[kind]}
    return dict(sorted(pairs.items()))


def _propagated(
    jaxpr: Any, given: Sequence[_Fact], default: _Fact, follow: Callable[[Any, Sequence[_Fact]], list[_Fact]]
) -> list[_Fact]:
    """A fact about each result of a jaxpr, from those about its arguments. Calls are entered."""
    facts = dict(zip(jaxpr.invars, given, strict=True))

    def of(atoms: Sequence[Any]) -> list[_Fact]:
        return [default if isinstance(atom, Literal) else facts.get(atom, default) for atom in atoms]

    for equation in jaxpr.eqns:
        callee = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
        if equation.primitive.name in _CALLS:
            results = _propagated(getattr(callee, "jaxpr", callee), of(equation.invars), default, follow)
        else:
            results = follow(equation, of(equation.invars))
        facts.update(zip(equation.outvars, results, strict=True))
    return of(jaxpr.outvars)
