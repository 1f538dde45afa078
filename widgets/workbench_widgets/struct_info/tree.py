"""A struct info as a tree, with a picture and the facts of each tensor at its leaves."""

import itertools
from collections.abc import Iterator

from workbench.ir import (
    DeviceMesh,
    DTensorStructInfo,
    FuncStructInfo,
    InfoRef,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TupleStructInfo,
    VDevice,
    leaves,
    tensor_of,
)
from workbench.ir.relations import block_type, sizes_of
from workbench.planning.trials import whole_bytes
from workbench.symbolic import product
from workbench_widgets.devices import chip, chips
from workbench_widgets.figures import note
from workbench_widgets.layout_text import bytes_text
from workbench_widgets.markup import (
    MONOSPACE,
    MUTED,
    RULE,
    Html,
    bold,
    counted,
    div,
    joined,
    muted,
    span,
)
from workbench_widgets.struct_info.boxes import Extent, box

MAX_NODES = 200
_BESIDE = "display:flex;flex-wrap:wrap;align-items:center"


def kind_of(struct_info: StructInfo) -> str:
    kind = type(struct_info).__name__.removesuffix("StructInfo")
    return "Function" if kind == "Func" else kind


def headline(struct_info: StructInfo) -> str:
    match struct_info:
        case TupleStructInfo():
            has_tensors = any(map(tensor_of, leaves(struct_info)))
            size = f", {bytes_text(whole_bytes(struct_info))}" * has_tensors
            return counted(len(struct_info.fields), "field") + size
        case FuncStructInfo(params=params):
            takes = "any arguments" if params is None else counted(len(params), "parameter")
            return f"{takes}, {'pure' if struct_info.purity else 'impure'}"
    return repr(struct_info)


def tree(stated: StructInfo, tried: StructInfo) -> Html:
    """`tried` is `stated` with values for some of its symbols."""
    budget = itertools.count()

    def branches(stated: StructInfo, tried: StructInfo) -> Iterator[Html]:
        children = _children(tried)
        for done, ((label, child), (_, sized)) in enumerate(zip(_children(stated), children, strict=True)):
            if next(budget) >= MAX_NODES:
                yield note(f"… and {len(children) - done:,} more")
                return
            twig = div(style=f"flex:none;width:10px;margin-right:4px;border-top:{RULE}")
            name = div(label, style=f"min-width:8ch;margin-right:8px;{MONOSPACE};{MUTED}")
            row = div(twig, name, _node(child, sized), style="display:flex;align-items:center;padding:3px 0")
            below = div(*branches(child, sized), style="margin-left:22px")
            yield div(row, below, class_="wb-branch", style=f"border-left:{RULE}")

    if isinstance(stated, TupleStructInfo | FuncStructInfo):
        body = joined(*branches(stated, tried)) or note("The empty tuple, which stands for no value.")
    else:
        body = _leaf(stated, tried)
    return div(body, style="margin-top:8px;max-height:42em;overflow:auto")


def _children(struct_info: StructInfo) -> list[tuple[str, StructInfo]]:
    if isinstance(struct_info, FuncStructInfo):
        params = ((f"param {index}", param) for index, param in enumerate(struct_info.params or ()))
        return [*params, ("returns", struct_info.ret)]
    fields = struct_info.fields if isinstance(struct_info, TupleStructInfo) else ()
    return [(f"[{index}]", field) for index, field in enumerate(fields)]


def _node(stated: StructInfo, tried: StructInfo) -> Html:
    """One line of a tree."""
    kind = bold(kind_of(stated), style="margin-right:12px")
    if isinstance(stated, TupleStructInfo | FuncStructInfo):
        return div(kind, muted(headline(tried)))
    facts = (
        span(muted(f"{name} "), span(fact, style=MONOSPACE), style="margin-right:12px")
        for name, fact in _facts(stated, tried)
        if name != "elements" and (name, fact) != _device(None)
    )
    picture = div(_picture(stated, tried, is_small=True), style="min-width:110px;margin-right:10px")
    words = div(kind, *facts, style=f"{_BESIDE};flex:1 1 240px")
    return div(picture, words, style=f"{_BESIDE};flex:1 1 0")


def _leaf(stated: StructInfo, tried: StructInfo) -> Html:
    """A struct info that is the whole view."""
    cells = (
        cell
        for name, fact in _facts(stated, tried)
        for cell in (div(name, style=f"margin-right:12px;{MUTED}"), div(fact, style=MONOSPACE))
    )
    facts = div(*cells, style="display:grid;grid-template-columns:auto auto;align-items:baseline")
    picture = _picture(stated, tried, is_small=False)
    return div(picture and div(picture, style="margin:0 28px 4px 0"), facts, style=_BESIDE)


def _picture(stated: StructInfo, tried: StructInfo, *, is_small: bool) -> Html:
    tensor = tensor_of(stated)
    return box(_extents(stated, tried), is_small=is_small) if tensor and tensor.ndim >= 0 else Html()


def _extents(stated: StructInfo, tried: StructInfo) -> list[Extent]:
    sizes = sizes_of(stated)
    if sizes is None:
        return [Extent(None, None)] * getattr(stated, "ndim", 0)
    return list(map(Extent, sizes, sizes_of(tried) or ()))


def _facts(stated: StructInfo, tried: StructInfo) -> Iterator[tuple[str, str]]:
    labels = [extent.label for extent in _extents(stated, tried)]
    if isinstance(tried, PrimStructInfo):
        yield "dtype", tried.dtype
        yield from (("value", label) for label in labels)
    elif isinstance(tried, ShapeStructInfo):
        listed = joined("(", *[part for label in labels for part in (", ", label)][1:], ")")
        yield "values", "of unknown rank" if tried.ndim < 0 else listed
    elif tensor := tensor_of(tried):
        if tensor.dims is not None:
            count = product(tensor.dims)
            yield "elements", f"{count:,}" if isinstance(count, int) else str(count)
        elif tensor.shape is not None:
            yield "shape", f"held by {getattr(tensor.shape, 'name', 'a variable')}"
        elif tensor.ndim < 0:
            yield "rank", "unknown"
        yield "dtype", tensor.dtype or "unknown"
        yield "size", bytes_text(whole_bytes(tensor))
        yield from (_mesh_facts(tried) if isinstance(tried, DTensorStructInfo) else [_device(tensor.vdevice)])
    else:
        yield "holds", "any value"


def _mesh_facts(tensor: DTensorStructInfo) -> Iterator[tuple[str, str]]:
    mesh = tensor.device_mesh
    if isinstance(mesh, DeviceMesh):
        yield "per device", bytes_text(whole_bytes(block_type(tensor)))
        yield "mesh", joined(f"{mesh.shape} ", chips(mesh.device_ids))
    else:
        yield "mesh", mesh.text
    yield "placement", str(tensor.placement)


def _device(vdevice: VDevice | InfoRef | None) -> tuple[str, str]:
    if not isinstance(vdevice, VDevice):
        return "device", vdevice.text if vdevice else "default"
    return "device", joined(f"{vdevice.target.kind} ", chip(vdevice.vdevice_id), f" {vdevice.memory_scope}")
