"""The acceptance corpus: programs as TVM printed them, with TVM's answers."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

ROOT = Path(__file__).parent / "corpus"
DIALECTS = ("tvm25", "tvm27")

wb.register_func("double", lambda x: 2 * x)
wb.register_func("add", lambda a, b: a + b)
wb.register_func("corpus.negate", lambda x: -x)
wb.register_func("corpus.copy_plus_one", lambda x, out: np.copyto(out, x + 1))


@dataclass(frozen=True)
class Case:
    name: str

    def __str__(self):
        return self.name

    @property
    def spec(self):
        return json.loads((ROOT / self.name / "case.json").read_text())

    def text(self, dialect="tvm27"):
        return (ROOT / self.name / f"{dialect}.txt").read_text()

    def value(self, encoded):
        ((kind, content),) = encoded.items()
        if kind == "array":
            return np.load(ROOT / self.name / "data.npz")[content]
        if kind == "tuple":
            return tuple(map(self.value, content))
        return wb.Shape(content) if kind == "shape" else content

    def check(self, program):
        for call in self.spec["calls"]:
            function, args = program[call["function"]], [self.value(arg) for arg in call["args"]]
            if "raises" in call:
                with pytest.raises(wb.WorkbenchError):
                    function(*args)
            else:
                assert_same(function(*args), self.value(call["expect"]), call["rtol"], call["atol"])


def assert_same(got, expected, rtol=1e-5, atol=1e-6):
    assert type(got) is type(expected)
    if type(expected) is tuple:
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=atol, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


ALL = [Case(f"{path.parent.parent.name}/{path.parent.name}") for path in sorted(ROOT.glob("*/*/case.json"))]
SUPPORTED = [case for case in ALL if not case.name.startswith("lowered/")]
