"""Passes that tidy the bindings of a function, and change none of its computations."""

from workbench.transform.cleanup.dead_code import DeadCodeElimination

__all__: list[str] = ["DeadCodeElimination"]
