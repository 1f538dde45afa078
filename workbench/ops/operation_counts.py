"""The arithmetic of the operators that do not make one operation for each element of their result.

Contractions and windows are counted exactly, with a window's padding and an attention's masked scores
included. A function such as `exp` counts as one operation, and moving or making an element as none.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from workbench.ir import Op
from workbench.ops.declaration import Operator
from workbench.ops.nn.layouts import read_layout
from workbench.ops.nn.windows import SPATIAL_AXES
from workbench.ops.operands import TensorArg
from workbench.symbolic import Dim, product

Results: TypeAlias = Sequence[Sequence[Dim]]

_SOFTMAX = 5
"""A maximum, a subtraction, an exponential, a sum and a division."""


def _counts(*names: str) -> Callable[[Callable[..., Dim]], Callable[..., Dim]]:
    def register(rule: Callable[..., Dim]) -> Callable[..., Dim]:
        for name in names:
            declared = Op.registry[name]
            assert isinstance(declared, Operator)
            declared.counted_by(rule)
        return rule

    return register


def _of_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in SPATIAL_AXES]


def _elements(x: TensorArg) -> Dim:
    return product(x.dims or ())


def _per_input_element(count: int) -> Callable[..., Dim]:
    return lambda data, *_: _elements(data) * count


@_counts("matmul")
def _matmul(x1: TensorArg, x2: TensorArg, *, out: Results) -> Dim:
    return 2 * product(out[0]) * (x1.dims or ())[-1]


def _kernel_sizes(weight: TensorArg, kernel_layout: str, rank: int) -> list[Dim]:
    return read_layout(kernel_layout, "OI" + SPATIAL_AXES[rank]).sizes(weight)


@_counts(*_of_each_rank("nn.conv{}d"))
def _convolution(
    data: TensorArg, weight: TensorArg, *, strides: Sequence[int], kernel_layout: str, out: Results
) -> Dim:
    _, inputs, *taps = _kernel_sizes(weight, kernel_layout, len(strides))
    return 2 * product([*out[0], inputs, *taps])


@_counts(*_of_each_rank("nn.conv{}d_transpose"))
def _transposed_convolution(
    data: TensorArg, weight: TensorArg, *, strides: Sequence[int], kernel_layout: str
) -> Dim:
    outputs, _, *taps = _kernel_sizes(weight, kernel_layout, len(strides))
    return 2 * product([_elements(data), outputs, *taps])


@_counts(*_of_each_rank("nn.max_pool{}d", "nn.avg_pool{}d"))
def _pooling(data: TensorArg, *, pool_size: Sequence[int], out: Results) -> Dim:
    return product([*out[0], *pool_size])


@_counts("nn.attention", "nn.attention_bias", "nn.attention_var_len")
def _attention(query: TensorArg, key: TensorArg, value: TensorArg, *_: TensorArg) -> Dim:
    *rows, features = query.of_rank(4)
    scores = product([*rows, key.of_rank(4)[1]])
    return scores * (2 * features + 1 + _SOFTMAX + 2 * value.of_rank(4)[3])


_counts(
    *("sum", "prod", "max", "min", "mean", "argmax", "argmin", "collapse_sum_to", "collapse_sum_like"),
    *("topk", "median", *_of_each_rank("nn.adaptive_avg_pool{}d")),
)(_per_input_element(1))
_counts("nn.cross_entropy_with_logits")(_per_input_element(2))
_counts("variance", "std", "nn.rms_norm")(_per_input_element(4))
_counts("nn.softmax", "nn.log_softmax")(_per_input_element(_SOFTMAX))
_counts("nn.layer_norm", "nn.group_norm", "nn.instance_norm", "nn.batch_norm")(_per_input_element(7))
_counts(
    *("reshape", "flatten", "expand_dims", "squeeze", "nn.batch_flatten", "layout_transform"),
    *("permute_dims", "flip", "reverse_sequence", "broadcast_to", "repeat", "tile", "nn.pixel_shuffle"),
    *("concat", "stack", "split", "meshgrid", "nn.pad", "strided_slice", "slice_scatter", "tril", "triu"),
    *("take", "gather_elements", "gather_nd", "index_tensor", "astype", "wrap_param", "to_vdevice"),
    *("zeros", "zeros_like", "ones", "ones_like", "full", "full_like", "eye", "eye_like", "arange"),
    *("dist.local_slice", "dist.fill_padding", "dist.redistribute_replica_to_shard"),
)(lambda *_: 0)
