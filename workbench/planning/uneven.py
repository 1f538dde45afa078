"""Parameters and results that do not split evenly. A JAX array cannot, so `wb.compile` holds them whole."""

from collections.abc import Iterator
from functools import lru_cache

from workbench.ir import DTensorStructInfo, Function, StructInfo, leaves
from workbench.planning.sizes import bytes_of
from workbench.planning.steps import Gap
from workbench.planning.text import in_bytes
from workbench.sharding.layout import even_placement


def held_whole(function: Function) -> dict[str, int]:
    """The bytes that a device holds beyond its share, for each such parameter and for the result."""
    types = {param.name: param.struct_info for param in function.params}
    extras = {
        name: sum(map(_extra_bytes, leaves(struct_info)))
        for name, struct_info in (types | {"the result": function.ret_struct_info}).items()
    }
    return {name: extra for name, extra in extras.items() if extra > 0}


def uneven_gaps(name: str, function: Function) -> Iterator[Gap]:
    for binding, extra in held_whole(function).items():
        reason = f"it does not split evenly, so on JAX it is gathered, and takes {in_bytes(extra)} more"
        yield Gap(name, binding, None, reason)


@lru_cache(maxsize=1024)  # layers repeat
def _extra_bytes(leaf: StructInfo) -> int:
    if not isinstance(leaf, DTensorStructInfo):
        return 0
    shape = [size for size in leaf.tensor_sinfo.dims or () if isinstance(size, int)]
    if len(shape) != leaf.ndim:
        return 0
    even = DTensorStructInfo(leaf.tensor_sinfo, leaf.mesh, even_placement(leaf, shape))
    whole, share = bytes_of(even), bytes_of(leaf)
    return whole - share if isinstance(whole, int) and isinstance(share, int) else 0
