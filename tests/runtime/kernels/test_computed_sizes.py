"""A size that can be computed at the call never stops a module from running, however far it is lowered."""

import numpy as np
import pytest
from ops.harness import FULL_SWEEP, sample

import workbench as wb
from workbench import transform as passes

SIZES = {
    "n - 1": lambda n: n - 1,
    'T.Cast("int64", T.ceil(T.Cast("float32", n) / T.float32(4)))': lambda n: -(-n // 4),
    "(n >> 1) + (n & 1)": lambda n: (n >> 1) + (n & 1),
    "T.min(n, 3)": lambda n: min(n, 3),
    "T.max(n - 4, 1)": lambda n: max(n - 4, 1),
    "(n + 1) // 2 + n % 2": lambda n: (n + 1) // 2 + n % 2,
    "T.Select(n > 4, n - 2, n)": lambda n: n - 2 if n > 4 else n,
    "T.if_then_else(n % 2 == 0 and not n == 4, n // 2, 1)": lambda n: n // 2 if n % 2 == 0 and n != 4 else 1,
    'T.Cast("int64", T.Cast("float32", n) * T.float32(0.5))': lambda n: n // 2,
    'T.Cast("int64", T.Cast("int32", n) - 1)': lambda n: n - 1,
    'T.Cast("int64", n > 2)': lambda n: int(n > 2),
    "T.truncdiv(n, 2) + T.truncmod(n, 2)": lambda n: n // 2 + n % 2,
}
USES = {
    "R.strided_slice(x, [0], [0], [SIZE])": lambda x, size: x[:size],
    "R.strided_slice(x, [0], [SIZE], [-9], [-1])": lambda x, size: x[size:-9:-1],
    'R.arange(0, SIZE, 1, "float32")': lambda x, size: np.arange(size),
    'R.concat((x, R.ones((SIZE,), "float32")))': lambda x, size: np.r_[x, np.ones(size)],
    "R.sum(R.broadcast_to(x, (SIZE, n)), axis=0)": lambda x, size: x * size,
    "R.matmul(R.eye(SIZE, n), x)": lambda x, size: np.eye(size, x.size) @ x,
}
LOWERINGS = [
    passes.LegalizeOps(),
    passes.Sequential(
        [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()]
    ),
    passes.vm_pipeline(),
]


@pytest.mark.parametrize("size", SIZES)
def test_a_lowered_module_computes_its_sizes(size):
    for use in sample(list(USES), 1, size):
        module = wb.parse(f"""
@R.function
def main(x: R.Tensor(("n",), "float32")):
    n = T.int64()
    with R.dataflow():
        y = R.negative(R.square({use.replace("SIZE", size)}))
        R.output(y)
    return y
""")
        for lowered in (lower(module) for lower in LOWERINGS):
            for executor in (wb.interpret, wb.compile) if FULL_SWEEP else (wb.interpret,):
                main = executor(lowered)["main"]
                for n in (1, 6):
                    x = np.arange(n, dtype="float32")
                    np.testing.assert_array_equal(main(x), -np.square(USES[use](x, SIZES[size](n))), use)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_sizes_in_a_kernel_and_in_tir_vars(executor):
    module = wb.parse("""
@I.ir_module
class Module:
    @T.prim_func
    def head(a: T.handle, b: T.handle, m: T.int64):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (T.Select(m < n, m, n),), "float32")
        Copy = T.sblock_alloc_buffer((T.max(T.Select(m < n, m, n), 1),), "float32")
        for i in range(T.Select(m < n, m, n)):
            Copy[i] = A[i]
            B[i] = Copy[i]

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        size = T.Select(n > 2, n - 2, n)
        return R.call_tir(Module.head, (x,), R.Tensor((size,), "float32"), R.shape([size]))
""")
    for form in (module, passes.vm_pipeline()(module)):
        assert executor(form)["main"](np.arange(5, dtype="float32")).tolist() == [0, 1, 2]
