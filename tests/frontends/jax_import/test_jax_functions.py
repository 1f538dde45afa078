"""Whole functions: their signatures, control flow, symbolic sizes, origins and refusals."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tvm
from jax import lax
from jax_programs import (
    assert_results,
    check,
    floats,
    in_jax,
    operators,
    transformer_layer,
    transformer_loss,
    transformer_weights,
)
from ops.harness import FULL_SWEEP
from tvm_oracle import to_tvm

import workbench as wb

BOTH = wb.interpret, wb.compile
TOKENS = np.random.default_rng(0).integers(0, 32, (2, 7)).astype("int32")


def spec(shape, dtype="float32", **options):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, **options), dtype)


def test_a_scanned_transformer_and_its_gradient_match_jax():
    step = jax.value_and_grad(transformer_loss)
    check(
        step, transformer_weights(3), TOKENS, executors=BOTH if FULL_SWEEP else BOTH[:1], rtol=1e-3, atol=1e-4
    )


def test_the_module_does_not_grow_with_the_layers():
    def size(layers):
        weights = transformer_weights(1)
        weights["layers"] = {
            name: jax.ShapeDtypeStruct((layers, *x.shape[1:]), x.dtype)
            for name, x in weights["layers"].items()
        }
        return len(operators(wb.from_jax(jax.grad(transformer_loss), weights, TOKENS)))

    assert size(500) == size(5000)


@pytest.mark.sliced(first=0, second=0)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_training_step_with_recomputation_and_symbolic_sizes(dtype):
    def step(params, moments, tokens):
        loss, grads = jax.value_and_grad(transformer_loss)(params, tokens, jax.checkpoint(transformer_layer))
        moments = jax.tree.map(lambda old, grad: 0.9 * old + 0.1 * grad**2, moments, grads)
        return loss, jax.tree.map(lambda w, g, m: w - 0.01 * g * lax.rsqrt(m + 1), params, grads, moments)

    weights = jax.tree.map(lambda x: x.astype(jnp.dtype(dtype)), transformer_weights(2))
    moments, tolerance = jax.tree.map(np.ones_like, weights), 1e-4 if dtype == "float32" else 5e-2
    specs = weights, moments, spec("batch, length", "int32", constraints=["length >= 2"])
    to_tvm(check(step, weights, moments, TOKENS, specs=specs, rtol=tolerance, atol=tolerance))


def test_tvm_computes_the_same():
    def function(x, ids):
        carried, rows = lax.scan(lambda h, row: (jnp.tanh(h + row), h * 2), x[0], x, reverse=True)
        return (
            rows.at[ids].add(carried)[ids] @ x.T,
            lax.cond((x > 0).any(), jnp.sin, jnp.cos, x),
            ids // ids[::-1],
        )

    args = floats(4, 3), np.array([1, -1, 9, 0], "int32")
    machine = tvm.relax.VirtualMachine(tvm.compile(to_tvm(wb.from_jax(function, *args)), "llvm"), tvm.cpu())
    found = machine["main"](*map(tvm.runtime.tensor, args))
    assert_results(tuple(each.numpy() for each in found), in_jax(function, *args))


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def test_parameters_are_named_by_their_paths():
    def function(params, x, *scales):
        return {"y": x @ params["layers"][0].weight * scales[0], "same": x, "nothing": None, "one": 1}

    params = {"layers": [Layer(floats(3, 2), floats(2))], "a/b": floats(1), "a_b": floats(1)}
    module = check(jax.jit(function), params, floats(4, 3), np.float32(2))
    names = ["params_a_b", "params_a_b_1", "params_layers_0_weight", "params_layers_0_bias", "x", "scales_0"]
    assert [param.name for param in module["main"].params] == names


@pytest.mark.parametrize("x64", [False, True])
def test_dtypes_are_those_that_jax_gives(x64):
    def function(half, scale, wide):
        return half * scale, wide + 1, jnp.argmax(wide) + 2.5, jnp.arange(3).sum()

    args = floats(3, dtype=jnp.bfloat16), 0.1, floats(3, dtype="float64" if x64 else "float32")
    with jax.enable_x64(x64):
        module, expected = (
            wb.from_jax(function, *args[:2], floats(3, dtype="float64")),
            function(*map(jnp.asarray, args)),
        )
    scale = np.array(0.1, args[2].dtype)
    assert_results(wb.interpret(module)["main"](args[0], scale, args[2]), expected)


def test_closed_over_arrays_are_copied_into_constants():
    table, on_device = floats(5000), jnp.arange(3.0)
    module = check(
        lambda ids: jnp.asarray(table)[ids] + jax.jit(lambda: on_device)(), np.arange(3, dtype="int32")
    )
    expected = table[:3] + np.arange(3, dtype="float32")
    table[:] = 0
    np.testing.assert_array_equal(wb.interpret(module)["main"](np.arange(3, dtype="int32")), expected)


def test_a_function_is_traced_afresh():
    def scaled(x):
        return x * scale

    for scale in 2, 3:
        assert wb.interpret(wb.from_jax(scaled, 1))["main"](np.array(1, "int32")) == scale


def test_custom_derivatives_are_the_users():
    @jax.custom_vjp
    def clipped(x):
        return x * 2

    clipped.defvjp(lambda x: (x * 2, x), lambda x, grad: (jnp.clip(grad * x, -1, 1),))

    @jax.custom_jvp
    def rounded(x):
        return jnp.round(x)

    rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0] * 3))

    def loss(x):
        return jnp.sum(
            jax.checkpoint(lambda x: clipped(rounded(x) + jax.nn.relu(x)))(x) * lax.stop_gradient(x)
        )

    check(lambda x: (loss(x), jax.grad(loss)(x)), floats(6))


def test_branches():
    def function(x, index):
        branches = [jnp.sin, jnp.cos, lambda y: y * x, lambda y: y, jnp.zeros_like]
        return lax.switch(index, branches, x), jax.grad(lambda y: lax.cond(index > 1, jnp.sum, jnp.prod, y))(
            x
        )

    x = floats(3)
    module, compiled = wb.from_jax(function, x, np.int32(0)), jax.jit(function)
    for index in map(np.int32, range(-1, 6)):
        assert_results(wb.interpret(module)["main"](x, index), compiled(x, index))


def test_loops():
    def collatz(n):
        return lax.while_loop(
            lambda s: s[0] != 1, lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
        )

    def recurrence(w, xs):
        def step(h, x):
            inner = lax.fori_loop(0, 2, lambda i, y: jnp.tanh(y @ w + i), h + x)
            return lax.cond(x[0] > 0, lambda: inner, lambda: h), (h, x)

        last, (states, _) = lax.scan(step, xs[0], xs, reverse=True, unroll=2)
        return last.sum() + (states * xs).sum()

    def function(starts, w, xs):
        empty = lax.scan(lambda c, x: (c + x, c), xs[0], xs[:0])
        counted = lax.fori_loop(0, starts[0], lambda i, y: y.at[i].set(i), xs)
        return (
            collatz(starts[1]),
            jax.vmap(collatz)(starts),
            jax.grad(recurrence, (0, 1))(w, xs),
            empty,
            counted,
        )

    check(function, np.array([3, 6, 1], "int32"), floats(2, 2), floats(5, 2), executors=BOTH)


def test_symbolic_sizes():
    def function(x):
        batch, length = x.shape
        return (
            x[1:, :5].mean(),
            x[::2, ::-1] * length,
            jnp.concatenate([x, x]).reshape(-1, 2) + jnp.arange(2),
            jnp.pad(x, ((0, batch), (length % 3, 1))),
            lax.top_k(x, length),
            lax.cummax(x, 1),
            lax.scan(lambda c, row: (c + row, c), x[0], x),
            lax.dynamic_update_slice(x, x[:1, :1], (batch - 1, 1)),
            x.at[jnp.array([0, 4])].set(1),
            lax.conv(x[:, None], jnp.ones((2, 1, 3)), (2,), "SAME"),
            jax.random.uniform(jax.random.key(0), x.shape),
        )

    module = wb.from_jax(function, spec("b, n"))
    assert str(module["main"].params[0].struct_info.shape) == "(b, n)"
    to_tvm(module)
    for x in floats(2, 3), floats(5, 8):
        assert_results(wb.interpret(module)["main"](x), in_jax(function, x))


def test_sizes_are_solved_and_their_constraints_checked():
    shape = spec("2 * n + 1,", constraints=["n >= 3"])
    main = wb.interpret(check(lambda x: x[1:].reshape(2, -1)[:, :3], floats(9), specs=[shape]))["main"]
    for wrong in 5, 10:
        with pytest.raises(wb.WorkbenchError):
            main(floats(wrong))
    with pytest.raises(wb.WorkbenchError, match="do not determine `a`, `b`"):
        wb.from_jax(jnp.sum, spec("a * b,"))


def test_bindings_have_the_users_line_scope_and_variable():
    def function(x):
        first = jnp.where(x > 0, x, 1.0)
        with jax.named_scope("block"), jax.named_scope("gate"):
            second = jax.jit(lambda y: jnp.where(y > 1, y, 2.0))(first)
        return second

    bindings = {
        each.var.name: each.origin.location for each in wb.from_jax(function, floats(3))["main"].body.bindings
    }
    start = function.__code__.co_firstlineno
    assert (bindings["first"].source, bindings["first"].line, bindings["first"].module_path) == (
        __file__,
        start + 1,
        "",
    )
    assert (bindings["second"].line, bindings["second"].module_path) == (start + 3, "block.gate")
    assert bindings["first"].text[slice(*bindings["first"].columns)] == "jnp.where(x > 0, x, 1.0)"


def test_one_refusal_lists_every_missing_primitive():
    def function(x):
        jnp.linalg.eigh(x)  # unused, so JAX would not compute it either
        spectrum = jnp.abs(jnp.fft.fft(x) * 2)
        factor = lax.scan(lambda c, _: (lax.linalg.cholesky(c), None), spectrum, length=2)[0]
        return lax.igamma(factor, x) + 1

    with pytest.raises(wb.UnsupportedError) as raised:
        wb.from_jax(function, floats(3, 3))
    lines, start = str(raised.value).splitlines()[1:], function.__code__.co_firstlineno
    found = {line.split(":")[0].strip(): int(line.split("line ")[1].rstrip(")")) - start for line in lines}
    assert found.items() >= {"fft": 2, "cholesky": 3, "igamma": 4}.items()
    assert found.keys().isdisjoint(["eigh", "jit", "mul", "abs", "scan", "add", "constant"])


@pytest.mark.parametrize(
    ("function", "args", "says"),
    [
        (3, [], "takes a function"),
        (lambda x, mode: x, [1.0, "fast"], "`mode` is a str"),
        (lambda x: x, [np.ones(2, "complex64")], r"argument: the dtype complex64 is not supported \(x\)"),
        (lambda: jax.random.bits(jax.random.key(0, impl="rbg")), [], "key<rbg> is not supported"),
        (lambda x: x.at[0].apply(jnp.sin), [floats(2)], "a scatter that applies a function"),
        (lambda x: jax.debug.print("{}", x), [floats(2)], "debug_print: the primitive is not supported"),
        (functools.partial(jnp.dot, precision="TF32_TF32_F32"), [floats(2), floats(2)], "TF32_TF32_F32"),
    ],
)
def test_bad_input_is_refused(function, args, says):
    with pytest.raises(wb.WorkbenchError, match=says):
        wb.from_jax(function, *args)


def test_a_failure_to_trace_names_the_line():
    with pytest.raises(wb.WorkbenchError, match="TracerBoolConversionError") as raised:
        wb.from_jax(lambda x: x if x > 0 else -x, 1.0)
    assert "x if x > 0 else -x" in raised.value.location.text
