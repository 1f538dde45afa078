"""A constant keeps its value in its dtype, apart from the rounding of a float, or is refused."""

import math

import numpy as np
import pytest
import tvm

import workbench as wb
from workbench.ir.dtypes import DTYPES, float_info, is_float, numpy_dtype, require_fits
from workbench.script import relax as R, te, tir as T

MISFITS = [
    (300, "int8"),
    (-1, "uint8"),
    (1.5, "int32"),
    (2**31, "int32"),
    (2**63, "int64"),
    (2.0**63, "int64"),
    (2**64, "uint64"),
    (2, "bool"),
    (0.5, "bool"),
    (1e6, "float16"),
    (70000, "float16"),
    (3.4e38, "bfloat16"),
    (-1e39, "float32"),
    (500.0, "float8_e4m3fn"),
]
FITS = [
    (-128, "int8"),
    (2.0, "int32"),
    (16777217.0, "int64"),
    (2**64 - 1, "uint64"),
    (1, "bool"),
    (65519.0, "float16"),
    (0.1, "float16"),
    (3.4028235e38, "float32"),
    (1e-60, "float32"),
    (10**30, "float32"),
]


def storing(value, dtype):
    return wb.parse(f"""
@I.ir_module
class Module:
    @T.prim_func
    def fill(Out: T.Buffer((1,), "{dtype}")):
        for i in range(1):
            Out[i] = {value}

    @R.function
    def main():
        return R.call_tir(Module.fill, (), R.Tensor((1,), "{dtype}"))
""")


def returning(value):
    return wb.parse(f"@R.function\ndef main():\n    return {value}")


def taking(annotation):
    return wb.parse(f"@R.function\ndef main(k: {annotation}):\n    return k")


def run(module):
    return np.asarray(wb.interpret(module)["main"]()).reshape(())


WAYS = {
    "const": lambda value, dtype: R.const(value, dtype).data,
    "list": lambda value, dtype: R.const([[0, value]], dtype).data[0, 1],
    "array": lambda value, dtype: R.const(np.array([value]), dtype).data[0],
    "text": lambda value, dtype: run(returning(f'R.const({value}, "{dtype}")')),
    "quoted": lambda value, dtype: R.const(str(value), dtype).data,
    "literal": lambda value, dtype: run(storing(f"T.{dtype}({value})", dtype)),
    "store": lambda value, dtype: run(storing(value, dtype)),
    "te": lambda value, dtype: te.const(value, dtype).value,
    "scalar": lambda value, dtype: run(wb.transform.BindParams("main", {"k": value})(taking(f"T.{dtype}"))),
    "tensor": lambda value, dtype: run(
        wb.transform.BindParams("main", {"k": value})(taking(f'R.Tensor((), "{dtype}")'))
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_constant_is_kept_or_refused(way):
    for value, dtype in MISFITS:
        with pytest.raises(wb.WorkbenchError, match=f"does not fit in {dtype}"):
            WAYS[way](value, dtype)
    for value, dtype in FITS:
        assert np.asarray(WAYS[way](value, dtype), dtype) == np.asarray(value, dtype), (value, dtype)


@pytest.mark.parametrize("dtype", list(filter(is_float, DTYPES)))
def test_a_float_is_refused_where_numpy_overflows(dtype):
    element = numpy_dtype(dtype)
    info = float_info(element)
    tie = float(info.max) + 2.0 ** (int(info.maxexp) - int(info.nmant) - 2)
    near = [tie * (1 + step * 2.0**-26) for step in range(-6, 1)]
    for value in [float(info.max), *near, -tie, tie * 1.001, math.inf, -math.inf, math.nan]:
        with np.errstate(all="ignore"):
            kept = float(np.asarray(value).astype(element))
        if math.isfinite(kept) or repr(kept) == repr(value):
            require_fits([0.0, value], dtype)
        else:
            with pytest.raises(wb.WorkbenchError, match="does not fit"):
                require_fits([math.nan, value], dtype)


def test_arrays_of_every_dtype_are_checked():
    for dtype in filter(is_float, DTYPES):
        for value in (1.5, 256, math.nan):
            with pytest.raises(wb.WorkbenchError, match="does not fit in int8"):
                R.const(np.array([1, value]).astype(numpy_dtype(dtype)), "int8")
    assert R.const([2**53 + 1, 2.0], "int64").data.tolist() == [2**53 + 1, 2]
    assert R.const(np.zeros((0, 2)), "int8").data.shape == (0, 2)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("T.float32(1e6)", "float16"),
        ("T.float32(1.5)", "int32"),
        ("300 if i == 0 else 1", "int8"),
        ("T.if_then_else(i == 0, Out[i], -1e9)", "float16"),
        ("Out[i] * 100000", "float16"),
        ("Out[i] * 1e300", "float32"),
        ("Out[i] & 256", "uint8"),
        ("Out[i] + T.int32(-1)", "uint32"),
        ('T.float32("1e400")', "float32"),
    ],
)
def test_a_kernel_refuses_a_constant_that_an_unwritten_cast_would_change(value, dtype):
    with pytest.raises(wb.WorkbenchError, match=r"(?s)does not fit.*line 7"):
        storing(value, dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("T.int32(2**30) * 4", "int32"),
        ("4 * T.int32(2**30)", "int32"),
        ("T.int64(2**61) * 2 * 2", "int64"),
        ("T.int8(50) + T.int8(50) + T.int8(50)", "int8"),
        ("T.uint32(0) - 1", "uint32"),
        ("-T.int32(-(2**31))", "int32"),
        ("T.int32(1) << 40", "int32"),
        ("T.float16(60000) * 2", "float16"),
        ("T.float64(1e308) / 0.1", "float64"),
    ],
)
def test_arithmetic_on_constants_may_not_overflow(value, dtype):
    with pytest.raises(wb.WorkbenchError, match=rf"(?s)does not fit in {dtype}.*line 7"):
        storing(value, dtype)
    with pytest.raises(wb.WorkbenchError, match=f"does not fit in {dtype}"):
        eval(value)


