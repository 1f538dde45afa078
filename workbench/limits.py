"""How large input may be. Each limit lies above what real models need, and below what would hang a kernel.

`docs/limits.md` lists them, and a test holds it to this file.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.errors import WorkbenchError


@dataclass(frozen=True, slots=True)
class Limit:
    what: str
    most: int
    hint: str = ""

    @property
    def message(self) -> str:
        return f"{self.what} is past the limit of {self.most:,}. {self.hint}".rstrip()

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise WorkbenchError(self.message)


# Text
TEXT_LENGTH = Limit("the length of a text", 1_000_000_000, "Keep so large a module with wb.save.")
CODE_LENGTH = Limit("the length of a text without the data of its constants", 50_000_000)
INTEGER_BITS = Limit("the number of bits in an integer of a text", 128)
REPEATED_ITEMS = Limit("the number of items that a text repeats by naming lists and tuples", 1_000_000)

# IR, however it is made
RANK = Limit("the rank of a tensor, a shape or a mesh", 64)
SIZE = Limit("the size of a dimension", 2**63 - 1)
TUPLE_DEPTH = Limit("the nesting of tuples, lists and types", 64)
TYPE_PARTS = Limit("the number of parts in a tuple or a type", 150_000)
SPLIT_PARTS = Limit("the number of parts that a tensor is split into", 16_384)
SCALAR_DEPTH = Limit("the nesting of a symbolic expression", 256)
SCALAR_PARTS = Limit("the number of parts in a symbolic expression", 50_000)
INDEX_DEPTH = Limit("the nesting of an index into a buffer", 160)
SIZE_PARTS = Limit("the number of parts in a size that does not simplify", 2000, "Name it with R.match_cast.")
SIZE_TERMS = Limit("the number of terms that a size multiplies out to", 4096)
SCOPE_DEPTH = Limit("the nesting of branches, local functions, loops and blocks", 96)
MESH_DEVICES = Limit("the number of devices in a mesh or an I.Range", 2**20)
SEARCHED_AXES = Limit("the number of mesh axes of more than one device in a search", 3)

# Bug reports
SCRIPT_ELEMENTS = Limit("the number of input elements in a reproducer", 100_000, "Call wb.shrink first.")

# Saved files
SAVED_NODES = Limit("the number of nodes in a saved module, with all that it shares written out", 2**28)
SAVED_DEPTH = Limit("the nesting of expressions and statements in a saved module", 210)

# Runs
CALL_DEPTH = Limit("the nesting of a run's calls and branches", 100_000, "Does it ever end?")
LOOP_STEPS = Limit("the number of steps of a loop that has no fixed count", 1_000_000, "Does it ever end?")
SIMULATED_DEVICES = Limit("the number of simulated devices", 4096, "wb.plan needs no devices.")
TENSOR_BYTES = Limit("the number of bytes in a tensor that is computed", 2**44)

# Past these, something is left out and nothing is refused.
FOLDED_BYTES = Limit("the number of bytes in a folded constant that outgrows its operands", 2**24)
FOLDED_ELEMENTS = Limit("the number of elements in a folded constant that is made from no other", 1024)
SLICED_PARTS = Limit("the number of parts in the symbolic length of a slice", 200)
UNDO_STEPS = Limit("the number of steps that a workspace can undo", 100)
LIVE_VIEWS = Limit("the number of outputs that stay interactive", 100)

_LEAF = 1, 0


def part_count(node: object) -> int:
    return getattr(node, "_extent", _LEAF)[0]


class Measured:
    """A node that knows how large it would be if it were written out.

    Nodes share their parts, so thirty lines can describe a tree of a billion leaves. Refusing it as it is
    built lets every later walk be a plain recursion.
    """

    __slots__ = ("_extent",)

    def _measure(self, parts: Iterable[object], size_limit: Limit, depth_limit: Limit) -> None:
        size, depth = 1, 1
        for part in parts:
            part_size, part_depth = getattr(part, "_extent", _LEAF)
            size += part_size
            if part_depth >= depth:
                depth = part_depth + 1
        size_limit.check(size)
        depth_limit.check(depth)
        object.__setattr__(self, "_extent", (size, depth))
