"""Importing this lets a test that calls TVM directly legalize convolutions, as using the bridge does."""

from workbench.frontends.tvm.numpy_scalars import keep_sizes_as_integers

keep_sizes_as_integers()
