"""From what the user gives to a functional graph of the operators that have converters."""

import copy
import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.nn.parameter import is_lazy

from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import as_path, opened
from workbench.frontends.common.names import identifier
from workbench.frontends.torch import families  # noqa: F401 (declares the converters)
from workbench.frontends.torch.assumptions import Assumptions, recorded_assumptions
from workbench.frontends.torch.converters import converts
from workbench.frontends.torch.flat_model import PREFIX, FlatModel
from workbench.frontends.torch.guards import ASSUMED_MINIMUM
from workbench.frontends.torch.hugging_face import add_token_count, computed_buffers, is_cache, require_whole
from workbench.frontends.torch.origins import location_of, raised_at
from workbench.frontends.torch.trees import dynamic_axes, is_array, leaves, spelled, with_leaves
from workbench.frontends.torch.weights import weights_of

_LINES_QUOTED = 12
_FLAT_INPUT = re.compile(r"\w+\['inputs'\]\['(\w+)'\]")
"""How PyTorch's messages write an input of `FlatModel`."""


@dataclass(frozen=True, slots=True)
class Program:
    exported: ExportedProgram
    weights: Mapping[str, torch.Tensor]
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    """These are known only if the model was exported here."""
    replaced: Sequence[str] = ()
    """The inputs and buffers that the model assigns to. Their new values are the graph's last outputs."""
    prefix: str = ""
    """What the export put before the path of each module and weight."""
    assumptions: Assumptions = field(default_factory=dict)


def program_of(source: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Program:
    if isinstance(model := loaded(source), torch.nn.Module):
        return _exported(model, args, kwargs, dynamic_shapes)
    if not (isinstance(args, tuple) and not args) or kwargs or dynamic_shapes is not None:
        raise WorkbenchError("an exported program has its inputs and their shapes already, so give it alone")
    return Program(_decomposed(model), weights_of(model))


def loaded(source: Any) -> torch.nn.Module | ExportedProgram:
    if isinstance(source, torch.jit.ScriptModule):
        raise UnsupportedError("TorchScript cannot be exported. Give the module that it was made from.")
    if isinstance(source, torch._dynamo.OptimizedModule):
        return loaded(source._orig_mod)
    if isinstance(source, torch.nn.Module) and any(map(is_lazy, (*source.parameters(), *source.buffers()))):
        raise WorkbenchError("the model has a lazy module that has no weights yet. Call it once first.")
    if isinstance(source, torch.nn.Module | ExportedProgram):
        return source
    if not isinstance(source, str | os.PathLike):
        raise WorkbenchError(
            "expected a torch.nn.Module, an ExportedProgram or the path of a .pt2 file, "
            f"not {type(source).__name__}"
        )
    with opened(path := as_path(source)) as file:
        check_format(path, file, "zip")
        with _explained(f"cannot read {path} as a file that torch.export.save wrote"):
            return _with_examples(torch.export.load(file))


def _with_examples(exported: ExportedProgram) -> ExportedProgram:
    """A file has its guards as text. Decomposing runs them again, but only if there are example inputs."""
    if exported.example_inputs is None:
        specs, nodes = exported.graph_signature.input_specs, exported.graph.find_nodes(op="placeholder")
        inputs = [
            x.meta["val"] for x, spec in zip(nodes, specs, strict=True) if spec.kind is InputKind.USER_INPUT
        ]
        exported.example_inputs = exported.call_spec.in_spec.unflatten(inputs)
    return exported


def _exported(model: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, spec: Any) -> Program:
    args = (args,) if is_array(args) else args
    if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping | None):
        raise WorkbenchError("give the example inputs as a tuple `args`, and a dictionary `kwargs`")
    arguments = _by_name(model, args, kwargs or {})
    for cache in filter(is_cache, arguments.values()):
        require_whole(cache)
    mode = FakeTensorMode()
    model = _off_meta(model, mode)
    axes, names, paths, inputs = dict(dynamic_axes(arguments, spec)), NameSupply(), {}, {}
    # A copy, so that the user's caches stay as they are. A cache notes its device, and meta is traced as CPU.
    on_meta = (
        x.path for x in leaves(arguments) if isinstance(x.value, torch.device) and x.value.type == "meta"
    )
    arguments = with_leaves(arguments, dict.fromkeys(on_meta, torch.device("cpu")))
    for cache in filter(is_cache, arguments.values()):
        add_token_count(cache)
    for path, value, _ in leaves(arguments):
        if is_array(value) or axes.get(path) is not None:
            paths[name := names.take(identifier(spelled(path)))] = path
            inputs[name] = _example(value, axes.get(path), mode)
    flat = FlatModel(model, arguments, len(args), paths)
    shapes = {name: axes.get(path) for name, path in paths.items()}
    advice = " It is in training mode: call model.eval() if you mean inference." * model.training
    failure = f"torch.export cannot trace {type(model).__name__}"
    with _explained(failure, advice), torch.no_grad(), recorded_assumptions() as assumptions:
        exported = torch.export.export(
            flat,
            (inputs,),
            dynamic_shapes=(shapes,),
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    _unregister_constants(exported)
    outputs, replaced = (part.context for part in exported.call_spec.out_spec.children())
    return Program(
        _decomposed(exported), weights_of(model), list(inputs), outputs, replaced, PREFIX, assumptions
    )


def _by_name(model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise WorkbenchError(
            f"the example inputs do not fit {type(model).__name__}.forward: {error}"
        ) from None
    named: dict[str, Any] = {}
    for name, value in signature.bind_partial(*args).arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}_{position}": each for position, each in enumerate(value)}
        else:
            named[name] = value
    return named | dict(kwargs)


def _example(value: Any, axes: Any, mode: FakeTensorMode) -> Any:
    """A tensor of its own with no data. Export would read only one of two inputs that are the same tensor."""
    if not is_array(value):
        return value
    tensor = (
        value
        if isinstance(value, torch.Tensor)
        else torch.empty(value.shape, dtype=_dtype_of(value), device="meta")
    )
    by_axis = dict(enumerate(axes)) if isinstance(axes, tuple | list) else axes
    shape = list(tensor.shape)
    for axis, size in enumerate(shape if isinstance(by_axis, dict) else ()):
        if size < ASSUMED_MINIMUM and (isinstance(dim := by_axis.get(axis), Dim) or dim == Dim.DYNAMIC):
            shape[axis] = ASSUMED_MINIMUM  # or the export would fix the size, and then complain of that
    with mode:
        return torch.empty(shape, dtype=tensor.dtype, device="cpu" if tensor.is_meta else tensor.device)


def _dtype_of(array: np.ndarray[Any, Any]) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, array.dtype.name, None), torch.dtype):
        raise UnsupportedError(f"an example input has the dtype {array.dtype}, which PyTorch lacks")
    return dtype


