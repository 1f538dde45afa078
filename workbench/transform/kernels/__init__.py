"""Passes that turn operators into constants, simpler operators and kernels."""

__all__: list[str] = []
