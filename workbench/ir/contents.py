"""Comparing the data of constants without reading all of every weight."""

from workbench.ir.expr import Constant

_SAMPLED_ELEMENTS = 256


class Contents:
    """A dictionary key that constants of one shape and dtype share just when their bytes are equal.

    Weights are nearly always the very same array, or differ everywhere. Only the rest are hashed.
    """

    __slots__ = ("_sample", "constant")

    def __init__(self, constant: Constant) -> None:
        step = constant.data.size // _SAMPLED_ELEMENTS | 1  # an even one might see a single column
        self.constant, self._sample = constant, constant.data.flat[::step].tobytes()

    def __hash__(self) -> int:
        return hash(self._sample)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Contents) or self._sample != other._sample:
            return False
        mine, theirs = self.constant, other.constant
        return mine.data is theirs.data or mine.digest == theirs.digest
