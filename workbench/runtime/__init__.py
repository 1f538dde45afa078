"""Execution, on NumPy and on JAX."""
