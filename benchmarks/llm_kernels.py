"""One layer of a small Llama and its head, as TVM fuses them into kernels, and as dlight schedules those."""

from typing import Any

import tvm
from tvm import relax
from tvm.relax import op
from tvm.s_tir import dlight

from benchmarks.tvm_lowering import FUSION, passes

CUDA = tvm.target.Target("nvidia/nvidia-a100", host="llvm")
GPU_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback")


def fused_step(tokens: int | str, context: int | str, width: int, dtype: str = "float32") -> Any:
    """A size that is given by name is symbolic."""
    n, m = (tvm.tirx.Var(size, "int64") if isinstance(size, str) else size for size in (tokens, context))
    heads, hidden, vocabulary = width // 64, width * 8 // 3, width * 4
    shapes = {
        "x": (1, n, width),
        "keys": (1, m, heads, width // heads),
        "values": (1, m, heads, width // heads),
        "norm": (width,),
        "query": (width, width),
        "out": (width, width),
        "gate": (hidden, width),
        "up": (hidden, width),
        "down": (width, hidden),
        "head": (vocabulary, width),
    }
    params = [relax.Var(name, relax.TensorType(shape, dtype)) for name, shape in shapes.items()]
    x, keys, values, norm, query, out, gate, up, down, head = params
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            queries = op.reshape(op.linear(op.nn.rms_norm(x, norm), query), (1, n, heads, width // heads))
            scores = op.matmul(op.permute_dims(queries, (0, 2, 1, 3)), op.permute_dims(keys, (0, 2, 3, 1)))
            weights = op.nn.softmax(scores * relax.const((width // heads) ** -0.5, dtype))
            mixed = op.permute_dims(op.matmul(weights, op.permute_dims(values, (0, 2, 1, 3))), (0, 2, 1, 3))
            x = builder.emit(x + op.linear(op.reshape(mixed, (1, n, width)), out))
            normed = builder.emit(op.nn.rms_norm(x, norm))
            x = x + op.linear(op.nn.silu(op.linear(normed, gate)) * op.linear(normed, up), down)
            logits = builder.emit_output(op.linear(op.nn.rms_norm(x, norm), head))
        builder.emit_func_output(logits)
    return passes(["FuseTransposeMatmul", *FUSION, "DeadCodeElimination"])(builder.get())


def scheduled_for_gpu(module: Any) -> Any:
    with CUDA:
        return dlight.ApplyDefaultSchedule(*(getattr(dlight.gpu, name)() for name in GPU_RULES))(
            module.clone()
        )


def scheduled_for_cpu(module: Any) -> Any:
    with tvm.target.Target("llvm"):
        return dlight.ApplyDefaultSchedule(dlight.cpu.GEMV(), dlight.cpu.Reduction())(module.clone())
