"""Each gradient rule gives what `jax.grad` gives for the compiled operator, and keeps little to do so."""

import jax
import numpy as np
import pytest
from ops.dialects import Ours
from ops.gradient_cases import DIFFERENTIATED, EDGES, float_cases
from ops.gradient_checks import assert_same, backward_module, by_rule, check, drawn_seeds, module_of, retyped
from ops.harness import JAX_VERSION, Case, case, data, indices, sample, seeded
from ops.test_coverage import declared

import workbench as wb
from workbench import ir
from workbench.analysis.usage import uses
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.script import ir as I, relax as R


@pytest.mark.sliced(first=4, second=2)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_rule_agrees_with_jax(name: str) -> None:
    check(sample(float_cases(name), 2, f"{name} {JAX_VERSION}"))


@pytest.mark.sliced(first=6, second=2)
@pytest.mark.parametrize("edge", [edge.typed() for edge in EDGES], ids=lambda edge: edge.operator)
def test_ties_zeros_and_repeated_indices_go_as_in_jax(edge: Case) -> None:
    check([edge])


@pytest.mark.sliced(first=12, second=1)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_rule_keeps_a_narrow_dtype_and_is_as_exact_as_that(name: str) -> None:
    narrowable = [each for each in float_cases(name) if "bfloat16" in each.dtypes]
    for wide in sample(narrowable, 1, name):
        narrow = retyped(wide, "bfloat16")
        arrays = narrow.draw()
        inputs = arrays, drawn_seeds(narrow, arrays)
        widened = (
            [x.astype("float32") if x.dtype.name == "bfloat16" else x for x in each] for each in inputs
        )
        expected = by_rule(retyped(wide, "float32"), "static", *widened)
        assert_same(by_rule(narrow, "static", *inputs), expected, narrow, "in bfloat16")


def test_every_operator_has_a_rule_or_says_why_not() -> None:
    operators = map(ir.Op.registry.get, declared())
    undecided = {op.name for op in operators if not (op.gradient_rule or op.why_not_differentiable)}
    assert undecided == set()


def test_an_operator_that_is_not_differentiable_says_why() -> None:
    x = ir.Var("x", R.Tensor((4,), "float32"))
    with pytest.raises(wb.WorkbenchError, match=r"R\.unique has no gradient rule, because it merges"):
        R.unique.gradient(R.unique.call(x), x, x)


X, VECTOR = data(2, 3, 4), data(4)
RESIDUALS = [
    *((case(name, X, VECTOR), "") for name in ("add", "subtract")),
    *((case(name, X), "") for name in ("sum", "mean", "permute_dims", "flatten", "negative")),
    *((case(name, X), "a") for name in ("nn.gelu", "nn.gelu_tanh", "nn.silu", "log")),
    *((case(name, X), "result") for name in ("nn.softmax", "nn.log_softmax", "nn.relu", "tanh", "exp")),
    (case("nn.dropout", X), "result"),
    (case("nn.layer_norm", X, VECTOR, VECTOR, -1), "a b"),
    (case("nn.rms_norm", X, VECTOR), "a b"),
    (case("matmul", X, data(4, 5)), "a b"),
    (case("concat", (X, X)), ""),
    (case("strided_slice", X, [2], [1], [3]), ""),
    (case("where", data(4, dtype="bool"), X, X), "a"),
    (case("nn.avg_pool2d", data(2, 3, 4, 4), 2), ""),
]


@pytest.mark.parametrize(("each", "kept"), RESIDUALS, ids=lambda value: getattr(value, "operator", ""))
def test_a_rule_keeps_what_frameworks_keep(each: Case, kept: str) -> None:
    dialect = Ours()
    call = dialect.call(each.typed("bfloat16"))
    result, grad = ir.Var("result", call.struct_info), ir.Var("grad", call.struct_info)
    gradients = [gradient for gradient in call.op.gradient(call, result, grad) if gradient is not None]
    main = module_of([*dialect.params, result, grad], ir.Tuple(tuple(gradients)))["main"]
    read = {used for binding in main.body.bindings for used in uses(binding.value)}
    assert [param.name for param in main.params[:-1] if param in read] == kept.split()


def test_the_gradient_of_a_shared_weight_is_one_contraction() -> None:
    main = backward_module(case("matmul", data(2, 3, 4), data(4, 5)).typed())["main"]
    (of_weight,) = (b.value for b in main.body.bindings if b.var.struct_info == main.params[1].struct_info)
    assert of_weight.op is R.einsum and of_weight.args[0].fields == (main.params[0], main.params[2])


