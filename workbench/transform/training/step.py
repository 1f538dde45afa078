"""`wb.training_step`: from a function that returns a loss to one that also updates its weights.

The step's `main` stacks the batch and casts the master weights. One `R.call_microbatched` then gives the loss
and the gradients, and the optimizer's function is called for each weight.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from workbench.analysis import nested_bindings
from workbench.analysis.training import PARAMETER_ROLES
from workbench.builder import Header, ModuleBuilder
from workbench.errors import WorkbenchError
from workbench.ir import (
    DeviceMesh,
    IRModule,
    Tuple,
    TupleStructInfo,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import widened_dtype
from workbench.ir.struct_info import stated_dtype
from workbench.ops.collectives import REDUCE_DTYPES
from workbench.ops.gradients import dtype_of, fields_of
from workbench.transform.autodiff.activity import part_of
from workbench.transform.autodiff.assembly import assembled
from workbench.transform.autodiff.gradient import scalar_target
from workbench.transform.autodiff.merging import unused_name, with_renamed
from workbench.transform.autodiff.preparation import prepared
from workbench.transform.cleanup.dead_code import without_dead_code, without_unreachable
from workbench.transform.distributed.meshes import with_mesh
from workbench.transform.distributed.pipeline import pipeline_pass
from workbench.transform.distributed.pipeline.joining import (
    PipelineOptions,
    annotations_in,
    joined,
    pipeline_options,
)
from workbench.transform.functions.arguments import relax_function
from workbench.transform.passes import Pass, PassContext
from workbench.transform.training.autocast import autocast
from workbench.transform.training.backpropagation import backpropagation
from workbench.transform.training.main_function import MainWriter
from workbench.transform.training.microbatching import microbatched
from workbench.transform.training.optimizers import non_negative, optimizer_named, require_number
from workbench.transform.training.request import Names, roles_of
from workbench.transform.training.updates import StepOptions
from workbench.transform.training.zero import (
    without_annotations,
    zero_layouts,
)

_NARROW_DTYPES = ("bfloat16", "float16")


def training_step(
    mod: IRModule,
    *,
    trainable: Names,
    optimizer: Literal["adam", "adamw", "sgd"] = "adam",
    microbatches: int = 1,
    recompute: Literal["selective", "full"] | None = None,
    learning_rate: float | None = 1e-3,
    momentum: float = 0.0,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    compute_dtype: str | None = None,
    loss_scale: float | Literal["auto", "dynamic"] | None = "auto",
    reduce_dtype: str | None = None,
    zero: int = 0,
    mesh: DeviceMesh | None = None,
    data_axis: int | None = None,
    batch: Names | None = None,
    function: str = "main",
    target_index: int = 0,
    also_return: Sequence[int] = (),
) -> IRModule:
    """Make a module whose `main` takes one step of training on the loss that `function` returns.

    `main` takes the function's parameters, and then the optimizer's state, which starts as zeros. It returns
    the loss, the new `trainable` weights and the new state. `wb.training_state` gives the first arguments.
    """
    _require_choice("recompute", recompute, (None, "selective", "full"))
    _require_choice("zero", zero or 0, (0, 1, 2, 3))
    compute_dtype, reduce_dtype = stated_dtype(compute_dtype), stated_dtype(reduce_dtype)
    _require_choice("compute_dtype", compute_dtype, (None, *_NARROW_DTYPES))
    _require_choice("reduce_dtype", reduce_dtype, (None, *REDUCE_DTYPES))
    count = int(
        require_number("microbatches", microbatches, "a positive integer", lambda x: x >= 1 and x % 1 == 0)
    )
    if loss_scale not in (None, "auto", "dynamic"):
        loss_scale = _positive("loss_scale", loss_scale, 'a positive number, None, "auto" or "dynamic"')
    options = StepOptions(
        optimizer_named(optimizer, momentum, betas, eps, weight_decay),
        None if learning_rate is None else non_negative("learning_rate", learning_rate),
        None if clip_norm is None else _positive("clip_norm", clip_norm, "a positive number"),
        reduce_dtype,
    )

    def build(module: IRModule, context: PassContext) -> IRModule:
        if PARAMETER_ROLES in relax_function(module, function).attrs:
            raise WorkbenchError(f"`{function}` is a training step already. Give the function with the loss.")
        if (stages := pipeline_options(module, function)) is None:
            return step_of(module, mesh, None)
        # The tasks of a pipeline are those of a microbatch, with its backward pass, so the step is cut anew.
        model = joined(module, function, stages)
        step_mesh = stages.mesh if zero and mesh is None and not annotations_in(model) else mesh
        return pipeline_pass("main", stages)(step_of(model, step_mesh, stages))

    def step_of(module: IRModule, mesh: DeviceMesh | None, stages: PipelineOptions | None) -> IRModule:
        model = _with_results(_with_private_callees(module, function), function, target_index, also_return)
        given = relax_function(model, function)
        roles = roles_of(given, trainable, batch)
        weights, samples = ([name for name in roles if roles[name] == role] for role in ("weights", "batch"))
        if compute_dtype:
            model = autocast(model, function, compute_dtype, weights)
        layouts = None
        if zero or mesh is not None:
            dtypes = {
                x.name: dtype_of(x)
                for x in relax_function(model, function).params
                if roles[x.name] == "weights"
            }
            masters = [name for name, dtype in dtypes.items() if dtype != widened_dtype(dtype)]
            layouts = zero_layouts(
                model, function, roles, masters, stage=zero or 0, mesh=mesh, axis=data_axis, stages=stages
            )
            model = without_annotations(with_mesh(model, layouts.mesh), function, layouts.weights)
        # Of a batch that was guessed only the first parameter is sure. Propagation finds the rest.
        part = microbatched(model, function, count, samples[:1] if batch is None else samples, weights)
        scale = ("dynamic" if _computes_in_float16(model) else None) if loss_scale == "auto" else loss_scale
        passes = backpropagation(part, function, roles, recompute, layouts, is_scaled=scale is not None)
        return MainWriter(part, passes, replace(options, loss_scale=scale, zero=layouts)).module(given, roles)

    return Pass("training_step", build)(mod)


def _require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise WorkbenchError(f"`{name}` must be one of {choices}, not {value!r}")


def _positive(name: str, value: object, wanted: str) -> float:
    return require_number(name, value, wanted, lambda x: 0 < x < math.inf)


def _with_private_callees(module: IRModule, name: str) -> IRModule:
    """A loss function may well call the model as `main`, which is to be the step's name."""
    module = prepared(module, name)
    if name != "main" and "main" in module:
        module = with_renamed(module, {"main": unused_name(module, "model")})
    callees = (each for each in module.relax_functions() if each != name)
    return module.with_functions({each: module[each].without_attr("global_symbol") for each in callees})


