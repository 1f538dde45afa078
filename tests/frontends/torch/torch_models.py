"""Small models, and comparing their imports with PyTorch."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import workbench as wb


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def arrays(tree):
    leaves = (x for x in tree_leaves(tree) if x is not None)
    return [x.numpy(force=True) if torch.is_tensor(x) else np.asarray(x) for x in leaves]


def names(module):
    return [param.name for param in module["main"].params]


def assert_close(found, expected, tolerance=1e-5):
    found = found if isinstance(found, tuple) else (found,)
    for ours, theirs in zip(found, arrays(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance, strict=True)


def assert_matches(module, model, *calls, run=wb.interpret):
    wb.check_well_formed(module)
    main = run(module)["main"]
    for inputs in calls:
        assert_close(main(*arrays(inputs)), model(*copy.deepcopy(inputs)))
