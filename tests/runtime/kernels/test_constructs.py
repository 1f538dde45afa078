"""Vectors, pointers, jumps and intrinsics: the executor and the reference each give NumPy's numbers."""

import numpy as np
import pytest
from runtime.kernels.running import arguments, both_backends, kernel, on_jax, on_numpy, poisoned

import workbench as wb
from workbench.runtime.kernels.reference import run_reference

FLOATS = 'A: T.Buffer((4, 8), "float32"), B: T.Buffer((4, 8), "float32")'
WORDS = 'A: T.Buffer((8,), "uint32"), B: T.Buffer((8,), "uint32")'

CASES = {
    "let": (
        FLOATS,
        """
        for i, j in T.grid(4, 8):
            x = T.float32()
            B[i, j] = T.if_then_else(T.likely(j > 0), T.Let(x * x, where={x: A[i, j - 1]}), T.float32(0))
        """,
        lambda a, b: np.pad(a[:, :-1] ** 2, ((0, 0), (1, 0))),
    ),
    "a vector is read before it is written": (
        FLOATS,
        """
        for i in range(4):
            B[i, 1:8] = B[i, 0:7] + T.Broadcast(A[i, 0], 7)
        """,
        lambda a, b: np.hstack([b[:, :1], b[:, :7] + a[:, :1]]),
    ),
    "buffers of vectors, ramps and shuffles": (
        FLOATS,
        """
        V = T.decl_buffer((8,), "float32x4", data=A.data)
        for i in range(4):
            pair: T.let[T.float32x4] = T.Shuffle([V[2 * i], V[2 * i + 1]], [7, 0, 5, 2])
            B[i, T.Ramp(6, -2, 4)] = pair
            B[i, T.Ramp(1, 2, 4)] = T.Select(pair > T.Broadcast(T.float32(0), 4), pair, V[0])
        """,
        lambda a, b: np.stack([(p := a[:, [7, 0, 5, 2]])[:, ::-1], np.where(p > 0, p, a[0, :4])], -1).reshape(
            4, 8
        ),
    ),
    "reinterpret": (
        FLOATS,
        """
        for i, j in T.grid(4, 8):
            B[i, j] = T.reinterpret("float32", T.reinterpret("uint32", A[i, j]) ^ T.uint32(2147483648))
        """,
        lambda a, b: -a,
    ),
    "reinterpret across lanes": (
        WORDS,
        """
        for i in range(8):
            B[i] = T.reinterpret("uint32", T.Shuffle([T.reinterpret("uint8x4", A[i])], [3, 2, 1, 0]))
        """,
        lambda a, b: a.byteswap(),
    ),
    "an alias with strides and an offset": (
        FLOATS,
        """
        columns = T.decl_buffer((7, 4), "float32", data=A.data, strides=(1, 8), elem_offset=1)
        flat = T.decl_buffer((32,), "float32", data=B.data)
        for i, j in T.grid(7, 4):
            flat[i * 4 + j] = columns[i, j]
        B[3, 7] = B[0, 1]
        """,
        lambda a, b: np.hstack([a[:, 1:].T.ravel(), b[3, 4:7], a[1, 1]]).reshape(4, 8),
    ),
    "aliases of other widths": (
        WORDS,
        """
        halves = T.decl_buffer((16,), "uint16", data=B.data)
        wide = T.decl_buffer((4,), "uint64", data=A.data)
        for i in range(4):
            halves[4 * i + 1] = T.Cast("uint16", wide[i] >> T.uint64(32))
        B[1] = B[0] + T.uint32(1)
        """,
        lambda a, b: np.hstack(
            [(c := b | np.where(np.arange(8) % 2, 0, np.roll(a, -1) << 16))[0], c[0] + 1, c[2:]]
        ),
    ),
    "pointers into scratch and into a window": (
        FLOATS,
        """
        pool = T.alloc_buffer((64,), "uint8")
        for i in range(4):
            with T.sblock("row"):
                row = T.match_buffer(A[i, 0:8], (8,), offset_factor=1)
                source = T.decl_buffer((7,), "float32", data=row.access_ptr("r", offset=1))
                staged = T.decl_buffer((7,), "float32", data=T.address_of(pool[8]))
                for j in range(7):
                    staged[j] = source[j]
                for j in range(7):
                    B[i, j] = staged[6 - j]
                B[i, 7] = T.Cast("float32", row.elem_offset)
        """,
        lambda a, b: np.hstack([a[:, :0:-1], 8 * np.arange(4)[:, None]]),
    ),
    "handles": (
        'a: T.handle, b: T.handle("float32")',
        """
        A = T.decl_buffer((32,), "float32", data=a)
        B = T.decl_buffer((32,), "float32", data=b)
        for i in range(32):
            B[i] = A[31 - i]
        """,
        lambda a, b: a[::-1, ::-1],
    ),
    "break and continue": (
        FLOATS,
        """
        for i in range(4):
            B[i, 0] = T.float32(0)
            for j in range(8):
                if j == i:
                    continue
                if j > i + 2:
                    break
                B[i, 0] = B[i, 0] + A[i, j]
        """,
        lambda a, b: np.hstack([(a * (np.tri(4, 8, 2) - np.eye(4, 8))).sum(1, keepdims=True), b[:, 1:]]),
    ),
}