def _off_meta(model: torch.nn.Module, mode: FakeTensorMode) -> torch.nn.Module:
    """A copy that seems to be on the CPU. On the meta device, the constants that it makes would be lost."""
    tensors = [*model.parameters(), *model.buffers()]
    if not any(tensor.is_meta for tensor in tensors):
        return model
    replacements: dict[int, Any] = {id(tensor): tensor for tensor in tensors}
    for tensor in filter(lambda each: each.is_meta, tensors):
        fake = FakeTensor(mode, tensor.detach(), torch.device("cpu"))
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        replacements[id(tensor)] = torch.nn.Parameter(fake, requires_grad=False) if is_parameter else fake
    return copy.deepcopy(model, replacements | computed_buffers(model))


def _unregister_constants(exported: ExportedProgram) -> None:
    """Export keeps a constant of a branch or a loop as a buffer, which PyTorch then fails to decompose."""
    for subgraph in exported.graph_module.modules():
        for name, tensor in list(subgraph.named_buffers(recurse=False)):
            delattr(subgraph, name)
            setattr(subgraph, name, tensor)


def _decomposed(exported: ExportedProgram) -> ExportedProgram:
    constants = exported.graph_signature.inputs_to_lifted_tensor_constants
    for node in exported.graph.find_nodes(op="placeholder"):
        for user in node.users if node.name in constants else ():
            if _writes_to(user, node):
                raise UnsupportedError(
                    "the model writes to a tensor that it holds in a plain attribute. "
                    "Pass that tensor as an input, or make it a buffer and write to it through the buffer.",
                    location_of(user, PREFIX, None),
                )
    table = {op: rule for op, rule in torch.export.default_decompositions().items() if not converts.find(op)}
    with _explained("PyTorch cannot decompose the exported program"), torch.no_grad():
        return exported.run_decompositions(table)


def _writes_to(user: Node, operand: Node) -> bool:
    schema = getattr(user.target, "_schema", None)
    return bool(schema and schema.is_mutable and schema.name != "aten::detach_" and user.args[0] is operand)


@contextmanager
def _explained(failure: str, advice: str = "") -> Iterator[None]:
    """The model's own code runs inside, so any exception can come out."""
    try:
        # On failure, PyTorch prints all that it has traced so far.
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()) as printed:
            warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")  # from PyTorch itself
            warnings.filterwarnings("ignore", r"The tensor attributes \S*\._flat_weights")  # of an nn.LSTM
            yield
        sys.stderr.write(printed.getvalue())
    except WorkbenchError:
        raise
    except torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode as error:
        raise UnsupportedError(
            f"{failure}: its Python code depends on the values in a tensor. "
            f"Write the branch with torch.cond or torch.where, or state the fact with torch._check.{advice}",
            raised_at(error),
        ) from error
    except NotImplementedError as error:
        raise UnsupportedError(f"{failure}: {_reason(error)}{advice}", raised_at(error)) from error
    except Exception as error:
        raise WorkbenchError(
            f"{failure}. {type(error).__name__}: {_reason(error)}", raised_at(error)
        ) from error


def _reason(error: Exception) -> str:
    lines = str(error).partition("While executing")[0].strip().splitlines()
    return _FLAT_INPUT.sub(r"\1", "\n".join(lines[:_LINES_QUOTED]))