def _with_results(module: IRModule, name: str, target: int, others: Sequence[int]) -> IRModule:
    """The function returns a tuple of its loss and the `others`, and computes nothing else."""
    function = relax_function(module, name)
    result, paths = function.body.body, [scalar_target(function, name, target)]
    fields = fields_of(result) if isinstance(result.struct_info, TupleStructInfo) else []
    if not isinstance(others, Sequence):
        raise WorkbenchError(f"`also_return` lists the positions of results, as in [1]; not {others!r}")
    for index in others:
        tensor = tensor_of(fields[index].struct_info) if index in range(len(fields)) else None
        if tensor is None or tensor.dims is None:
            raise WorkbenchError(
                f"`also_return` has {index!r}, where `{name}` returns no tensor with a shape"
            )
        paths.append((index,))
    builder, header = ModuleBuilder(module), Header(is_pure=function.is_pure, attrs=function.attrs)
    kept = Tuple(tuple(part_of(result, path) for path in paths))
    builder.functions[name] = assembled(builder, header, function.params, function.body.bindings, kept)
    return without_unreachable(without_dead_code(builder.finish(), [name]), [name])


def _computes_in_float16(module: IRModule) -> bool:
    parts = (leaf for binding in nested_bindings(module) for leaf in leaves(binding.var.struct_info))
    return any(getattr(leaf, "dtype", None) == "float16" for leaf in parts)
