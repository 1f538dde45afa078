"""Printed IR as lines that remember what they show. Text, diffs and views are all made from these."""

from dataclasses import dataclass, field

from workbench.frozen import quick_init
from workbench.ir import Binding, Var
from workbench.script.metadata import Entry, write_metadata

_IMPORTS = {
    "TypeVar(": "from typing import TypeVar",
    "I.": "from tvm.script import ir as I",
    "T.": "from tvm.script import tirx as T",
    "R.": "from tvm.script import relax as R",
}


@quick_init
@dataclass(frozen=True, slots=True)
class Line:
    depth: int
    text: str
    function: str | None = None
    """The module's function that the line is in."""
    binding: Binding | None = None
    annotation: tuple[int, int] | None = None
    """Where in `text` the binding's `: struct info` is, for views that leave it out."""
    parameters: tuple[str, ...] = ()
    """If the line is a signature, the text of each of its parameters."""

    def __str__(self) -> str:
        return "    " * self.depth + self.text if self.text else ""


@quick_init
@dataclass(frozen=True, slots=True)
class Variable:
    var: Var
    struct_info: str
    """As the listing spells it."""
    binding: Binding | None


@dataclass(slots=True)
class Listing:
    lines: list[Line] = field(default_factory=list)
    variables: dict[str | None, dict[str, Variable]] = field(default_factory=dict)
    """For each function, what each printed name stands for."""
    metadata: dict[str, list[Entry]] = field(default_factory=dict)
    """What the lines refer to as `metadata[key][index]`."""
    lacks_data: bool = False
    """Whether the lines also refer to constants that were missing when the module was read."""

    def text(self) -> str:
        return "\n".join(map(str, self.lines))

    def script(self, *, show_meta: bool) -> str:
        """The text with its imports and, with `show_meta`, the data of its constants."""
        text = self.text()
        imports = "".join(f"# {statement}\n" for prefix, statement in _IMPORTS.items() if prefix in text)
        if not self.metadata and not self.lacks_data:
            return f"{imports}\n{text}"
        if not show_meta or not self.metadata:
            return f"{imports}\n{text}\n\n# The constants are left out. script(show_meta=True) includes them."
        metadata = write_metadata(self.metadata).replace("\\", "\\\\")
        return f'metadata = tvm.ir.load_json("""{metadata}""")\n{imports}\n{text}'