BATCH, IMAGES, TOKENS = data(4, 6, 8), data(4, 6, 5, 5), indices(4, 6, below=3)
LAYERS = [
    case("add", BATCH, data(8)),
    case("matmul", BATCH, data(8, 3)),
    case("nn.layer_norm", BATCH, data(8), data(8), -1),
    case("take", data(3, 8), TOKENS, 0),
    case("index_tensor", data(3, 8), [TOKENS]),
    case("nn.nll_loss", data(4, 3, 6), TOKENS),
    case("nn.conv2d", IMAGES, data(2, 6, 3, 3), 2),
    case("nn.conv2d", IMAGES, data(6, 1, 2, 2), padding=1, groups=6),
    case("nn.max_pool3d", data(4, 2, 3, 3, 3), 2),
    case("nn.group_norm", IMAGES, data(6), data(6), 2, 1, [2, 3]),
]


@pytest.mark.sliced(second=1)
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.operator)
def test_the_gradient_of_a_split_batch_gathers_nothing(layer: Case) -> None:
    module = backward_module(layer.typed())
    batched = {x.name: "S[0]" if x.struct_info.dims[:1] == (4,) else "R" for x in module["main"].params}
    sharded = wb.transform.AnnotateSharding(R.device_mesh((2,), I.Range(0, 2)), batched)(module)
    assert {each.kind for each in wb.plan(sharded).collectives} <= {"all_reduce"}


MESH = R.device_mesh((2, 2), I.Range(0, 4))
COLLECTIVES = {
    **{
        f"all_reduce {kind}": lambda x, kind=kind: R.dist.all_reduce.call(x, kind, MESH, [1, 0])
        for kind in ("sum", "avg", "prod", "max", "min")
    },
    "reduce_scatter": lambda x: R.dist.reduce_scatter.call(x, 1, MESH, [0]),
    "all_gather": lambda x: R.dist.all_gather.call(x, 9, 1, MESH, [1]),
    "all_to_all": lambda x: R.dist.all_to_all.call(x, 7, 1, 0, MESH, [0]),
    "permute": lambda x: R.dist.permute.call(x, MESH, [0, 1], [1, 0]),
    "mirror": lambda x: R.dist.mirror.call(x, MESH, [1, 0]),
    "local_slice": lambda x: R.dist.local_slice.call(x, 1, MESH, [1, 0]),
    "fill_padding": lambda x: R.dist.fill_padding.call(x, 8, 1, 1, MESH, [0]),
    "discount_padding": lambda x: R.dist.discount_padding.call(x, 7, 8),
    "allreduce": lambda x: R.ccl.allreduce.call(x, "max"),
    "allgather": lambda x: R.ccl.allgather.call(x, 4),
    "broadcast": R.ccl.broadcast_from_worker0.call,
    "reduce": R.ccl.reduce_to_worker0.call,
    "scatter": lambda x: R.ccl.scatter_from_worker0.call(x, 4),
    "replica_to_shard": lambda x: R.dist.redistribute_replica_to_shard.call(x, 4, 0),
}


def on_each_device(params: list[ir.Var], result: ir.Expr) -> ir.IRModule:
    """`main` takes and returns the blocks of all devices, joined along the first axis."""

    def joined(block: ir.Expr) -> ir.StructInfo:
        rows, *others = block.struct_info.dims
        return ir.DTensorStructInfo(R.Tensor((4 * rows, *others), "float32"), MESH, ir.Placement([0, 0]))

    module = ModuleBuilder()
    module.add("local", module_of(params, result)["main"].without_attr("global_symbol"))
    main = FunctionBuilder(module, Header("main"))
    args = [main.add_param(param.name, joined(param)) for param in params]
    main.set_result(R.dist.call_per_device(module.global_var("local"), args, joined(result), MESH))
    module.add("main", main.finish())
    return module.finish()


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("name", COLLECTIVES)
def test_the_gradient_of_a_collective_is_that_of_all_devices_together(name: str) -> None:
    call = COLLECTIVES[name](x := ir.Var("x", R.Tensor((4, 5), "float32")))
    grad, random = ir.Var("grad", call.struct_info), seeded(name)
    values = random.integers(-1, 3, (16, 5)).astype("float32")
    seed = random.uniform(-1, 1, (4 * call.struct_info.dims[0], call.struct_info.dims[1])).astype("float32")
    backward = on_each_device([x, grad], call.op.gradient(call, call, grad)[0])
    compiled = wb.compile(on_each_device([x], call))["main"]
    expected = jax.jit(jax.grad(lambda x: (compiled(x) * seed).sum()))(values)
    for executor in (wb.interpret, wb.compile):
        np.testing.assert_allclose(executor(backward)["main"](values, seed), expected, 1e-5, 1e-6)
