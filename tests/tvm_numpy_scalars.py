"""Importing this lets TVM 0.27 legalize convolutions beside NumPy 2.6.

That NumPy gives its scalars `__dlpack__`, so TVM takes them for tensors, even those that it indexes out of
its own arrays of sizes. In arrays of objects the sizes stay Python's integers.
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np

import_module("tvm.topi.nn.conv2d").np = SimpleNamespace(
    array=partial(np.array, dtype=object), argsort=np.argsort
)
