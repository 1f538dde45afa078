"""Passes that join neighbouring kernels into one."""
