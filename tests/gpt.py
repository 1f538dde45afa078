"""A small GPT with its loss, for the tests of training steps and of pipelines."""

from dataclasses import dataclass

import numpy as np

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.script.ir_builder import IRBuilder


@dataclass(frozen=True)
class Gpt:
    """`main(tokens, labels, weights...)` gives the mean loss.

    Layer `i` has the weights `l<i>_*`, and its result is `h<i>`. On a `mesh`, the batch is split along the
    `data` axis, and the layers along the `tensor` axis, as in Megatron.
    """

    layers: int = 2
    batch: int | str = 8
    sequence: int = 4
    hidden: int = 16
    heads: int = 2
    vocabulary: int = 24
    dtype: str = "float32"
    calls: bool = True
    """Whether the layers are calls of one function."""
    fused_attention: bool = False
    tied: bool = True
    mesh: wb.DeviceMesh | None = None
    data: int | None = None
    tensor: int | None = None
    sequence_parallel: bool = False

    trainable = ("embedding", "positions", "l[0-9]*", "final_*")

    @property
    def _layer_shapes(self):
        """Each weight of a layer, with the dimension that tensor parallelism splits."""
        h = self.hidden
        norms = {f"{norm}_{part}": ((h,), None) for norm in ("norm1", "norm2") for part in ("gain", "bias")}
        attention = {"q": ((h, h), 0), "k": ((h, h), 0), "v": ((h, h), 0), "o": ((h, h), 1)}
        return norms | attention | {"up": ((4 * h, h), 0), "up_bias": ((4 * h,), 0), "down": ((h, 4 * h), 1)}

    @property
    def shapes(self):
        h, table = self.hidden, (self.vocabulary, self.hidden)
        layers = {
            f"l{i}_{name}": shape
            for i in range(self.layers)
            for name, (shape, _) in self._layer_shapes.items()
        }
        head = {"final_gain": (h,), "final_bias": (h,)} | ({} if self.tied else {"final_head": table})
        return {"embedding": table, "positions": (self.sequence, h)} | layers | head

    def weights(self, seed=0):
        random = np.random.default_rng(seed)
        return {
            name: (0.2 * random.standard_normal(shape) + name.endswith("gain")).astype("float32")
            for name, shape in self.shapes.items()
        }

    def data_for(self, seed=0, samples=None):
        """Tokens and labels. The samples differ in how many labels are ignored."""
        random = np.random.default_rng(seed)
        tokens = random.integers(self.vocabulary, size=(samples or self.batch, self.sequence))
        return tokens, np.where(random.random(tokens.shape) < 0.3, -100, (tokens + 1) % self.vocabulary)

    def module(self):
        function = self._layer_function()
        with IRBuilder() as builder, I.ir_module():
            if self.mesh:
                I.module_global_infos({"mesh": [self.mesh]})
            layer = I.decl_function("layer", function) if self.calls else self._layer
            with R.function():
                R.func_name("main")
                ids = R.Tensor((self.batch, self.sequence), "int64")
                tokens, labels = R.arg("tokens", ids), R.arg("labels", ids)
                w = {name: R.arg(name, R.Tensor(shape, self.dtype)) for name, shape in self.shapes.items()}
                with R.dataflow():
                    loss = self._loss(self._placed(tokens, 0), self._placed(labels, 0), w, layer)
                    R.output(loss)
                R.func_ret_value(loss)
        return builder.get()

    def _loss(self, tokens, labels, w, layer):
        table = self._placed(w["embedding"], None, 0)
        x = self._between(R.take(table, tokens, axis=0) + self._placed(w["positions"]))
        for i in range(self.layers):
            x = IRBuilder.name(f"h{i}", layer(x, *(w[f"l{i}_{name}"] for name in self._layer_shapes)))
        x = self._normed(x, self._placed(w["final_gain"]), self._placed(w["final_bias"]))
        logits = self._placed(
            R.linear(x, table if self.tied else self._placed(w["final_head"], None, 0)), 0, 2
        )
        scores = R.nn.log_softmax(R.reshape(logits, (-1, self.vocabulary)))
        return IRBuilder.name("loss", R.nn.nll_loss(scores, R.reshape(labels, (-1,))))

    def _layer_function(self):
        with IRBuilder() as builder, R.function(is_private=True):
            x = R.arg("x", R.Tensor((self.batch, self.sequence, self.hidden), self.dtype))
            weights = [
                R.arg(name, R.Tensor(shape, self.dtype)) for name, (shape, _) in self._layer_shapes.items()
            ]
            with R.dataflow():
                y = self._layer(x, *weights)
                R.output(y)
            R.func_ret_value(y)
        return builder.get()

    def _layer(self, x, *weights):
        w = {
            name: self._placed(weight, None, dim)
            for weight, (name, (_, dim)) in zip(weights, self._layer_shapes.items(), strict=True)
        }
        normed = self._normed(x, w["norm1_gain"], w["norm1_bias"])
        projected = (self._placed(R.linear(normed, w[name]), 0, 2) for name in "qkv")
        q, k, v = (R.reshape(each, (0, 0, self.heads, -1)) for each in projected)
        mixed = self._placed(R.reshape(self._attention(q, k, v), (0, 0, self.hidden)), 0, 2)
        x = x + self._between(R.linear(mixed, w["o"]))
        normed = self._normed(x, w["norm2_gain"], w["norm2_bias"])
        inner = R.nn.gelu(self._placed(R.linear(normed, w["up"]), 0, 2) + w["up_bias"])
        return x + self._between(R.linear(inner, w["down"]))

    def _attention(self, q, k, v):
        if self.fused_attention:
            return R.nn.attention(q, k, v, causal_mask="TopLeft")
        scores = R.permute_dims(q, (0, 2, 1, 3)) @ R.permute_dims(k, (0, 2, 3, 1))
        is_seen = R.tril(R.ones((self.sequence, self.sequence), "bool"))
        scores = scores * R.const((self.hidden // self.heads) ** -0.5, self.dtype)
        shares = R.nn.softmax(R.where(is_seen, scores, R.const(-np.inf, self.dtype)))
        return R.permute_dims(shares @ R.permute_dims(v, (0, 2, 1, 3)), (0, 2, 1, 3))

    def _normed(self, x, gain, bias):
        return self._between(R.nn.layer_norm(x, gain, bias, axes=-1))

    def _between(self, x):
        """The layout of the activations outside attention and the MLP."""
        return self._placed(x, 0, 1 if self.sequence_parallel else None)

    def _placed(self, x, along_data=None, along_tensor=None):
        if self.mesh is None:
            return x
        dims = {self.data: along_data, self.tensor: along_tensor}
        return R.dist.annotate_sharding(
            x, self.mesh, wb.Placement(map(dims.get, range(len(self.mesh.shape))))
        )


def losses(step, model, count, run=wb.compile):
    """The losses of `count` steps on two batches in turn, and the last state."""
    main, state, found = run(step)["main"], wb.training_state(step, model.weights()), []
    for index in range(count):
        loss, *new = main(*model.data_for(index % 2, None if isinstance(model.batch, int) else 8), **state)
        state.update(zip(state, new, strict=True))
        found.append(float(loss))
    return found, state
