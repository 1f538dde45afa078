"""The ways to train on a number of devices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from numbers import Integral
from typing import NamedTuple, TypeAlias, TypeVar

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh

RECOMPUTATIONS = (None, "selective", "full")
"""From the fastest to the leanest."""
ZERO_STAGES = (0, 1, 2, 3)
_MOST_INTERLEAVE = 8
"""Unless the user asks for more. Little is left of the bubbles by then."""

Counts: TypeAlias = int | Iterable[int] | None
_Choice = TypeVar("_Choice")


class Degrees(NamedTuple):
    """One way to train. The tensor axis has neighbouring devices, and the pipeline's is outermost."""

    data: int
    tensor: int
    pipeline: int
    microbatch: int
    """The samples that one data-parallel replica takes at a time."""
    interleave: int
    recompute: str | None
    zero: int

    @property
    def mesh(self) -> DeviceMesh:
        shape = self.pipeline, self.data, self.tensor
        return DeviceMesh(shape, range(self.pipeline * self.data * self.tensor))

    def stage_mesh(self, stage: int = 0) -> DeviceMesh:
        return _stage_mesh(self.data, self.tensor, stage)

    def microbatches(self, samples: int) -> int:
        return samples // (self.data * self.microbatch)

    def __str__(self) -> str:
        parts = [
            f"data {self.data} x tensor {self.tensor} x pipeline {self.pipeline}",
            f"microbatches of {self.microbatch}",
            *[f"{self.interleave} chunks a stage"] * (self.interleave > 1),
            f"{self.recompute or 'no'} recomputation",
            *[f"ZeRO {self.zero}"] * bool(self.zero),
        ]
        return ", ".join(parts)


@lru_cache(maxsize=256)
def _stage_mesh(data: int, tensor: int, stage: int) -> DeviceMesh:
    return DeviceMesh((data, tensor), range(stage * data * tensor, (stage + 1) * data * tensor))


@dataclass(frozen=True, slots=True)
class Space:
    """The values that the user allows. None leaves a choice to the search."""

    devices: int
    tensor: list[int] | None
    pipeline: list[int] | None
    microbatch: list[int] | None
    interleave: list[int] | None
    recompute: list[str | None]
    zero: list[int]

    def degrees(self, samples: int, layers: int, most_tensor: int) -> list[Degrees]:
        """All that divide the devices, the batch and the layers. It is an error if there are none."""
        tensors = self.tensor or [each for each in _divisors(self.devices) if each <= most_tensor]
        pairs = product(tensors, self.pipeline or _divisors(self.devices))
        meshes = [(self.devices // (t * p), t, p) for t, p in pairs if self.devices % (t * p) == 0]
        if not meshes:
            raise WorkbenchError(f"`tensor` times `pipeline` must divide the {self.devices} devices")
        least_chunks = min(self.interleave or [1])
        if not (meshes := [mesh for mesh in meshes if mesh[2] == 1 or mesh[2] * least_chunks <= layers]):
            raise WorkbenchError(f"the model's {layers} layers are fewer than `pipeline` times `interleave`")
        if not (found := [each for mesh in meshes for each in self._on(*mesh, samples, layers)]):
            replicas = " or ".join(map(str, sorted({data for data, _, _ in meshes})))
            raise WorkbenchError(
                f"the batch of {samples} cannot be divided among {replicas} data-parallel replicas"
                + f", in microbatches of {' or '.join(map(str, self.microbatch or ()))}"
                * bool(self.microbatch)
            )
        return found

    def _on(self, data: int, tensor: int, pipeline: int, samples: int, layers: int) -> Iterator[Degrees]:
        # One replica has nothing to share out, and one stage nothing to interleave.
        stages = self.zero if data > 1 else [0]
        for size in self.microbatch or (2**power for power in range(samples.bit_length())):
            count, left_over = divmod(samples, data * size)
            # As in Megatron, interleaving is offered if the stages divide the microbatches and the layers.
            even = _divisors(layers // pipeline) if count % pipeline == layers % pipeline == 0 else [1]
            offered = self.interleave or [each for each in even if each <= _MOST_INTERLEAVE]
            chunks = [x for x in offered if x * pipeline <= layers] if pipeline > 1 else [1]
            for choice in () if left_over else product(chunks, self.recompute, stages):
                yield Degrees(data, tensor, pipeline, size, *choice)


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def counts(name: str, given: Counts) -> list[int] | None:
    if given is None:
        return None
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values or not all(map(is_count, values)):
        raise WorkbenchError(f"`{name}` must be a positive integer, a list of them or None; not {given!r}")
    return sorted(set(map(int, values)))


def choices(name: str, given: object, known: tuple[_Choice, ...]) -> list[_Choice]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values or any(value not in known for value in values):
        raise WorkbenchError(f"`{name}` must be one of {known}, or a list of them; not {given!r}")
    return [each for each in known if each in values]
