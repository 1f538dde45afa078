"""The normal form of an index has the value of the index, whether sizes are numbers or symbols."""

import itertools
import random

import numpy as np
import pytest

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.symbolic import Symbol, as_prim, evaluate, product, substitute
from workbench.tir.affine import Quotient, affine_form, as_expression
from workbench.tir.bounds import Bounds, ConstIntBounds, Interval
from workbench.transform.lowering.reshape_kernels import reshaped_buffers

N, ROW, COLUMN = Symbol("n"), Symbol("i"), Symbol("j")


def random_index(rng, depth):
    if depth == 0:
        return as_prim(rng.choice([ROW, COLUMN, ROW * N + COLUMN, ROW * 4 + COLUMN, N, 1, -3]))
    inner, size = random_index(rng, depth - 1), rng.choice([2, 3, 4, N, N, N * 2, N + 1])
    other = random_index(rng, rng.randrange(depth))
    return rng.choice([inner + other, inner - other, inner * size, inner // size, inner % size])


def value_of(form, values):
    def of_atom(atom):
        if isinstance(atom, Quotient):
            return value_of(atom.dividend, values) // evaluate(atom.divisor, values)
        return evaluate(atom, values)

    return evaluate(form.offset, values) + sum(
        of_atom(x) * evaluate(n, values) for x, n in form.terms.items()
    )


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_the_form_its_interval_and_its_stride_agree_with_the_index(is_symbolic):
    rng = random.Random(0)
    for _ in range(200):
        index, n = random_index(rng, rng.randint(1, 4)), rng.randint(2, 5)
        if is_symbolic:
            bounds = Bounds({ROW: Interval(0, 5), COLUMN: Interval(0, N - 1)}, {N})
        else:
            index = substitute(index, {N: n})
            bounds = ConstIntBounds({ROW: Interval(0, 5), COLUMN: Interval(0, n - 1)})
        form = affine_form(index, bounds)
        low, high, period = (evaluate(x, {N: n}) for x in (*form.interval(bounds), form.period(ROW)))
        stride = form.stride(ROW, form.period(ROW))
        for row, column in itertools.product(range(6), range(n)):
            values = {N: n, ROW: row, COLUMN: column}
            assert period > 0
            assert low <= value_of(form, values) == evaluate(index, values) <= high, index
            assert is_symbolic or evaluate(as_expression(form, bounds), values) == evaluate(index, values)
            if stride is not None and row + period < 6:
                moved = evaluate(index, values | {ROW: row + period}) - evaluate(index, values)
                assert moved == evaluate(stride, values), index


def regrouped(rng, factors):
    cuts = sorted({0, len(factors), *(rng.randrange(len(factors)) for _ in range(2))})
    return [product(factors[start:stop]) for start, stop in itertools.pairwise(cuts)]


def test_a_reshape_of_symbolic_sizes_is_recognised_and_sharded():
    rng, mesh = random.Random(0), wb.DeviceMesh((2,), range(2))
    for trial in range(20):
        factors = [rng.choice([N, N + 1, 2, 3, 4]) for _ in range(3)]
        before, after = regrouped(rng, factors), regrouped(rng, rng.sample(factors, 3))
        ws = wb.Workspace()
        with ws:
            I.module_global_infos({"mesh": [mesh]})
        with ws.function("main"):
            R.arg("size", R.Tensor((N,), "int32"))
            x = R.dist.annotate_sharding(R.arg("x", R.Tensor(before, "int32")), mesh, "S[0]")
            R.func_ret_value(R.reshape(x, after))
        legal = wb.transform.LegalizeOps()(ws.module)
        assert all(reshaped_buffers(f) for f in legal.functions.values() if isinstance(f, wb.tir.PrimFunc))
        lowered = wb.transform.LowerDistIR()(wb.transform.PropagateSharding()(legal))
        n = 3 + trial % 2
        shapes = [[evaluate(size, {N: n}) for size in shape] for shape in (before, after)]
        data = np.arange(np.prod(shapes[0]), dtype="int32").reshape(shapes[0])
        got = wb.interpret(lowered)["main"](np.zeros(n, "int32"), data)
        np.testing.assert_array_equal(got, data.reshape(shapes[1]), strict=True)
