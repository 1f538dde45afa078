"""A kernel as its loops and its buffers, and the elements that one iteration reads and writes.

nest       The loops, the statements and the buffers, and the ways to choose an iteration.
accesses   Following the indices of an iteration, for all the loops that it leaves free at once.
elements   A set of elements of a buffer.
"""

from workbench.exploring.kernels.accesses import Footprint
from workbench.exploring.kernels.elements import Elements
from workbench.exploring.kernels.nest import LoopNest

__all__ = ["Elements", "Footprint", "LoopNest"]
