"""The table of ATen operators, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from frontends.torch.aten_cases import FAMILIES
from frontends.torch.aten_oracle import DECOMPOSITIONS, Comparing
from frontends.torch.torch_models import Calls, assert_matches, numbers
from ops.harness import sample
from torch.export import Dim

import workbench as wb
from workbench.frontends.torch.converters import converts


def overload(name):
    packet, _, which = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), which or "default")


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", FAMILIES)
def test_converters_match_pytorch(name):
    torch.manual_seed(0)
    with torch.inference_mode(), Comparing() as comparing:
        FAMILIES[name]()
    assert comparing.modules
    for module in sample(list(comparing.modules.values()), 1, name):
        wb.to_tvm(module)


def test_the_core_set_is_covered():
    operators = [
        overload(name) for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")
    ]
    functional = [op for op in operators if torch.Tag.core in op.tags and not op._schema.is_mutable]
    missing = {op.name() for op in functional if not converts.find(op) and op not in DECOMPOSITIONS}
    read_by_the_importer = {"aten::_local_scalar_dense", "aten::sym_numel", "aten::sym_storage_offset"}
    assert missing <= read_by_the_importer


def test_every_declared_operator_exists():
    names = [*converts.by_name, *converts.complex_by_name]
    assert all(overload(name).name() == name for name in names if name.startswith("aten::"))


def of_sequences(x):
    batch, length, _ = x.shape
    at, mask = torch.arange(length - 1, -1, -1), x[..., 0] > 0
    written = x.clone()
    written[:, 1:-1] = 2
    written[:, -1] = x[:, 0]
    written[:, at[:2]] += 1
    return (
        *(written, x[:, -2:], x[:, 1::2], x[:, at], x[mask], x.repeat(1, batch, 1), x.unfold(1, 2, 1)),
        *(x * length, x / length**0.5, x.var(1), *x.cummax(1), x.topk(length - 1, 1)[0], x.roll(1, 1)),
        *(F.pad(x, (0, 0, 1, length)), (x @ x.mT).tril(1 - batch), torch.arange(length) * 0.5),
        F.scaled_dot_product_attention(x, x, x, mask[:, None]),
    )


def of_images(x):
    return (
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        *(F.avg_pool2d(x, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, 3), F.group_norm(x, 1)),
        *(F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.5, mode="bilinear")),
        *(F.pad(x, (1, 2, 2, 1), "reflect"), F.conv_transpose2d(x, torch.ones(2, 1, 3, 3), stride=2)),
    )


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize(
    ("function", "axes", "shapes"),
    [(of_sequences, [0, 1], [(3, 7, 4), (2, 10, 4)]), (of_images, [2, 3], [(1, 2, 8, 9), (1, 2, 11, 12)])],
)
def test_symbolic_sizes(function, axes, shapes):
    calls = [(numbers(*shape),) for shape in shapes]
    module = wb.from_torch(Calls(function), calls[0], [dict.fromkeys(axes, Dim.DYNAMIC)])
    assert_matches(module, function, *calls)
    wb.to_tvm(module)


def test_complex_numbers_inside_a_model():
    def function(x):
        z, turn = torch.view_as_complex(x.view(3, 3, 2)), torch.polar(torch.ones(3), x[0, :3])
        results = z * turn[None] - 2j, torch.cat([z, x], 1).conj() * 2, z.exp().T, torch.fft.fftn(x)
        results += torch.fft.rfft2(x, norm="ortho"), torch.fft.ifft(z, dim=0)
        parts = [part for each in results for part in (each.real, each.abs())]
        return *parts, z.conj().angle(), z.conj().imag, torch.fft.irfft2(z, (3, 5))

    x = numbers(3, 6)
    assert_matches(wb.from_torch(Calls(function), (x,)), function, (x,))
    with pytest.raises(wb.UnsupportedError, match="view_as_real"):
        wb.from_torch(Calls(torch.fft.fft), (x,))


def test_one_refusal_says_what_cannot_be_imported():
    def function(x):
        return F.dropout(x, 0.5), torch.randn(3), x[1:].as_strided((2,), (2,))

    with pytest.raises(wb.UnsupportedError) as caught:
        wb.from_torch(Calls(function), (numbers(5),))
    assert all(advice in str(caught.value) for advice in ("model.eval()", "noise an input", ".clone()"))
