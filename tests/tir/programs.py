"""Random Relax programs, built and lowered by real TVM."""

import random

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

BATCH = 3
"""The value of the symbolic size, in the programs that have one."""


class Program:
    """A chain of operators over one input. Each step takes the last value, and perhaps an earlier one."""

    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.builder = relax.BlockBuilder()
        self.dtype = self.random.choice(["float32", "float32", "float32", "float64", "int32"])
        shape = [self.random.randint(2, 6) for _ in range(self.random.choice([2, 3, 4, 4]))]
        is_symbolic = self.random.random() < 0.3
        self.input = self.array([BATCH, *shape[1:]] if is_symbolic else shape)
        stated = [tvm.tirx.Var("n", "int64"), *shape[1:]] if is_symbolic else shape
        self.values = [relax.Var("x", relax.TensorType(stated, self.dtype))]
        with self.builder.function("main", self.values[:1]):
            with self.builder.dataflow():
                for _ in range(self.random.randint(3, 6)):
                    self.values.append(self.builder.emit(self.step(self.values[-1])))
                last = self.values[-1]
                ending = self.random.choice([op.argmax, op.argmin])(self.values[0], self.axis(self.values[0]))
                result = self.builder.emit_output((last, self.builder.emit(ending)))
            self.builder.emit_func_output(result)

    def lowered(self):
        passes = relax.transform
        steps = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()]
        return tvm.transform.Sequential(steps)(self.builder.get())

    def array(self, shape):
        values = self.generator.normal(size=shape)
        return (values * 4 if self.dtype == "int32" else values).astype(self.dtype)

    def weights(self, *shape):
        return relax.const(self.array(shape), self.dtype)

    def axis(self, x):
        return self.random.randrange(x.ty.ndim)

    def step(self, x):
        """The first dimension stays first and whole, since it may be symbolic; the others are static."""
        sizes = [int(size) for size in list(x.ty.shape)[1:]]
        families = [self.elementwise, self.rearrange, self.reduce, self.index, self.product]
        if self.dtype != "int32":
            families += [self.activation, self.normalize, *[self.window] * 3 * (len(sizes) == 3)]
        return self.random.choice(self.random.choice(families)(x, sizes))()

    def inner_axis(self, sizes):
        axis = self.random.randrange(len(sizes))
        return axis + 1, sizes[axis]

    def elementwise(self, x, sizes):
        alike = [each for each in self.values if str(each.ty) == str(x.ty)]
        other = self.random.choice([self.weights(sizes[-1]), self.weights(*sizes), self.random.choice(alike)])
        three = relax.const(3, self.dtype)
        exact = [op.floor_divide, op.floor_mod, op.mod, op.bitwise_xor, op.left_shift] * (
            self.dtype == "int32"
        )
        return [
            *(lambda f=f: f(x, other) for f in (op.add, op.subtract, op.multiply, op.maximum, op.minimum)),
            *(lambda f=f: f(x, three) for f in (op.divide, *exact)),
            *(lambda f=f: f(x) for f in (op.abs, op.negative, op.square, op.tril, op.triu)),
            lambda: op.where(op.greater(x, other), x, op.add(other, three) if other in alike else other),
            lambda: op.clip(x, -1, 2),
        ]

    def activation(self, x, sizes):
        nn = op.nn
        plain = (nn.relu, nn.gelu, nn.gelu_tanh, nn.silu, nn.softplus, nn.leakyrelu, op.sigmoid, op.tanh)
        positive = op.add(op.abs(x), relax.const(1, self.dtype))
        return [
            *(lambda f=f: f(x) for f in (*plain, op.sin, op.cos, op.atan, op.erf, op.asinh)),
            *(lambda f=f: f(positive) for f in (op.log, op.sqrt, op.rsqrt)),
        ]

    def rearrange(self, x, sizes):
        first, (axis, size), count = x.ty.shape[0], self.inner_axis(sizes), int(np.prod(sizes))
        factor = self.random.choice([n for n in range(1, count + 1) if count % n == 0])
        order = self.random.sample(range(1, len(sizes) + 1), len(sizes))
        return [
            lambda: op.reshape(x, [first, factor, count // factor]),
            lambda: op.reshape(x, [first, *reversed(sizes)]),
            lambda: op.permute_dims(x, [0, *order]),
            lambda: op.flip(x, axis),
            lambda: op.concat([x, op.negative(x)], axis),
            lambda: op.repeat(x, 2, axis),
            lambda: op.tile(x, [2]),
            lambda: op.nn.pad(x, [0, 0] * len(sizes) + [1, 2]),
            lambda: op.split(op.concat([x, x], axis), [size - 1 or 1], axis)[1],
        ]

    def index(self, x, sizes):
        axis, size = self.inner_axis(sizes)
        rows = relax.const(self.generator.integers(0, size, 3), "int64")
        return [
            lambda: op.take(x, rows, axis),
            lambda: op.take(
                x, op.add(rows, relax.const(2, "int64")), axis, mode=self.random.choice(["clip", "wrap"])
            ),
            lambda: op.strided_slice(x, [axis], [size // 3], [size], [2]),
        ]

    def reduce(self, x, sizes):
        axis, _ = self.inner_axis(sizes)
        kinds = [op.sum, op.max, op.min, *[op.mean, op.variance] * (self.dtype != "int32")]
        return [lambda f=f: f(x, [axis], keepdims=len(sizes) < 3) for f in kinds]

    def product(self, x, sizes):
        return [lambda: op.matmul(x, self.weights(sizes[-1], self.random.randint(1, 5)))]

    def normalize(self, x, sizes):
        axis, _ = self.inner_axis(sizes)
        choices = [lambda: op.nn.softmax(x, axis), lambda: op.nn.log_softmax(x, axis)]
        if self.dtype == "float32":
            scale = self.weights(sizes[-1])
            choices += [
                lambda: op.nn.layer_norm(x, scale, self.weights(sizes[-1]), [-1], epsilon=0.1),
                lambda: op.nn.rms_norm(x, scale, [-1], epsilon=0.1),
            ]
        if self.dtype == "float32" and len(sizes) == 3:
            gain = self.weights(sizes[0])
            choices += [
                lambda: op.nn.attention(x, x, x),
                lambda: op.nn.group_norm(x, gain, gain, 1, 1, [2, 3], epsilon=0.1),
            ]
        return choices

    def window(self, x, sizes):
        stride, method = self.random.randint(1, 2), self.random.choice(["linear", "nearest_neighbor"])
        return [
            lambda: op.nn.conv2d(x, self.weights(3, sizes[0], 3, 2), strides=stride, padding=1),
            lambda: op.nn.conv2d(x, self.weights(sizes[0], 1, 2, 2), padding=1, dilation=2, groups=sizes[0]),
            lambda: op.nn.conv2d_transpose(x, self.weights(sizes[0], 2, 2, 2), strides=stride),
            lambda: op.nn.max_pool2d(x, (2, 3), strides=stride, padding=1),
            lambda: op.nn.avg_pool2d(x, (3, 2), strides=stride, padding=1),
            lambda: op.nn.adaptive_avg_pool2d(x, (3, 2)),
            lambda: op.image.resize2d(x, (4, 8), method=method),
        ]


def run_on_tvm(module, *arrays):
    machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, arrays))
    return result.numpy() if hasattr(result, "numpy") else tuple(each.numpy() for each in result)
