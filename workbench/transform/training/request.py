"""Which parameters of a loss function are the batch, which are trained, and which are neither."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import TypeAlias

from workbench.analysis.name_patterns import NamePattern
from workbench.analysis.training import Role
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, Var, tensor_of
from workbench.ir.dtypes import is_float
from workbench.symbolic import Dim
from workbench.transform.autodiff.gradient import name_of

Names: TypeAlias = str | Expr | Iterable[str | Expr]


def roles_of(function: Function, trainable: Names, batch: Names | None) -> dict[str, Role]:
    """By name, in the order of the parameters."""
    params, inputs = function.params, int(function.attrs.get("num_input", 0))
    named = [] if batch is None else _matching(params, params, "batch", batch)
    candidates = [x for x in params[inputs:] if is_float_tensor(x) and x not in named]
    weights = set(_matching(params, candidates, "trainable", trainable))
    if not weights:
        raise WorkbenchError("`trainable` names no parameter")
    for param in params:
        if param in weights and not is_float_tensor(param):
            raise WorkbenchError(
                f"only a float tensor with a shape can be trained, and `{param.name}` is {param.struct_info}"
            )
        if param in named and (param in weights or _samples(param) is None):
            raise WorkbenchError(
                f"`{param.name}` cannot be the batch: it is trained, or it has no first axis"
            )
    if batch is None:
        named = _likely_batch([x for x in params[: inputs or None] if x not in weights])
    return {x.name: "weights" if x in weights else "batch" if x in named else "frozen" for x in params}


def _matching(params: Sequence[Var], candidates: Sequence[Var], keyword: str, given: Names) -> list[Var]:
    """A name picks any parameter, and a pattern picks among the `candidates`."""
    listed = [given] if isinstance(given, str | Expr) or not isinstance(given, Iterable) else list(given)
    by_name, found = {param.name: param for param in params}, set[Var]()
    for each in listed:
        if (key := name_of(each)) is None:
            raise WorkbenchError(f'`{keyword}` lists names or patterns, as in ["w*"]; not {each!r}')
        if key in by_name:
            found.add(by_name[key])
            continue
        pattern = NamePattern(key)
        if not (picked := [x for x in candidates if pattern.matches(x.name)]):
            hints = [f" Did you mean `{name}`?" for name in get_close_matches(key, by_name, 1)]
            if keyword == "trainable":
                hints.append(' Import a model with weights="parameters" to train it.')
            raise WorkbenchError(f"`{keyword}` has {key!r}, which matches no parameter.{''.join(hints[:1])}")
        found.update(picked)
    return [param for param in params if param in found]


def is_float_tensor(param: Var) -> bool:
    tensor = tensor_of(param.struct_info)
    return tensor is not None and tensor.dims is not None and is_float(tensor.dtype or "")


def _samples(param: Var) -> "Dim | None":
    return next(iter(getattr(tensor_of(param.struct_info), "dims", None) or ()), None)


def _likely_batch(inputs: Sequence[Var]) -> list[Var]:
    """The first tensor with a first axis, and those with the same axis that follow it or hold integers."""
    tensors = [x for x in inputs if _samples(x) is not None]
    if not tensors:
        return []
    size = _samples(tensors[0])
    leading = list(takewhile(lambda x: _samples(x) == size, tensors))
    is_symbolic = not isinstance(size, int)
    return [
        x
        for x in tensors
        if x in leading or (_samples(x) == size and (is_symbolic or not is_float_tensor(x)))
    ]
