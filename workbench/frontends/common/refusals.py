"""One error for all that an importer cannot convert.

An importer goes on after a node fails, so that the user learns of every missing operator at once. It looks up
the converter of every node, also inside subgraphs, but does not run one whose operand failed: any error would
only follow from the first.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.errors import UnsupportedError, WorkbenchError

_PLACES_NAMED = 5


class Refusals:
    def __init__(self) -> None:
        self._places: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        """By operator and reason."""
        self._is_unsupported = False

    def __len__(self) -> int:
        return sum(map(len, self._places.values()))

    def add(self, operator: str, place: str, error: WorkbenchError) -> None:
        self._places[operator, error.message.partition("\n")[0]][place] = None
        self._is_unsupported |= isinstance(error, UnsupportedError)

    @contextmanager
    def noting(self, operator: str, place: str) -> Iterator[None]:
        """An error inside is noted, and the import goes on after the block."""
        try:
            yield
        except WorkbenchError as error:
            self.add(operator, place, error)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            # Converters index and unpack what a valid node must have, without checking each length first.
            self.add(operator, place, WorkbenchError(f"it is not valid: {error}"))

    def raise_if_any(self, subject: str = "the model") -> None:
        lines = [
            f"  {operator}: {reason} ({_listed(list(places))})"
            for (operator, reason), places in self._places.items()
        ]
        if lines:
            kind = UnsupportedError if self._is_unsupported else WorkbenchError
            raise kind("\n".join([f"{subject} cannot be imported:", *lines]))


def _listed(places: list[str]) -> str:
    others = len(places) - _PLACES_NAMED
    return ", ".join(places[:_PLACES_NAMED]) + (f", and {others} more" if others > 0 else "")
