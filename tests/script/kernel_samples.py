"""Kernels that between them use each construct of TensorIR. TVM 0.27 reads all of them."""

SAMPLES = {
    "let": """
def f(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        x = T.float32()
        B[i] = T.Let(T.cos(x) + T.sin(x), where={x: A[i] * T.float32(2)})
        y: T.let[T.float32] = B[i]
        if T.likely(i < 3):
            B[i] = y + T.Cast("float32", T.Add(0, i))
""",
    "int32 sizes": """
def f(a: T.handle, b: T.handle, m: T.int32):
    n, k = T.int32(), T.int64()
    A = T.match_buffer(a, (n, 4), "float32")
    B = T.match_buffer(b, (n + 1, k, m), "float32")
    for i in range(n):
        B[i, 0, 0] = A[i, 0]
""",
    "strides": """
def f(a: T.handle, b: T.handle, C: T.Buffer((4, 4), "int32", offset_factor=4, align=16)):
    s, o = T.int32(), T.int32()
    A = T.match_buffer(a, (4, 4), strides=(s, 1), elem_offset=o)
    B = T.match_buffer(b, (T.int64(4), T.int64(4)), strides=("p", "q"))
    C[0, 0] = s + o + C.elem_offset + T.Cast("int32", B.strides[0])
""",
    "vectors": """
def f(A: T.Buffer((16,), "float32"), B: T.Buffer((4,), "float32x4"), U: T.Buffer((4,), "uint32")):
    A[0:8:2] = B[0] + T.Shuffle([B[1], B[2]], [0, 1, 4, 5])
    v: T.let[T.float32x4] = A[T.Ramp(4, 1, 4)] * T.Broadcast(T.float32(2), 4)
    B[3] = T.Select(v < B[0], v, T.Cast("float32x4", T.Ramp(0, 2, 4)))
    U[0:4] = T.reinterpret("uint32x4", v)
    A[15] = T.Shuffle([v], [3]) + T.reinterpret("float32", U[0])
""",
    "aliases": """
def f(A: T.Buffer((4, 4), "float32"), p: T.handle("float32", "global"), h: T.handle):
    Flat = T.decl_buffer((16,), "float32", data=A.data)
    Column = T.decl_buffer((4,), "float32", data=p, strides=(4,), elem_offset=1)
    Tile = T.alloc_buffer((4,), scope="shared", annotations={"tirx.volatile": True})
    Viewed = A.view(2, 8)
    Tile[0] = Column[0] + Viewed[1, 1]
    Flat[0] = Tile[0]
""",
    "threads": """
def f(A: T.Buffer((32,), "float32"), B: T.Buffer((1,), "float32")):
    ty = T.env_thread("threadIdx.y")
    with T.launch_thread(ty, 2):
        B[0] = T.Cast("float32", ty)
    T.launch_thread(ty, 2)
    tx = T.launch_thread("threadIdx.x", 32)
    Sum = T.alloc_buffer((1,), "float32", scope="local")
    with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", 0):
        T.tvm_thread_allreduce(T.uint32(1), A[tx], T.bool(True), Sum[0], tx)
    T.tvm_storage_sync("shared")
    T.attr({"pragma_unroll_explicit": 1})
    if T.tvm_thread_invariant(tx < 32):
        B[0] = T.tvm_warp_shuffle(T.tvm_warp_activemask(), Sum[0], 0, 32, 32)
""",
    "wmma": """
def f(A: T.Buffer((16, 32), "float16")):
    F = T.sblock_alloc_buffer((16, 16), "float16", scope="wmma.matrix_a")
    for i in range(2):
        with T.sblock("load"):
            vi = T.axis.spatial(2, i)
            T.reads(A[0:16, vi * 16 : vi * 16 + 16])
            T.writes(F[0:16, 0:16])
            S = T.match_buffer(
                A[0:16, vi * 16 : vi * 16 + 16], (16, 16), "float16", strides=("s1", "s0"), offset_factor=16
            )
            D = T.match_buffer(F[0:16, 0:16], (16, 16), "float16", scope="wmma.matrix_a", offset_factor=16)
            T.tvm_load_matrix_sync(
                D.data, 16, 16, 16, D.elem_offset // 256, S.access_ptr("r", "float16"),
                S.strides[0], "row_major"
            )
""",
    "calls": """
def f(A: T.Buffer((8,), "float32"), h: T.handle):
    T.evaluate(T.call_extern("int32", "f", A.access_ptr("w", "float32", offset=2), T.address_of(A[1]), h))
    T.call_packed("my.function", A, 1, T.float32(0.5), "text")
    A[0] = T.call_pure_extern("float32", "cbrtf", A[1]) + T.fma(A[1], A[2], A[3])
    shape: T.let[T.handle("int64", "global")] = T.tvm_struct_get(h, 0, 2, T.handle("int64", "global").ty)
    assert not T.isnullptr(shape), ("ValueError", ["no ", "shape"])
""",
    "jumps and variables": """
def f(A: T.Buffer((8,), "int32"), n: T.int32) -> T.int32:
    total: T.int32 = 0
    limit: T.int32 = n * 2
    last: T.int32
    for i in range(8):
        if A[i] < 0:
            continue
        if total > limit:
            break
        total += A[i]
        last = i
    return total + last
""",
}


def sample(name, options="s_tir=True"):
    return f"@T.prim_func({options}){SAMPLES[name]}"
