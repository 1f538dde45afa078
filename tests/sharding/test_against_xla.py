"""From the same layouts, a call sends no more than XLA's partitioner would, unless it is known why."""

from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from ops.dialects import Ours
from ops.harness import FULL_SWEEP, JAX_VERSION, Case, sample, tables

import workbench as wb
from workbench.ir import Op
from workbench.planning.compiling import LoweredProgram, compile_in_child
from workbench.runtime.devices import Devices, partition_spec
from workbench.runtime.machine import complete
from workbench.runtime.tracer import Tracer
from workbench.runtime.values import contents
from workbench.transform import AnnotateSharding

EXPLAINED = {
    "XLA exchanges the edges of neighbouring shards, and we gather the axis": """
        nn.conv1d nn.conv2d nn.conv3d nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.avg_pool1d nn.avg_pool2d
        nn.avg_pool3d nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d
        grad.avg_pool2d_backward nn.pad strided_slice slice_scatter concat split
    """,
    "XLA splits some of the steps inside the operator, and we split it only as a whole": """
        image.grid_sample image.affine_grid vision.roi_pool grad.roi_pool_backward vision.get_valid_counts
        vision.multibox_transform_loc vision.non_max_suppression einsum
    """,
    "the tensors differ in size off the indexed axis, or updates that are not added are split": """
        gather_elements scatter_elements index_put
    """,
    "we send a vector or a scalar that XLA computes again from a replicated operand": """
        nn.layer_norm nn.rms_norm nn.group_norm grad.nll_loss_backward
    """,
    "XLA splits the matrix of scores, which we never hold": """
        nn.attention_var_len grad.attention_backward grad.attention_var_len_backward
    """,
}
"""Why these operators may send more. The manual's page on sharding has the same list."""

ABORTS_XLA = ("nn.conv2d_transpose", "nn.conv3d_transpose")
MESHES = {count: wb.DeviceMesh((count,), range(count)) for count in (2, 3)}
Layout = tuple[int, tuple[int | None, ...]]
"""A number of devices, and the dimension that they split of each operand."""


def layouts(case: Case) -> Iterator[Layout]:
    """One dimension of one operand is split, and then also all the others of that size and position."""
    shapes = [x.shape for x in case.tensors]
    for position, shape in enumerate(shapes):
        for dim, size in enumerate(shape):
            if size and (count := next((n for n in MESHES if size % n == 0), None)):
                yield count, tuple(dim if at == position else None for at in range(len(shapes)))
                yield count, tuple(dim if x[dim : dim + 1] == (size,) else None for x in shapes)


def sent_here(module: wb.IRModule, layout: Layout) -> int:
    count, dims = layout
    placements = {x.name: wb.Placement([dim]) for x, dim in zip(module["main"].params, dims, strict=True)}
    return wb.plan(AnnotateSharding(MESHES[count], placements)(module)).bytes_sent


def for_xla(module: wb.IRModule, case: Case, layout: Layout) -> LoweredProgram:
    """The unsharded call, with the layouts of its operands and no others."""
    (count, dims), main = layout, module["main"]
    mesh = Mesh(np.array(jax.devices()[:count]), ("axis0",), axis_types=(AxisType.Auto,))

    def call(*args):
        tracer, env = Tracer(module, Devices(set(), None), {}), dict(zip(main.params, args, strict=True))
        complete(tracer.execute(binding := main.body.bindings[0], env))
        return [x for x in jax.tree.leaves(contents(tracer.xp, env[binding.var])) if hasattr(x, "dtype")]

    shardings = (NamedSharding(mesh, partition_spec(wb.Placement([dim]))) for dim in dims)
    args = (jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=next(shardings)) for x in case.draw())
    with jax.enable_x64(True):
        return LoweredProgram(jax.jit(call, keep_unused=True).lower(*args).as_text(), count)


def excesses(names) -> Iterator[tuple[str, str]]:
    """Each operator that sends more, with an example. XLA is only asked where something is sent here."""
    trials, programs = [], []
    for name in names:
        cases = tables().cases[name]
        chosen = [cases[at] for at in sorted({*np.linspace(0, len(cases) - 1, 5, dtype=int)})]
        pairs = [(case.typed(), layout) for case in chosen for layout in dict.fromkeys(layouts(case))]
        for case, layout in sample(pairs, 2, name + JAX_VERSION):
            if sent := sent_here(module := Ours.module([case]), layout):
                trials.append((case, layout, sent))
                programs.append(for_xla(module, case, layout))
    compiled = compile_in_child(programs, "cpu") if programs else []
    for (case, layout, sent), program in zip(trials, compiled, strict=True):
        if sent > (theirs := sum(each.bytes_sent for each in program.collectives)):
            yield case.operator, f"{case}, split as {layout}: {sent} bytes, and XLA sends {theirs}"


def test_more_is_sent_only_where_that_is_explained():
    explained = {name for each in EXPLAINED.values() for name in each.split()}
    left_out = {*ABORTS_XLA, *(() if FULL_SWEEP else explained)}
    names = [name for name in tables().cases if name not in left_out and not Op.registry[name].on_host]
    found = dict(excesses(sample(names, 8, JAX_VERSION)))
    assert [example for name, example in found.items() if name not in explained] == []
    assert not FULL_SWEEP or explained <= set(found), "an operator no longer needs its explanation"
