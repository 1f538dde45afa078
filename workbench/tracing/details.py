"""The differences between two modules, each as data and as a sentence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from workbench.analysis import children, structural_equal
from workbench.analysis.usage import child_scopes
from workbench.ir import (
    Attrs,
    BaseFunc,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    MatchCast,
    Op,
    PrimFunc,
    Tuple,
)
from workbench.tracing.alignment import Alignment
from workbench.tracing.fingerprints import attribute, operator_of

Kind: TypeAlias = Literal[
    "module attribute",
    "global infos",
    "function",
    "kernel",
    "signature",
    "function attribute",
    "result",
    "layout",
    "operator",
    "operands",
    "call attribute",
    "constant",
    "struct info",
]


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Detail:
    """One difference. `before` and `after` are the parts that differ, or None where there is none."""

    kind: Kind
    description: str
    before: Any
    after: Any
    function: str | None = None
    binding: str | None = None

    def __repr__(self) -> str:
        path = ".".join(filter(None, (self.function, self.binding)))
        return f"{path}: {self.description}" if path else self.description


def of_attributes(kind: Kind, before: Attrs, after: Attrs) -> Iterator[Detail]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        title = f"the {kind} `{key}`"
        if key not in after:
            yield Detail(kind, f"{title} was removed", old, None)
        elif key not in before:
            yield Detail(kind, f"{title} was added, as {new!r}", None, new)
        elif attribute(old) != attribute(new):
            yield Detail(kind, f"{title} changed from {old!r} to {new!r}", old, new)


def of_unaligned(old: BaseFunc | None, new: BaseFunc | None) -> Iterator[Detail]:
    """The details of what is not aligned by binding: kernels, and functions that only one side has."""
    if old is None or new is None:
        kind = _kind(old or new)
        yield Detail(kind, f"the {kind} was {'added' if old is None else 'removed'}", old, new)
    elif type(old) is not type(new):
        yield Detail(_kind(new), f"the {_kind(old)} became a {_kind(new)}", old, new)
    else:
        yield from of_attributes("function attribute", old.attrs, new.attrs)
        left, right = (replace(each, attrs=Attrs()) for each in (old, new))  # type: ignore[type-var]
        if not structural_equal(left, right):
            changed = (
                "the kernel's buffers or loops" if _kind(new) == "kernel" else "its symbol or its source"
            )
            yield Detail(_kind(new), f"{changed} changed", old, new)


def _kind(function: BaseFunc | None) -> Kind:
    return "kernel" if isinstance(function, PrimFunc) else "function"


def of_function(alignment: Alignment) -> Iterator[Detail]:
    """The differences between two versions of a function, apart from those in single bindings."""
    old, new = alignment.before, alignment.after
    yield from _of_parameters(alignment)
    if alignment.old.struct_info(old.ret_struct_info) != alignment.new.struct_info(new.ret_struct_info):
        yield _changed("signature", "the result's struct info", old.ret_struct_info, new.ret_struct_info)
    if old.is_pure != new.is_pure:
        yield Detail(
            "signature", f"it became {'pure' if new.is_pure else 'impure'}", old.is_pure, new.is_pure
        )
    yield from of_attributes("function attribute", old.attrs, new.attrs)
    if alignment.old.value(old.body.body) != alignment.new.value(new.body.body):
        yield _changed("result", "what it returns", old.body.body, new.body.body)
    yield from _of_layout(alignment)


def _of_parameters(alignment: Alignment) -> Iterator[Detail]:
    old, new = alignment.before.params, alignment.after.params
    earlier = {param: found for param in new if (found := alignment.new.variables.get(param)) is not None}
    kept = set(earlier.values())
    for param in old:
        if param not in kept:
            yield Detail("signature", f"the parameter `{param.name}` was removed", param, None)
    for param in new:
        if param not in earlier:
            yield Detail("signature", f"the parameter `{param.name}` was added", None, param)
            continue
        was = earlier[param].struct_info
        if alignment.old.struct_info(was) != alignment.new.struct_info(param.struct_info):
            yield _changed("signature", f"the parameter `{param.name}`", was, param.struct_info)
    if list(earlier.values()) != [param for param in old if param in kept]:
        yield Detail("signature", "the parameters are in another order", old, new)


def _of_layout(alignment: Alignment) -> Iterator[Detail]:
    earlier, old, new = alignment.earlier, alignment.before, alignment.after
    kept = [binding for binding in alignment.new_sites if binding in earlier]
    if [earlier[b] for b in kept] != [b for b in alignment.old_sites if b not in alignment.unpaired]:
        yield Detail("layout", "the bindings are in another order", old, new)
    sites = ((alignment.old_sites[earlier[b]], alignment.new_sites[b]) for b in kept)
    if any(was != (now.owner and earlier.get(now.owner), now.arm, now.role) for was, now in sites):
        yield Detail("layout", "bindings moved between blocks, or into or out of a block's outputs", old, new)


def of_binding(alignment: Alignment, new: Binding) -> Iterator[Detail]:
    old = alignment.earlier[new]
    left, right = old.value, new.value
    if operator_of(old) != operator_of(new) or type(old) is not type(new):
        yield Detail("operator", f"{_title(old)} became {_title(new)}", left, right)
    elif child_scopes(left):
        if alignment.old.binding(old) != alignment.new.binding(new):
            yield Detail("operands", f"the head or the result of {_title(new)} changed", left, right)
    else:
        if isinstance(left, Call) and isinstance(right, Call):
            yield from of_attributes("call attribute", left.attrs, right.attrs)
        yield from _of_operands(alignment, left, right)
    was, now = old.var.struct_info, new.var.struct_info
    if alignment.old.struct_info(was) != alignment.new.struct_info(now):
        yield _changed("struct info", "its struct info", was, now)


def _of_operands(alignment: Alignment, old: Expr, new: Expr) -> Iterator[Detail]:
    if alignment.old.value(old) == alignment.new.value(new):
        return
    if isinstance(old, Constant) and isinstance(new, Constant) and old.digest != new.digest:
        yield Detail("constant", _of_data(old, new), old, new)
    elif (
        type(old) is type(new) and isinstance(old, Call | Tuple) and len(children(old)) == len(children(new))
    ):
        for operands in zip(children(old), children(new), strict=True):
            yield from _of_operands(alignment, *operands)
    else:
        yield _changed("operands", "an operand", old, new)


def _of_data(old: Constant, new: Constant) -> str:
    if old.data.shape != new.data.shape or old.data.dtype != new.data.dtype:
        return f"a constant changed from {old.struct_info} to {new.struct_info}"
    if old.data.size == 1:
        return f"a constant changed from {old.data.item()} to {new.data.item()}"
    # By bytes, so that NaN is NaN.
    left, right = (each.data.flatten().view(f"V{each.data.itemsize}") for each in (old, new))
    return f"{(left != right).sum()} of a constant's {old.data.size} elements changed"


def _changed(kind: Kind, title: str, old: Any, new: Any) -> Detail:
    was, now = (repr(part) for part in (old, new))
    change = f"is another `{now}`" if was == now else f"changed from {was} to {now}"
    return Detail(kind, f"{title} {change}", old, new)


def _title(binding: Binding) -> str:
    value = binding.value
    if isinstance(binding, MatchCast):
        return "R.match_cast"
    if isinstance(value, Call):
        return repr(value.op) if isinstance(value.op, Op) else f"a call of {value.op!r}"
    if child_scopes(value):
        return "a local function" if isinstance(value, Function) else "an `if`"
    return "a constant" if isinstance(value, Constant) else f"`{value!r}`"