@pytest.mark.sliced(second=9)
@pytest.mark.parametrize("run", [poisoned, on_jax, run_reference])
@pytest.mark.parametrize("name", CASES)
def test_a_construct(name, run):
    signature, body, expected = CASES[name]
    args = arguments(kernel(WORDS if signature == WORDS else FLOATS, "T.evaluate(0)"))
    np.testing.assert_allclose(run(kernel(signature, body), args)[1], expected(*args), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("T.clz(x)", lambda x: 32 - int(np.uint32(x)).bit_length()),
        ("T.q_multiply_shift(x, 1518500250, 31, -2)", lambda x: np.floor(int(x) * 1518500250 / 2**33 + 0.5)),
        ('T.ldexp(T.Cast("float32", x), -3)', lambda x: np.float32(x) / 8),
        ('T.call_pure_extern("float32", "fabsf", T.Cast("float32", x))', lambda x: abs(np.float32(x))),
        (
            'T.dp4a(T.reinterpret("int8x4", x), T.Broadcast(T.int8(2), 4), 1)',
            lambda x: 2 * x[None].view("int8").sum() + 1,
        ),
    ],
)
def test_an_intrinsic_that_is_a_formula(formula, expected):
    function = kernel(
        'A: T.Buffer((5,), "int32"), B: T.Buffer((5,), "float64")',
        f'for i in range(5):\n    x: T.let[T.int32] = A[i]\n    B[i] = T.Cast("float64", {formula})',
    )
    given = np.array([0, 1, -7, 70_000, 2**31 - 1], "int32")
    np.testing.assert_array_equal(on_numpy(function, [given, np.zeros(5)])[1], list(map(expected, given)))


@pytest.mark.parametrize("load", [wb.interpret, wb.compile])
def test_a_kernel_returns_a_value(load):
    module = wb.parse("""
@I.ir_module
class Module:
    @T.prim_func
    def find(A: T.Buffer((2, 3), "int32"), wanted: T.int32) -> T.int32:
        for i, j in T.grid(2, 3):
            if A[i, j] == wanted:
                return i * 3 + j
            A[i, j] = 0
        return -1
""")
    find, data = load(module)["find"], np.array([[5, 6, 7], [8, 8, 9]], "int32")
    assert run_reference(module["find"], [data, 8])[-1] == find(data, 8) == 3
    np.testing.assert_array_equal(data, [[0, 0, 0], [8, 8, 9]])
    assert find(data, 5) == -1


@both_backends
def test_an_unknown_call_fails_only_where_it_is_reached(run):
    function = kernel(
        'A: T.Buffer((4,), "int32"), mode: T.int32',
        """
        for i in range(4):
            A[i] = T.if_then_else(A[i] < 0, T.call_extern("int32", "repair", A[i]), A[i] + 1)
        if mode == 1:
            T.call_extern("int32", "flush", A.data)
        """,
    )
    data = np.arange(4, dtype="int32")
    np.testing.assert_array_equal(run(function, [data, 0])[0], data + 1)
    with pytest.raises(wb.UnsupportedError, match="flush") as raised:
        run(function, [data, 1])
    assert raised.value.location.line == 7
    with pytest.raises(wb.WorkbenchError, match="repair"):
        run(function, [data - 1, 0])


@both_backends
def test_an_alias_cannot_leave_the_memory_under_it(run):
    body = 'flat = T.decl_buffer((64,), "float32", data=A.data)\nB[0, 0] = flat[32]'
    with pytest.raises(wb.WorkbenchError, match="out of bounds"):
        run(function := kernel(FLOATS, body), arguments(function))


def test_a_length_from_data_is_not_padded_to_the_range_of_its_dtype():
    function = kernel(
        'N: T.Buffer((1,), "int32"), B: T.Buffer((1,), "int32")',
        "for i in range((N[0] + 255) // 256):\n    B[0] = B[0] * 2",
    )
    assert on_numpy(function, [np.array([600], "int32"), np.ones(1, "int32")])[1] == 8
    assert "depends on data" in wb.kernel_tiers(function)[0].reason
