"""Calls of PyTorch at the corners of each operator's meaning. Each family makes many."""

import itertools
import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -2.5, 0.1, 1e-6, 1000.0, math.inf, -math.inf, math.nan]
FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


def integers(*shape, low=-9, high=10, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)


@family
def unary():
    names = (
        "abs neg sign exp expm1 exp2 log log1p log2 log10 sqrt rsqrt reciprocal erf sigmoid sin cos tan asin"
    )
    names += " acos atan sinh cosh tanh asinh acosh atanh ceil floor round trunc isnan isinf isfinite signbit"
    for name in [*names.split(), "logical_not", "relu", "erfc", "erfinv", "lgamma", "digamma"]:
        for x in torch.tensor(EDGES), torch.randn(5).bfloat16(), integers(5, dtype=torch.int32):
            getattr(torch, name)(x)
    torch.round(torch.randn(5) * 100, decimals=-1), ~integers(3), ~torch.tensor([True, False])


@family
def activations():
    x = torch.randn(3, 4) * 8
    F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.leaky_relu(x, 0.2), F.softplus(x, 2, 5)
    F.elu(x, 0.5), F.selu(x), F.hardtanh(x, -2, 3), F.hardswish(x), F.mish(x), F.logsigmoid(x)
    x.softmax(0), x.bfloat16().softmax(-1, torch.float32), x.log_softmax(1), x[0, 0].softmax(0)
    aten._safe_softmax(torch.tensor([[-math.inf, -math.inf], [0.0, -math.inf]]), 1)


@family
def promotion():
    operands = [integers(3, low=1, dtype=torch.uint8), integers(3, low=1), torch.rand(3).half() + 1]
    operands += [torch.tensor(2.1, dtype=torch.float64), 3, 1.3]
    for a, b in itertools.product(operands[:4], operands):
        a + b, a * b, a / b, a % b, a >= b, a == b, torch.where(torch.tensor([True, False, True]), a, b)
    flags = torch.tensor([True, False])
    flags + flags, flags * flags, flags * 2.5, flags & True, flags ^ flags, torch.maximum(flags, ~flags)
    torch.add(operands[2], 3, alpha=0.3), 2 - operands[1], operands[1] << 2, operands[1] >> operands[0]
    torch.tensor([1e-3]).half() * 1e5  # the number itself overflows float16


@family
def division_and_powers():
    a, b = torch.tensor(EDGES)[:, None], torch.tensor(EDGES)
    for x, y in (a, b), (integers(9, 1), torch.tensor([-4, -1, 3])):
        x // y, torch.div(x, y, rounding_mode="trunc"), x % y, x.fmod(y), x**y
        torch.fmax(x, y), torch.minimum(x, y), x.clamp(y), x.clamp(2, -1), x.clamp(max=0.5)
    a**0.5, a**-0.5, a**2, a**3, 2**a, a.atan2(b), a.hypot(b), a.copysign(b[:-1]), a.logaddexp(b)


@family
def making_and_moving():
    x = torch.randn(2, 3, 4)
    torch.arange(7, -3, -2), torch.arange(0.1, 1, 0.3), torch.arange(0), torch.linspace(0, 1, 5), torch.eye(3)
    torch.full((2, 0), 1), torch.full_like(x, 2.7, dtype=torch.int8), x.tril(-1), x.triu(1)
    x.view(-1, 2), x[:1].squeeze(), x.unsqueeze(-1).expand(2, 2, 3, 4, 5), x.permute(2, -3, 1), x.flip(0, -1)
    x.repeat(2, 1, 0, 2), x.roll(2, 1), torch.cat([x, torch.empty(0), x.int()], -1), torch.stack([x, x], -1)
    for mode, pads in itertools.product(["constant", "reflect", "replicate"], [(2, 1), (-1, 3, 1, 0)]):
        F.pad(x, pads, mode)
    F.pad(x.long(), (1, 1), value=7), F.pixel_shuffle(x.view(4, 3, 2), 2), aten.copy(x, integers(4))


@family
def slices():
    x = torch.randn(5, 4, 3)
    for start, end, step in itertools.product([None, -9, -2, 1, 9], [None, -9, -1, 3], [1, 2]):
        torch.slice_scatter(x, -aten.slice(x, 1, start, end, step), 1, start, end, step)
    x[-1], x.select_scatter(x[:, 0], 1, -1), x.split([2, 0, 3]), x.split(2, -1), x.unfold(1, 2, 2)
    x.diagonal(-2, 2, 1), x.diagonal(9), x.diagonal_scatter(-x.diagonal(1), 1)
    x.transpose(0, 1).as_strided((2, 3), (5, 2), 1), x.as_strided_scatter(torch.randn(2, 3), (2, 3), (7, 2))


