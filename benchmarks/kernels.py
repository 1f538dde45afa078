"""Kernels from TVM's LegalizeOps against the operators that they came from. Prints a Markdown table."""

import timeit

import numpy as np
from tvm import relax
from tvm.relax import op

import workbench as wb

CASES = {
    "matmul, 512 by 512": (op.matmul, [(512, 512), (512, 512)]),
    "conv2d, 64 channels of 56 by 56": (
        lambda x, weight: op.nn.conv2d(x, weight, padding=1),
        [(1, 64, 56, 56), (64, 64, 3, 3)],
    ),
    "softmax, 1024 by 1024": (op.nn.softmax, [(1024, 1024)]),
    "reshape, 1.5 million elements": (lambda x: op.reshape(x, (1536, 1024)), [(12, 128, 1024)]),
    "argmax, 8 by 50,257": (lambda x: op.argmax(x, 1), [(8, 50257)]),
}


def module_of(operator, shapes):
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(shape, "float32")) for i, shape in enumerate(shapes)]
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(operator(*params)))
    return builder.get()


def milliseconds(function, arrays):
    function(*arrays)
    return 1000 * min(timeit.repeat(lambda: function(*arrays), number=1, repeat=5))


def main():
    print("| | Operator, JAX | Kernel, JAX | Operator, NumPy | Kernel, NumPy |\n|---|---|---|---|---|")
    for name, (operator, shapes) in CASES.items():
        module = module_of(operator, shapes)
        forms = [wb.parse(each.script()) for each in (module, relax.transform.LegalizeOps()(module))]
        arrays = [np.random.default_rng(0).random(shape, "float32") for shape in shapes]
        times = [
            milliseconds(run(form)["main"], arrays) for run in (wb.compile, wb.interpret) for form in forms
        ]
        print(f"| {name} | {' | '.join(f'{time:.1f}' for time in times)} |")


if __name__ == "__main__":
    main()
