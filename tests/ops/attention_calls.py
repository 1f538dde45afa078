"""Calls of attention, drawn at random, with what PyTorch makes of them."""

from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.script import relax as R


@dataclass(frozen=True)
class Attention:
    batch: int = 1
    queries: int = 11
    keys: int = 11
    heads: int = 4
    kv_heads: int = 2
    bias: tuple[int, int, int] | None = None
    """Its sizes but the last."""
    causal_mask: str | None = None
    window_size: int | None = None
    scale: float | None = None
    dtype: str = "float32"

    @classmethod
    def drawn(cls, rng: Random) -> Self:
        """Every query sees a key."""
        batch, queries, kv_heads = rng.randint(1, 2), rng.choice([1, 3, 8, 11, 16]), rng.choice([1, 2, 3, 4])
        heads, mask = kv_heads * rng.choice([1, 2, 4]), rng.choice([None, "TopLeft", "BottomRight"])
        bias = tuple(rng.choice([1, size]) for size in (batch, heads, queries))
        return cls(
            *(batch, queries, queries + rng.choice([0, 0, 5, 8, 24]), heads, kv_heads),
            *(rng.choice([None, bias]), mask, mask and rng.choice([None, 1, 3, 6]), rng.choice([None, 0.25])),
        )

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the operands, and last of the result's gradient."""
        rows, columns = (self.batch, self.queries, self.heads), (self.batch, self.keys, self.kv_heads)
        bias = {"bias": (*self.bias, self.keys)} if self.bias else {}
        return {"q": (*rows, 3), "k": (*columns, 3), "v": (*columns, 2), **bias, "seed": (*rows, 2)}

    def inputs(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [random.normal(size=shape).astype(numpy_dtype(self.dtype)) for shape in self.shapes.values()]

    def module(self, *, with_gradients: bool = False, starts=()) -> wb.IRModule:
        """It returns the result, and perhaps the gradients. `starts` are those of packed queries and keys."""
        ws = wb.Workspace()
        with ws.function("main"):
            *operands, seed = (R.arg(name, R.Tensor(dims, self.dtype)) for name, dims in self.shapes.items())
            options = {name: getattr(self, name) for name in ("scale", "causal_mask", "window_size")}
            bounds = [R.const(x, "int32") for each in starts for x in (each, each[-1])]
            call = (R.nn.attention_var_len if starts else R.nn.attention).call(*operands, *bounds, **options)
            result = R.emit(call)
            gradients = call.op.gradient(call, result, seed)[: len(operands)] if with_gradients else ()
            R.func_ret_value((result, *gradients))
        return ws.module

    def visible(self) -> np.ndarray:
        lag = np.arange(self.queries)[:, None] - np.arange(self.keys)
        lag += abs(self.keys - self.queries) if self.causal_mask == "BottomRight" else 0
        return (lag >= 0) & (lag < (self.window_size or np.inf)) | (self.causal_mask is None)

    def by_interpreter(self) -> list[np.ndarray]:
        """What JAX is compared with. The same draws hold the interpreter to PyTorch."""
        return wb.interpret(self.module(with_gradients=True))["main"](*self.inputs())

    def by_pytorch(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The result and the gradients, in float64."""
        import torch  # the environment of the newest JAX lacks it

        *operands, seed = (torch.tensor(x.astype("float64"), requires_grad=True) for x in inputs)
        hidden = torch.tensor(np.where(self.visible(), 0, -np.inf))
        result = torch.nn.functional.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in operands[:3]),
            attn_mask=sum(operands[3:], hidden),
            scale=self.scale,
            enable_gqa=True,
        ).transpose(1, 2)
        return [x.detach().numpy() for x in (result, *torch.autograd.grad(result, operands, seed))]


def assert_all_close(actual, expected, tolerance=2e-5):
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        wide = (np.asarray(x).astype("float64") for x in (ours, theirs))
        np.testing.assert_allclose(*wide, tolerance, tolerance, err_msg=f"result {position}")
