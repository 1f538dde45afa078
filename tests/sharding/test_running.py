"""`wb.compile` runs the per-device program. XLA's partitioner is only compared with."""

import sys

import jax
import numpy as np
import pytest

import workbench as wb
from workbench.planning import compiling
from workbench.planning.hlo import collectives_in
from workbench.transform import AnnotateSharding

X = np.arange(36, dtype="float32").reshape(6, 6)
ADDING = """
@R.function
def main(a: R.Tensor(("n", 6), "float32"), b: R.Tensor(("{rows}", 6), "float32")):
    y = b + a
    return y
"""
MESH = wb.DeviceMesh((3, 2), range(6))


def adding(rows="n"):
    return AnnotateSharding(MESH, {"a": "S[0], S[1]", "b": "S[1], S[1]"})(wb.parse(ADDING.format(rows=rows)))


def compiled_collectives(main, *args):
    text = jax.jit(main).lower(*args).compile().as_text()
    return sorted((each.kind, each.bytes) for each in collectives_in(text, 6))


def test_a_move_that_aborts_the_partitioner_runs_as_planned():
    module = wb.transform.BindSymbolicVars({"n": 6})(adding())
    main = wb.compile(module, results="jax")["main"]
    placed = main.place(a=X, b=X)
    np.testing.assert_array_equal(main(**placed), 2 * X)
    # Each argument in the layout of the other.
    np.testing.assert_array_equal(main(placed["b"], placed["a"]), 2 * X)
    planned = sorted((each.kind, each.bytes) for each in wb.plan(module).collectives)
    assert compiled_collectives(main, *placed.values()) == planned


def test_an_uneven_tensor_is_not_gathered_between_two_functions():
    module = wb.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((6,), I.Range(0, 6))]})

    @R.function(private=True)
    def total(x: R.DTensor((7,), "float32", "mesh[0]", "S[0]")):
        return R.sum(x)

    @R.function
    def main(x: R.DTensor((7,), "float32", "mesh[0]", "S[0]")):
        return Module.total(x * x)
""")
    assert compiled_collectives(wb.compile(module)["main"], X.ravel()[:7]) == [("all_reduce", 4)]


def test_an_error_names_the_users_own_bindings_and_line():
    program = wb.compile(adding("m"))
    assert list(program) == ["main"]
    with pytest.raises(
        wb.WorkbenchError, match=r"`b_annotated` is 3(.|\n)*`a_annotated` is 6(.|\n)*y = b \+ a"
    ) as raised:
        program["main"](X, X[:3])
    assert raised.value.binding == "y"


def test_compiling_the_same_sharded_module_again_costs_nothing(compilations):
    wb.compile(adding())["main"](X, X)
    count = len(compilations)
    wb.compile(adding())["main"](X, X)
    assert len(compilations) == count > 0


def test_an_abort_of_the_partitioner_is_an_error(monkeypatch):
    aborting = "import os, sys; print('Check failed', file=sys.stderr, flush=True); os.abort()"
    monkeypatch.setattr(compiling, "_CHILD", [sys.executable, "-c", aborting])
    with pytest.raises(wb.WorkbenchError, match=r"died of signal 6(.|\n)*Check failed"):
        wb.plan(adding(), sizes={"n": 6}).compiled()


def test_a_gradient_takes_arrays_in_any_layout():
    main = wb.compile(adding())["main"]
    placed = main.place(a=X, b=X)
    assert (jax.jit(jax.grad(lambda x: main(x, x).sum()))(X) == 2).all()
    assert (jax.grad(lambda a, b: main(a, b).sum())(placed["b"], placed["a"]) == 1).all()


def test_a_gradient_under_the_users_mesh():
    main = wb.compile(adding())["main"]
    gradient = jax.grad(lambda x: main(x, X).sum())
    with jax.set_mesh(jax.make_mesh((6,), ("mine",), devices=jax.devices()[:6])):
        found = jax.jit(gradient)(jax.device_put(X, jax.P("mine")))
    np.testing.assert_array_equal(found, np.ones_like(X))
    with jax.set_mesh(jax.make_mesh((2,), ("mine",))), pytest.raises(wb.WorkbenchError, match="set_mesh"):
        gradient(X)


def test_a_stray_index_under_a_transformation_leaves_no_device_waiting():
    module = wb.parse("""
@R.function
def main(a: R.Tensor((6, 6), "float32"), i: R.Tensor((6,), "int32")):
    return R.sum(R.take(a, i, 0) @ a)
""")
    main = wb.compile(AnnotateSharding(MESH, {"a": "S[1], R"})(module))["main"]
    gradient, indices = jax.jit(jax.grad(main)), np.arange(6, dtype="int32")
    np.testing.assert_allclose(gradient(X, indices), jax.grad(lambda a: (a @ a).sum())(X))
    with pytest.raises(Exception, match="out of range"):
        np.asarray(gradient(X, indices + 1))
