"""Passes that join neighbouring kernels into one."""

__all__: list[str] = []
