"""The parameters that describe an image or a volume: its size and its layout."""

from typing import Any

from workbench.ir import Expr
from workbench.ops.nn.layouts import DataLayout, read_layout
from workbench.ops.operands import Operands
from workbench.ops.parameters import Attribute, Operand, as_shape


def image_size(rank: int) -> Operand:
    """A shape. One size alone stands for `rank` equal ones."""

    def convert(value: Any) -> Expr:
        if isinstance(value, Expr):
            return value
        sizes = value if isinstance(value, list | tuple) else [value]
        return as_shape(sizes * rank if len(sizes) == 1 else sizes)

    return Operand("a shape", Operands.shape, convert)


def image_layout(text: str) -> DataLayout:
    return read_layout(text, "NCDHW" if "D" in text else "NCHW")


def _checked_layout(text: str) -> str:
    image_layout(text)
    return text


IMAGE_LAYOUT = Attribute('a layout such as "NCHW" or "NCDHW"', _checked_layout)
