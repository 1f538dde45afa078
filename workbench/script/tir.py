"""`T`: scalar expressions."""

from workbench.script.scalars import (
    Cast,
    Div,
    ScalarType,
    Select,
    cast,
    ceildiv,
    floordiv,
    floormod,
    if_then_else,
    maximum as max,
    minimum as min,
    truncdiv,
    truncmod,
)

__all__ = [
    "Cast",
    "Div",
    "Select",
    "bfloat16",
    "bool",
    "cast",
    "ceildiv",
    "float16",
    "float32",
    "float64",
    "floordiv",
    "floormod",
    "if_then_else",
    "int8",
    "int16",
    "int32",
    "int64",
    "max",
    "min",
    "truncdiv",
    "truncmod",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

int8, int16, int32, int64 = (ScalarType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (ScalarType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (ScalarType(f"float{bits}") for bits in (16, 32, 64))
bfloat16, bool = ScalarType("bfloat16"), ScalarType("bool")
