"""The search over a training step's degrees of parallelism, its microbatch and its recomputation.

There are thousands of combinations, and to plan one takes seconds. So `layers` cuts the model down to two
layers, `profiles` plans that once for each tensor degree, microbatch and recomputation, and `estimates`
scales a profile to any pipeline and any data parallelism. `searches` takes the combinations best first: it
makes a profile only if a bound says that it could win, and plans only the best estimates in full.
"""

from workbench.planning.degrees.results import TrainingCandidate, TrainingSearch
from workbench.planning.degrees.searches import search_training
from workbench.planning.degrees.space import Degrees

__all__ = ["Degrees", "TrainingCandidate", "TrainingSearch", "search_training"]
