"""Training steps: `step` puts one together from the parts that the other modules make."""
