"""What became of a kernel's loops and buffers, in a few words: what a step of a schedule did."""

from collections import Counter
from collections.abc import Iterator

from workbench.ir.kernel import Buffer, For, PrimFunc, statements
from workbench.symbolic import simplify

_MOST_NAMED = 4


def loop_changes(before: PrimFunc, after: PrimFunc) -> str:
    """Such as `i → i_0 (2), i_1 (4)`. Loops are matched by name, and it is empty if they are as they were."""
    old, new = ([x for x in statements(each.body) if isinstance(x, For)] for each in (before, after))
    return "; ".join([*_of_loops(old, new), *_of_buffers(_buffers(before), _buffers(after))])


def _of_loops(old: list[For], new: list[For]) -> Iterator[str]:
    old_sizes, new_sizes = (Counter(map(_sized, loops)) for loops in (old, new))
    gone, made = (
        _listed([*(old_sizes - new_sizes).elements()]),
        _listed([*(new_sizes - old_sizes).elements()]),
    )
    if gone or made:
        yield f"{gone} → {made}" if gone and made else f"adds {made}" if made else f"drops {gone}"
    elif marked := [*(Counter(map(_marked, new)) - Counter(map(_marked, old)))]:
        yield _listed(marked)
    elif moved := [b.var.name for a, b in zip(old, new, strict=True) if a.var.name != b.var.name]:
        yield f"now in the order {_listed(moved)}"


def _of_buffers(old: list[Buffer], new: list[Buffer]) -> Iterator[str]:
    known = {(buffer.name, buffer.scope) for buffer in old}
    if made := [f"{x.name} in {x.scope}" for x in new if (x.name, x.scope) not in known]:
        yield _listed(made)
    elif gone := sorted({buffer.name for buffer in old} - {buffer.name for buffer in new}):
        yield f"drops {_listed(gone)}"


def _buffers(kernel: PrimFunc) -> list[Buffer]:
    defined = (name for statement in statements(kernel.body) for name in statement.definitions)
    return [*kernel.scratch, *(name for name in defined if isinstance(name, Buffer))]


def _sized(loop: For) -> str:
    return f"{loop.var.name} ({simplify(loop.span.stop - loop.span.start)})"


def _marked(loop: For) -> str:
    how = f"bound to {loop.thread}" if loop.thread else "unrolled" if loop.kind == "unroll" else loop.kind
    return f"{loop.var.name} {how}"


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