def test_arithmetic_on_constants_that_fits_is_kept():
    assert run(storing("T.int64(2**30) * 4", "int64")) == 2**32
    assert run(storing("T.uint32(1) << 31", "uint32")) == 2**31
    assert run(storing('T.float32("inf") * 2', "float32")) == math.inf


def test_an_overflow_that_tvm_prints_is_read_and_printed():
    large, four = (tvm.tirx.IntImm("int32", each) for each in (2**29 + 1, 4))
    for expr, wrapped in [
        (tvm.tirx.Mul(large, large), 2**30 + 1),
        (tvm.tirx.Mul(tvm.tirx.Add(large, large), four), 8),
    ]:
        module = storing(expr.script(), "int32")
        assert run(wb.parse(module.script())) == run(module) == wrapped


def test_a_written_cast_converts_and_a_large_integer_widens_its_neighbour():
    assert run(storing('T.Cast("int8", 300)', "int8")) == np.int32(300).astype("int8")
    assert run(storing("i + 2**40", "int64")) == 2**40


def test_scalars_and_sizes_are_checked():
    n = T.int64()
    for make in (
        lambda: R.prim_value(2**63),
        lambda: R.Tensor((n * 2**63,), "float32"),
        lambda: R.Prim("int8", value=300),
        lambda: R.const(1e39),
        lambda: run(returning('R.shape([T.Cast("int8", 300)])')),
        lambda: run(returning('R.shape([T.Cast("int64", T.float32("inf"))])')),
        lambda: te.sum(T.int32(1), axis=te.reduce_axis((0, 2)), init=0.5),
        *(
            lambda k=k: wb.transform.BindSymbolicVars({"k": k})(taking("T.int32"))
            for k in (2**31, "2147483648", 1.5)
        ),
    ):
        with pytest.raises(wb.WorkbenchError, match="does not fit"):
            make()


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bool"])
def test_the_limits_that_tvm_prints_are_read(dtype):
    info = float_info(numpy_dtype(dtype)) if is_float(dtype) else np.iinfo(dtype)
    assert run(storing(tvm.tirx.min_value(dtype).script(), dtype)) == info.min
    assert run(storing(tvm.tirx.max_value(dtype).script(), dtype)) == info.max


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_scalar_argument_is_kept_or_refused(executor):
    for value, dtype in [(300, "int8"), (2, "bool"), (1e6, "float16"), (10**400, "float32")]:
        with pytest.raises(wb.WorkbenchError, match=f"does not fit in {dtype}"):
            executor(taking(f"T.{dtype}"))["main"](value)
    assert executor(taking("T.float16"))["main"](0.1) == np.float16(0.1)
