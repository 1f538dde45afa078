"""A layout in words and figures."""

from collections.abc import Iterable, Sequence

from workbench.planning.steps import Collective
from workbench.planning.text import in_bytes
from workbench.sharding.layout import Layout, Shard, Split
from workbench.symbolic import Dim, Symbol, simplify
from workbench_widgets.markup import counted


def span_text(split: Split, block: int) -> str:
    """A block as a Python slice. Slices stop at the end by themselves, which spares the reader a `min`."""
    if not _is_rounded(split):
        span = split.span(block)
        return f"{span.start}:{span.stop}"
    start, stop = (simplify(_block_size(split) * index) for index in (block, block + 1))
    return f"{start}:{split.size if block + 1 == split.blocks else stop}"


def slice_text(layout: Layout, shard: Shard) -> str:
    spans = (
        span_text(split, block) if split.blocks > 1 else ":"
        for split, block in zip(layout.splits, shard.block, strict=True)
    )
    return f"[{', '.join(spans) or '...'}]"


def shard_size_text(layout: Layout, shard: Shard) -> tuple[str, str]:
    """A shard's shape and bytes. Where those depend on how a symbol divides, their upper bounds."""
    shape = [
        _block_size(split) if _is_rounded(split) else size
        for split, size in zip(layout.splits, shard.shape, strict=True)
    ]
    bound = "≤ " * any(map(_is_rounded, layout.splits))
    return bound + shape_text(layout, shape), bound + bytes_text(layout.nbytes(shape))


def shape_text(layout: Layout, shape: Sequence[Dim]) -> str:
    if layout.tensor.ndim < 0:
        return "unknown shape"
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def bytes_text(count: "Dim | None") -> str:
    return "? B" if count is None else in_bytes(count)


def placement_text(layout: Layout) -> str:
    """What each mesh axis does to the tensor."""
    sentences = [
        f"Dim {dim} is cut into {counted(split.blocks, 'block')} along {axes_text(split.axes)}"
        + f", of at most {_block_size(split)} each" * (not split.is_even)
        for dim, split in enumerate(layout.splits)
        if split.axes
    ]
    if not sentences:
        return "Every device holds the whole tensor."
    if layout.replicas > 1:
        sentences.append(f"Each block has {layout.replicas:,} copies, along {axes_text(layout.replica_axes)}")
    return " ".join(f"{sentence}." for sentence in sentences)


def axes_text(axes: Iterable[int]) -> str:
    *others, last = map(str, axes)
    return f"mesh axes {', '.join(others)} and {last}" if others else f"mesh axis {last}"


def route_text(collective: Collective) -> str:
    return f"along {axes_text(collective.mesh_axes)}" if collective.mesh_axes else "between meshes"


def _is_rounded(split: Split) -> bool:
    return not isinstance(split.size, int) and not split.is_even


def _block_size(split: Split) -> Dim:
    if not _is_rounded(split):
        return split.block_size
    size = split.size if isinstance(split.size, Symbol) else f"({split.size})"
    return Symbol.named(f"ceil({size}/{split.blocks})")
