"""Letting TVM 0.27 legalise convolutions beside NumPy 2.6.

That NumPy gives its scalars `__dlpack__`, so TVM takes them for tensors, even the sizes that its convolution
indexes out of its own arrays. In arrays of objects the sizes stay Python's integers.
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np


def keep_sizes_as_integers() -> None:
    """Changes what `np` means in that one file of TVM's, and only beside such a NumPy."""
    if hasattr(np.int64, "__dlpack__"):
        numpy = SimpleNamespace(**{**vars(np), "array": partial(np.array, dtype=object)})
        vars(import_module("tvm.topi.nn.conv2d"))["np"] = numpy
