"""Passes that turn operators into constants, simpler operators and kernels."""
