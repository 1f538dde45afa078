"""Passes that tidy the bindings of a function, and change none of its computations."""