@family
def indexing():
    x, every = torch.randn(4, 5, 3, 2), None
    rows, columns, mask = torch.tensor([[3], [-4]]), torch.tensor([0, -1, 1]), torch.randn(5, 3) > 0
    for at in [rows], [every, rows, columns], [rows, every, columns], [every, mask], [rows[:0], columns]:
        picked = aten.index(x, at)
        aten.index_put(x, at, -picked), aten.index_put(x, at, torch.tensor(2.0))
        aten.index_put(x, at, torch.randn(2), True)
    aten.index_put(x, [torch.tensor([1, 1])], x[:2], True), x.index_copy(2, torch.tensor([2]), x[:, :, :1])
    x.index_select(1, torch.tensor(2)), F.embedding(rows.abs(), x[0, :, 0]), mask.nonzero()
    x[0, ..., 0].masked_scatter(mask, x), x[0, ..., 0].masked_select(mask), x.put(columns, x[0, 0, :, 0])
    torch.nonzero_static(mask, size=12)


@family
def scatters():
    at = torch.tensor([[0, 2], [2, 2], [0, 1]])
    for x, source in (torch.randn(4, 3), torch.randn(5, 3)), (integers(4, 3), integers(5, 3)):
        for reduce, include_self in itertools.product(["sum", "prod", "mean", "amax", "amin"], [True, False]):
            x.scatter_reduce(0, at, source, reduce, include_self=include_self)
        x.gather(1, at), x.scatter(1, at, 3), x.scatter(0, at[:1], source), x.scatter_add(-1, at, source)
    weight, words, starts = torch.randn(6, 3), torch.tensor([1, 5, 2, 2, 0]), torch.tensor([0, 2, 2, 5])
    for mode in "sum", "mean", "max":
        F.embedding_bag(words, weight, starts, mode=mode, include_last_offset=True, padding_idx=5)


@family
def reductions():
    with_nan = torch.tensor([[1.0, math.nan, 3.0], [2.0, 2.0, -math.inf]])
    for x in with_nan, integers(2, 3, dtype=torch.int8), torch.randn(2, 3) > 0, torch.tensor(2.0):
        x.sum(), x.sum(-1, True), x.prod(0), x.amax(), x.amin(0), x.any(0), x.all(), x.any(())
        x.max(-1), x.min(0, True), x.cumsum(0), x.cumprod(-1), x.cummax(-1), x.cummin(-1)
    x, empty = torch.randn(3, 5, 2), torch.randn(0, 2)
    x.argmax(), x.argmin(keepdim=True), x.mean((0, -1)), x.var(1), x.std((0, 1), correction=2)
    torch.var_mean(x, 0), x[:1].var(0), x.logsumexp(1), x.logcumsumexp(1), x.bfloat16().mean()
    empty.sum(0), empty.prod(), empty.mean(0), empty.any(0), empty.all(0)
    for order in 0, 1, 2, 3.5, math.inf:
        torch.linalg.vector_norm(x, order, 1), torch.cdist(x, x[0], order), F.pdist(x[0], order)


@family
def ordering():
    x, ties = torch.randn(3, 6), torch.tensor([2.0, math.nan, 1.0, 2.0, 0.0, 1.0])
    ties.sort(stable=True), ties.sort(stable=True, descending=True), ties.median(0), x.median(), x.median(1)
    x.topk(2), x.topk(0), x.topk(2, 0, largest=False), x.kthvalue(2), x[0, 0].sort()
    counts, bounds = torch.tensor([2, 0, 3, 3, 1]), torch.tensor([[0, 1, 1, 3], [-1, 0, 2, 2]])
    for right in False, True:
        (
            torch.bucketize(ties, bounds[0], right=right),
            torch.searchsorted(bounds, ties.view(2, 3), right=right),
        )
    counts.bincount(minlength=6), counts.bincount(x[0, :5]), x.histc(4), counts.float().histc(3, 0, 2)
    torch.repeat_interleave(counts), counts.unique(True, True, True), counts.unique_consecutive(True, True)


@family
def products():
    x, weight, bias = torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(5)
    F.linear(x, weight), F.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()), x @ weight[0]
    torch.addmm(bias * math.nan, x[0], weight.T, beta=0, alpha=2), torch.baddbmm(bias[:3], x, x.mT, beta=3)
    torch.einsum("bij,kj->bki", x, weight), torch.einsum("...j, kj -> k", x, weight)
    ends = torch.tensor([1, 1, 6, 7], dtype=torch.int32)
    torch._grouped_mm(torch.randn(7, 8), torch.randn(4, 8, 4), ends)
    square = torch.randn(2, 5, 5) + 4 * torch.eye(5)
    for upper, unit in itertools.product([False, True], repeat=2):
        torch.linalg.solve_triangular(square, weight, upper=upper, unitriangular=unit)


