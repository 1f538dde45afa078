"""A recorded value, split by tuple field, by device and by slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import OBJECT, DTensorStructInfo, StructInfo, TupleStructInfo
from workbench.ir.relations import with_sizes
from workbench.runtime.values import is_tensor
from workbench.sharding.layout import Layout


@dataclass(frozen=True, eq=False)
class Part:
    """A value that is not a tuple. `fields` leads to it through tuples."""

    fields: tuple[int, ...]
    value: Any
    """None inside a per-device function, where there are only the devices' values."""
    per_device: Mapping[int, Any]
    spans: Mapping[int, Sequence[range]] = field(default_factory=dict)
    """For a DTensor, the indices that each device holds along each dimension."""

    @property
    def held(self) -> list[Any]:
        """The global value, or else each device's."""
        return list(self.per_device.values()) if self.value is None and self.per_device else [self.value]

    @property
    def tensors(self) -> list[Any]:
        return list(filter(is_tensor, self.held))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor, or of a device's shard. It is empty if the value is no tensor."""
        return tuple(self.tensors[0].shape) if self.tensors else ()

    def sliced(self, index: Sequence[int | None]) -> "Part":
        """The slice at `index` of the first dimensions, where None is all. Devices outside it are dropped."""
        if not index:
            return self
        if len(index) > len(self.shape) or any(
            at is not None and not 0 <= at < size for at, size in zip(index, self.shape, strict=False)
        ):
            raise WorkbenchError(f"a value of shape {self.shape} has no slice {list(index)}")
        wanted = [None if at is None else range(at, at + 1) for at in index]
        wanted += [None] * (len(self.shape) - len(index))
        blocks, spans = {}, {}
        for device, block in self.per_device.items():
            own = self.spans.get(device) or list(map(range, block.shape))
            pairs = list(zip(wanted, own, strict=True))
            if all(at is None or at.start in span for at, span in pairs):
                blocks[device] = _cut(
                    block, [at and range(at.start - s.start, at.stop - s.start) for at, s in pairs]
                )
                spans[device] = [at or span for at, span in pairs]
        value = None if self.value is None else _cut(self.value, wanted)
        return Part(self.fields, value, blocks, spans if self.spans else {})


def parts(
    struct_info: StructInfo, value: Any, blocks: Mapping[int, Any], fields: tuple[int, ...] = ()
) -> Iterator[Part]:
    """The parts of a global `value`, or of the `blocks` of a per-device function."""
    sample = next(iter(blocks.values()), value)
    if type(sample) is tuple:
        types = struct_info.fields if isinstance(struct_info, TupleStructInfo) else [OBJECT] * len(sample)
        for at, each in enumerate(types):
            inner = {device: block[at] for device, block in blocks.items()}
            yield from parts(each, None if value is None else value[at], inner, (*fields, at))
    elif isinstance(struct_info, DTensorStructInfo) and not blocks:
        sized = with_sizes(struct_info, value.shape)
        assert isinstance(sized, DTensorStructInfo)
        spans = {
            shard.device: [range(span.start, span.stop) for span in shard.spans]
            for shard in Layout(sized).shards()
        }
        yield Part(fields, value, {device: _cut(value, held) for device, held in spans.items()}, spans)
    else:
        yield Part(fields, value, blocks)


def first_non_finite_index(array: Any) -> tuple[int, ...] | None:
    """The index of the first NaN, or if there is none, of the first infinity."""
    for is_odd in np.isnan, np.isinf:
        if (found := is_odd(array)).any():
            return tuple(map(int, np.unravel_index(found.argmax(), found.shape)))
    return None


def _cut(array: Any, spans: Sequence[range | None]) -> Any:
    return array[(..., *(slice(None) if span is None else slice(span.start, span.stop) for span in spans))]
