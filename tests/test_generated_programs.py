"""Random programs with branches, calls, closures and casts, as real TVM prints them."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import tvm
from corpus_cases import assert_same

import workbench as wb

SEEDS = range(200)
MATRIX = 'R.Tensor(("n", 4), "float32")'


class Writer:
    """Every value in `values` is an (n, 4) matrix, so that any can go anywhere."""

    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def expression(self, values, functions):
        a, b = self.rng.choices(values, k=2)
        return self.rng.choice(
            [
                f"R.sin({a}) - {b}",
                f"R.where({a} > {b}, {a}, R.const({self.rng.uniform(-1, 1)}))",
                f"R.tanh({a} * R.sum({b}, axis=0, keepdims=True))",
                f"R.reshape(R.permute_dims({a}), R.shape([n, 4]))",
                f"R.strided_slice(R.concat(({a}, {b})), [0], [1], [n + 1], assume_inbound=True)",
                f"R.concat((R.split({a}, [1], axis=1)[1], R.split({b}, 4, axis=1)[2]), axis=1)",
                *(f"{function}({a}, {b})" for function in functions),
            ]
        )

    def statements(self, depth, values, functions, budget):
        """Writes a few statements, and returns the values that are visible after them."""
        values, functions = list(values), list(functions)
        for _ in range(self.rng.randint(1, 4)):
            kind = self.rng.choice(["plain", "dataflow", "cast", *["if", "local"] * bool(budget)])
            name = self.fresh("v")
            if kind == "local":
                functions.append(self.fresh("local"))
                self.function(depth, functions[-1], "", values, functions[:-1], budget - 1)
                self.line(depth, f"{name} = {functions[-1]}({values[0]}, {values[-1]})")
            elif kind == "if":
                self.branches(depth, name, values, functions, budget - 1)
            elif kind == "dataflow":
                self.line(depth, "with R.dataflow():")
                self.line(depth + 1, f"{name} = {self.expression(values, functions)}")
                self.line(depth + 1, f"R.output({name})")
            elif kind == "cast":
                self.line(depth, f'loose = R.match_cast({values[-1]}, R.Tensor(dtype="float32", ndim=2))')
                self.line(depth, f'{name} = R.match_cast(loose, R.Tensor((n, 4), "float32"))')
            else:
                self.line(depth, f"{name} = {self.expression(values, functions)}")
            values.append(name)
        return values

    def branches(self, depth, name, values, functions, budget):
        condition = self.rng.choice([f"R.sum({values[-1]}) > R.const(0.0)", "n > 2", "n % 2 == 0"])
        for head in (f"if {condition}:", "else:"):
            self.line(depth, head)
            inner = self.statements(depth + 1, values, functions, budget)
            self.line(depth + 1, f"{name} = R.abs({inner[-1]}) - {inner[0]}")

    def function(self, depth, name, options, captured, functions, budget):
        params = self.fresh("p"), self.fresh("p")
        self.line(depth, f"@R.function({options})")
        self.line(depth, f"def {name}({params[0]}: {MATRIX}, {params[1]}: {MATRIX}) -> {MATRIX}:")
        if not captured:
            self.line(depth + 1, "n = T.int64()")
        values = self.statements(depth + 1, [*captured, *params], functions, budget)
        self.line(depth + 1, f"return {values[-1]} + {params[1]}")


def generate(seed):
    writer = Writer(random.Random(seed))
    writer.function(1, "helper", "private=True", [], [], 1)
    writer.function(1, "main", "", [], ["Module.helper"], 2)
    return "@I.ir_module\nclass Module:\n" + "\n".join(writer.lines)


def run_as_python(source, args):
    """TVM cannot build these closures and branches, but the source is Python too."""
    R = SimpleNamespace(
        Tensor=lambda *_, **__: None,
        function=lambda **_: lambda f: f,
        dataflow=nullcontext,
        output=lambda _: None,
        match_cast=lambda x, _: x,
        const=np.float32,
        shape=tuple,
        permute_dims=np.transpose,
        strided_slice=lambda x, _, begin, end, **__: x[begin[0] : end[0]],
        **{
            name: getattr(np, name)
            for name in ("abs", "concat", "reshape", "sin", "split", "sum", "tanh", "where")
        },
    )
    namespace = {
        "R": R,
        "I": SimpleNamespace(ir_module=lambda cls: cls),
        "T": SimpleNamespace(int64=lambda: len(args[0])),
    }
    exec(source, namespace)
    return namespace["Module"].main(*args)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sliced(first=3, second=2)
def test_we_read_and_run_what_tvm_prints(seed):
    source = generate(seed)
    theirs = tvm.script.from_source(source)
    ours = wb.parse(theirs.script(show_meta=True))
    wb.assert_structural_equal(wb.parse(source), ours)
    wb.assert_structural_equal(wb.parse(ours.script()), ours)
    wb.assert_structural_equal(wb.parse(tvm.script.from_source(ours.script()).script()), ours)
    for rows in (2, 3):
        args = np.random.default_rng(seed).normal(size=(2, rows, 4)).astype("float32")
        expected = run_as_python(source, args)
        for executor in (wb.interpret, wb.compile):
            assert_same(executor(ours)["main"](*args), expected, 1e-3, 1e-3)
