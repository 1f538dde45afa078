"""JAX's shardings as meshes and annotations, and what they cost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec as P
from jax_programs import (
    assert_results,
    check,
    floats,
    in_jax,
    operators,
    transformer_loss,
    transformer_weights,
)

import workbench as wb

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


def real_mesh(kind=AUTO, order=range(4)):
    return Mesh(np.array(jax.devices())[list(order)].reshape(2, 2), ("data", "model"), (kind, kind))


def abstract_mesh(data, model, kinds=(AUTO, AUTO)):
    return AbstractMesh((data, model), ("data", "model"), axis_types=kinds)


def sharded(x, mesh, *spec):
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, P(*spec)))


def placements(module):
    return [
        str(param.struct_info.placement) for param in wb.transform.PropagateSharding()(module)["main"].params
    ]


def collectives(module):
    return [(each.kind, each.mesh_axes) for each in wb.plan(module).collectives]


def mlp(x, up, down):
    return jax.nn.relu(x @ up) @ down


MLP = floats(4, 6), floats(6, 8), floats(8, 6)


def test_the_shardings_of_arguments_and_the_order_of_devices():
    mesh = real_mesh(order=[3, 1, 2, 0])
    specs = P("data"), P(None, "model"), P(("data", "model"))
    args = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(MLP, specs, strict=True)]
    with jax.set_mesh(mesh):
        module = wb.from_jax(lambda *args: lax.with_sharding_constraint(mlp(*args), P()), *args)
    assert list(module.global_infos["mesh"]) == [wb.DeviceMesh((2, 2), [3, 1, 2, 0])]
    assert placements(module) == ["S[0], R", "R, S[1]", "S[0], S[0]"]
    assert_results(wb.compile(module)["main"](*MLP), in_jax(mlp, *MLP), atol=1e-5)


def test_the_shardings_of_jit():
    mesh = real_mesh()
    columns, whole = NamedSharding(mesh, P(None, "model")), NamedSharding(mesh, P())
    module = check(jax.jit(mlp, in_shardings=(whole, columns, None)), *MLP, atol=1e-5)
    assert placements(module) == ["R, R", "R, S[1]", "R, S[0]"]
    assert collectives(module) == [("all_reduce", (1,))]
    gathered = jax.jit(jnp.sin, in_shardings=columns, out_shardings=whole)
    assert collectives(wb.from_jax(gathered, MLP[0])) == [("all_gather", (1,))]


def test_explicit_axes_fix_every_value():
    def function(x, up, down):
        hidden = jax.nn.relu(x @ jnp.sin(up))
        return jnp.dot(jax.sharding.reshard(hidden, P("data", "model")), down, out_sharding=P("data"))

    mesh = real_mesh(EXPLICIT)
    with jax.set_mesh(mesh):
        module = wb.from_jax(function, sharded(MLP[0], mesh, "data"), MLP[1], sharded(MLP[2], mesh, "model"))
    layouts = {
        each.var.name: each.var.struct_info
        for each in wb.transform.PropagateSharding()(module)["main"].body.bindings
    }
    assert str(layouts["hidden"].placement) == "S[0], R"
    assert placements(module) == ["S[0], R", "R, R", "R, S[0]"]
    assert collectives(module) == [("all_reduce", (1,))]
    assert_results(wb.interpret(module)["main"](*MLP), mlp(MLP[0], np.sin(MLP[1]), MLP[2]), atol=1e-5)


def megatron(mesh, layers):
    weights = transformer_weights(layers)
    specs = {
        "qkv": (None, None, None, "model"),
        "out": (None, "model"),
        "up": (None, None, "model"),
        "down": (None, "model"),
        "scale": (),
    }
    stack = {name: sharded(x, mesh, *specs[name]) for name, x in weights["layers"].items()}
    return {"embedding": sharded(weights["embedding"], mesh), "layers": stack}, sharded(
        np.zeros((4, 9), "int32"), mesh, "data"
    )


def test_a_scanned_stack_costs_each_of_its_layers():
    for layers in 1, 5:
        found = collectives(wb.from_jax(transformer_loss, *megatron(abstract_mesh(4, 4), layers)))
        assert found == [("all_reduce", (1,))] * 2 * layers + [("all_reduce", (0,))]


def test_a_scan_costs_what_its_unrolled_steps_do():
    def step(x, w):
        y = lax.with_sharding_constraint(x @ w, NamedSharding(mesh, P(None, "model")))
        return y, y

    def planned(layers, **options):
        stack = sharded(jax.ShapeDtypeStruct((1, 64, 64), "float32"), mesh, None, "model").update(
            shape=(layers, 64, 64)
        )
        return wb.plan(wb.from_jax(lambda x, w: lax.scan(step, x, w), floats(128, 64), stack), **options)

    mesh, (symbol,) = abstract_mesh(1, 4), jax.export.symbolic_shape("layers")
    one, two, long = planned(1), planned(2), planned(100_000)
    assert not long.unplanned and len(long.steps) == len(one.steps)
    assert long.bytes_sent == 100_000 * one.bytes_sent == 100_000 * 3 * 128 * 16 * 4
    assert long.operations == one.operations + 99_999 * (two.operations - one.operations)
    assert long.peak_bytes < 100_010 * (16 * 64 + 128 * 16) * 4  # the weights, and one copy of the outputs
    assert "100000  reduce_scatter" in repr(long)
    assert planned(symbol).symbols == ["layers"]
    assert planned(symbol, sizes={"layers": 2}).bytes_sent == two.bytes_sent


def test_an_unused_argument_keeps_its_sharding():
    assert placements(wb.from_jax(lambda x: 1, sharded(MLP[0], abstract_mesh(2, 2), "data"))) == ["S[0], R"]


@pytest.mark.sliced(first=0, second=0)
@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_sharded_gradient_of_a_scanned_stack_matches_jax(executor):
    args = transformer_weights(2), np.random.default_rng(0).integers(0, 32, (4, 9)).astype("int32")
    check(
        jax.grad(transformer_loss),
        *args,
        specs=megatron(abstract_mesh(2, 2), 2),
        executors=[executor],
        rtol=1e-3,
        atol=1e-4,
    )


def test_shard_map_is_a_per_device_function():
    def body(x, w):
        y = lax.psum(x @ w, "model") + lax.axis_index(("model", "data"))
        stacked = lax.all_gather(y, ("model", "data"), axis=1)
        moved = lax.all_to_all(y, "data", 1, 0, tiled=True), lax.all_to_all(y, "model", 1, 1, tiled=True)
        scanned = lax.scan(lambda total, row: (total + lax.pmax(row, "data"), None), y[0], y)[0]
        return stacked, moved, lax.psum_scatter(y, "model", tiled=True), y + scanned

    def function(x, w):
        mapped = jax.shard_map(
            body, mesh=real_mesh(), in_specs=(P("data", "model"), P("model")), out_specs=P("data", "model")
        )
        return jax.tree.map(jnp.sin, mapped(x * 2, w))

    module = check(function, *MLP[:2], executors=(wb.interpret, wb.compile), atol=1e-5)
    assert operators(module).count("dist.call_per_device") == 1
    assert placements(module) == ["S[0], S[1]", "R, S[0]"]


def test_the_gradient_of_a_shard_map():
    def loss(x, w):
        product = jax.shard_map(
            lambda x, w: lax.psum(x @ w, "model"),
            mesh=real_mesh(),
            in_specs=(P("data", "model"), P("model")),
            out_specs=P("data"),
        )
        return jnp.sin(product(x, w)).sum()

    check(jax.grad(loss, (0, 1)), *MLP[:2], atol=1e-5)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (P(("model", "data")), "must be in the order of the mesh"),
        (P(P.UNCONSTRAINED, "model"), "cannot leave a mesh axis open"),
    ],
)
def test_what_a_placement_cannot_say_is_refused(spec, says):
    with pytest.raises(wb.UnsupportedError, match=rf"sharding_constraint: .*{says}.*line \d+"):
        wb.from_jax(lambda x: lax.with_sharding_constraint(x, NamedSharding(real_mesh(), spec)), MLP[0])


def test_mixed_axes_are_refused():
    with pytest.raises(wb.UnsupportedError, match="both Auto and Explicit axes"):
        wb.from_jax(jnp.sin, sharded(MLP[0], abstract_mesh(2, 2, (EXPLICIT, AUTO)), "data"))
