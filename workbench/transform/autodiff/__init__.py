"""Reverse-mode automatic differentiation: `gradient` has the pass, and `sweep` the algorithm."""