@family
def attention():
    query, key, value = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 6)
    mask = torch.randn(2, 1, 3, 5) > 0
    mask[0, 0, 1] = False
    bias = torch.where(mask, torch.randn(4, 3, 5), -math.inf)
    for options in {}, {"is_causal": True}, {"attn_mask": mask}, {"attn_mask": bias, "scale": 0.7}:
        F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)
    F.scaled_dot_product_attention(query[0, 0], key[0, 0], value[0, 0], mask[0, 0, :, :1])
    F.scaled_dot_product_attention(query.view(2, 2, 2, 3, 8), key, value, mask[:, None])


@family
def norms():
    x, weight, bias = torch.randn(3, 4, 5) + 2, torch.randn(4), torch.rand(4)
    F.layer_norm(x, (4, 5)), F.layer_norm(x.mT.bfloat16(), (4,), weight, bias), F.rms_norm(x.half(), (5,))
    F.rms_norm(x.mT, (4,), weight, 0.1), F.group_norm(x, 2, weight), F.group_norm(x[..., 0], 1)
    aten.native_layer_norm(x, [5], None, None, 0.1), aten.native_group_norm(x, weight, bias, 3, 4, 5, 2, 0.1)
    aten._native_batch_norm_legit_no_training(x, None, bias, weight, bias, 0.1, 0.01)
    aten._native_batch_norm_legit.no_stats(x, weight, None, True, 0.1, 0.01)
    aten._native_batch_norm_legit_functional(x, weight, bias, weight, bias, True, 0.3, 0.01)


@family
def convolutions():
    for rank, transposed in itertools.product([1, 2, 3], [False, True]):
        x, weight = torch.randn(2, 4, *[8, 6, 5][:rank]), torch.randn(4, 2, *[3, 2, 2][:rank])
        for stride, dilation in (2, 1), (1, 2):
            geometry = [stride] * rank, [1] * rank, [dilation] * rank, transposed, [int(transposed)] * rank, 2
            y = aten.convolution(x, weight, torch.randn(4), *geometry)
            aten.convolution_backward(torch.randn(y.shape), x, weight, [4], *geometry, [True] * 3)


@family
def pooling():
    x = integers(2, 3, 7, 6).float()
    with_nan = torch.where(x > 6, math.nan, x)
    for taps, stride, pad, ceil in itertools.product([2, 3], [2, 3], [0, 1], [False, True]):
        F.max_pool2d(x[0], taps, stride, pad, ceil_mode=ceil)
        y, at = F.max_pool2d(with_nan, taps, stride, pad, 2, ceil, return_indices=True)
        aten.max_pool2d_with_indices_backward(y, x, [taps], [stride], [pad], [2], ceil, at)
        for rest in (True, None), (False, None), (False, 5):
            y = F.avg_pool2d(x, taps, stride, pad, ceil, *rest)
            aten.avg_pool2d_backward(y, x, [taps], [stride], [pad], ceil, *rest)
    (
        F.max_pool1d(x[0], 2),
        F.avg_pool1d(x[0], 3, 2),
        F.avg_pool3d(x, 2),
        F.max_pool3d(x, 2, return_indices=True),
    )
    F.adaptive_max_pool2d(x, (3, 8), True), F.adaptive_avg_pool1d(x[0], 4), F.adaptive_avg_pool3d(x, 2)
    aten._adaptive_avg_pool2d_backward(F.adaptive_avg_pool2d(x, (5, 4)), x)


@family
def resampling():
    x = torch.randn(1, 2, 5, 7)
    for target in {"size": (1, 10)}, {"size": (8, 3)}, {"scale_factor": 2}, {"scale_factor": (1.7, 0.6)}:
        F.interpolate(x, **target), F.interpolate(x, mode="nearest-exact", **target)
        for mode, corners, antialias in itertools.product(["bilinear", "bicubic"], *[[False, True]] * 2):
            F.interpolate(x, mode=mode, align_corners=corners, antialias=antialias, **target)
    F.interpolate(x[0], 9, mode="linear"), F.interpolate(x[None], scale_factor=1.5, mode="trilinear")
    for mode, padding in zip(
        ["bilinear", "nearest", "bicubic"], ["reflection", "zeros", "border"], strict=True
    ):
        F.grid_sample(x, torch.randn(1, 3, 4, 2), mode, padding, align_corners=mode == "nearest")
